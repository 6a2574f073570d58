// Calls to the server. The token is kept by this tab alone.

const KEY = "toolveto-token";
const TIMEOUT_MS = 30_000;

export const token = {
  get: () => sessionStorage.getItem(KEY),
  set: (value) => sessionStorage.setItem(KEY, value.trim()),
  forget: () => sessionStorage.removeItem(KEY),
};

/** Aborting `dropped` gives the request up, which frees one of the browser's few connections. */
export const get = (path, query = {}, dropped) =>
  send(`${path}?${new URLSearchParams(query)}`, { signal: inTime(dropped) });

export const post = (path, body = {}) =>
  send(path, { method: "POST", body: JSON.stringify(body), signal: inTime() });

/** A file, as a Blob. It may take as long as it needs, and one that breaks off is an error. */
export const download = (path, query) => send(`${path}?${new URLSearchParams(query)}`, {}, "blob");

const inTime = (dropped) => AbortSignal.any([AbortSignal.timeout(TIMEOUT_MS), dropped].filter(Boolean));

async function send(path, options, form = "json") {
  const sent = token.get();
  let response, data;
  try {
    response = await fetch(`api/${path}`, {
      ...options,
      headers: {
        Authorization: `Bearer ${encodeURI(sent ?? "")}`,
        "Content-Type": "application/json",
      },
    });
    data = await response[response.ok ? form : "json"]();
  } catch {
    throw new Error("The inbox does not answer. Check that toolveto inbox is running.");
  }
  // A late refusal of an earlier token says nothing about the present one.
  if (response.status === 401 && sent === token.get()) dispatchEvent(new Event("token-refused"));
  if (!response.ok) throw new Error(data.error);
  return data;
}
