// The address after its "#": a view and its parameters, such as `#audit?session=x`.

const KEY = "toolveto-route";

/** The view's name, and its parameters as an object of strings. */
export function route() {
  const [, view, query] = /^#?([^?]*)\??(.*)$/s.exec(location.hash);
  return { view, parameters: Object.fromEntries(new URLSearchParams(query)) };
}

/** The address of a view, for a link. Empty parameters are left out. */
export function addressOf(view, parameters = {}) {
  const given = Object.entries(parameters).filter(([, value]) => value || value === 0);
  return `#${view}${given.length ? `?${new URLSearchParams(given)}` : ""}`;
}

/** Shows a view, as a link would. With `replace`, as for typing, Back skips the present address. */
export function go(view, parameters, { replace = false } = {}) {
  const address = addressOf(view, parameters);
  if (replace) history.replaceState(history.state, "", address);
  else history.pushState(null, "", address);
  dispatchEvent(new Event("hashchange"));
}

/** Keeps the address for this tab, since signing in may replace it or leave the page. */
export function rememberRoute() {
  if (/^\w*$/.test(route().view)) sessionStorage.setItem(KEY, location.hash);
}

/** Puts back the address that this tab had before signing in. */
export function restoreRoute() {
  history.replaceState(null, "", location.pathname + (sessionStorage.getItem(KEY) ?? ""));
}
