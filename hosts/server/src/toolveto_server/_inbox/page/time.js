// Times for people. Countdowns follow the server's clock, since a phone's may be wrong.

let offset = 0;

export const now = () => Date.now() / 1000 + offset;

export function setClock(serverNow) {
  offset = serverNow - Date.now() / 1000;
}

export function duration(seconds) {
  const whole = Math.max(Math.ceil(seconds), 0);
  const [hours, minutes] = [Math.floor(whole / 3600), Math.floor(whole / 60) % 60];
  if (hours >= 48) return `${Math.floor(hours / 24)} days`;
  return hours ? `${hours} h ${minutes} min` : `${minutes}:${String(whole % 60).padStart(2, "0")}`;
}

/** The time of day, with the date unless that is today. */
export function moment(seconds, withSeconds = true) {
  const date = new Date(seconds * 1000);
  const isToday = date.toDateString() === new Date().toDateString();
  const text = date.toLocaleString(undefined, {
    ...(isToday ? {} : { month: "short", day: "numeric" }),
    ...(withSeconds ? { second: "2-digit" } : {}),
    hour: "2-digit",
    minute: "2-digit",
    hourCycle: "h23",
  });
  // Locales add narrow spaces and direction marks, which the page would spell out.
  return text.replace(/\s/g, " ").replace(/\p{Cf}/gu, "");
}
