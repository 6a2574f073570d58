// Signing in with a token or at an OpenID provider, and signing out.

import { get, post, token } from "./api.js";
import { byId, fill } from "./dom.js";
import { rememberRoute, restoreRoute } from "./route.js";

// The secret that ties a sign-in to this tab, while the tab is at the provider.
const SECRET = "toolveto-sign-in";
// Set when the provider should ask who is there, and not reuse its own session.
const ASK_AGAIN = "toolveto-ask-again";
const MOST_GROUPS_SHOWN = 3;

let view;
let hasEntered = false;

/** Signs in if this tab can, or shows the form. Calls `entered` once, and `left` for the form. */
export async function startSignIn(callbacks) {
  view = callbacks;
  takeTokenFromAddress();
  try {
    await takeReplyFromAddress();
  } catch (error) {
    sessionStorage.setItem(ASK_AGAIN, "yes");
    if (!token.get()) return showForm(error.message);
  }
  if (token.get()) enter();
  else showForm("");
}

async function enter() {
  const refusal = whyRefused();
  let person;
  try {
    person = await get("me");
  } catch (error) {
    return showForm(token.get() ? error.message : refusal);
  }
  // What is listed, and who may answer it, was read with the earlier token.
  if (hasEntered) return location.reload();
  hasEntered = true;
  const groups = person.groups.join(", ");
  const shown = person.groups.length > MOST_GROUPS_SHOWN ? `${person.groups.length} groups` : groups;
  fill(byId("person"), person.name, shown && ` · ${shown}`).title = groups;
  byId("sign-in").hidden = true;
  document.body.classList.add("known");
  view.entered();
}

const hasSession = () => token.get()?.startsWith("tvs_");

function whyRefused() {
  if (hasSession()) return "Your session has ended. Sign in again.";
  return "That token is not known. A printed one ends when its inbox stops.";
}

async function showForm(why) {
  view.left();
  if (location.hash) rememberRoute();
  document.body.classList.remove("known");
  const { provider, tokens } = await get("sign-in").catch(() => ({ tokens: true }));
  if (document.body.classList.contains("known")) return;
  byId("by-token").hidden = !tokens;
  byId("by-token").querySelector("button").classList.toggle("primary", !provider);
  byId("by-provider").hidden = !provider;
  byId("by-provider").onclick = () => leaveFor(provider);
  fill(byId("by-provider"), provider && `Sign in with ${provider.name}`);
  fill(byId("sign-in-error"), why);
  byId("sign-in").hidden = false;
  byId(provider ? "by-provider" : "token").focus();
}

async function leaveFor(provider) {
  // The provider returns to inbox_url, which cannot read what a page at another origin kept.
  if (new URL(provider.inbox_url).origin !== location.origin) {
    return location.assign(provider.inbox_url + location.hash);
  }
  try {
    const { url, secret } = await post("sign-in/start", { ask_again: ASK_AGAIN in sessionStorage });
    sessionStorage.setItem(SECRET, secret);
    rememberRoute();
    location.assign(url);
  } catch (error) {
    fill(byId("sign-in-error"), error.message);
  }
}

/** Trades the provider's reply, if the address holds one, for a session. */
async function takeReplyFromAddress() {
  const reply = [location.hash, location.search]
    .map((part) => new URLSearchParams(part.slice(1)))
    .find((each) => each.has("state") && (each.has("code") || each.has("error")));
  if (!reply) return;
  const secret = sessionStorage.getItem(SECRET) ?? "";
  sessionStorage.removeItem(SECRET);
  restoreRoute();
  token.set((await post("sign-in/finish", { ...Object.fromEntries(reply), secret })).token);
  sessionStorage.removeItem(ASK_AGAIN);
}

/** Moves a token out of the address bar, where it could be seen or bookmarked. */
function takeTokenFromAddress() {
  const given = new URLSearchParams(location.hash.slice(1)).get("token");
  if (given) {
    token.set(given);
    restoreRoute();
  }
  return Boolean(given);
}

async function signOut() {
  const hadSession = hasSession();
  try {
    if (hadSession) await post("sign-out");
  } catch (error) {
    return showForm(`This tab is signed out, but its session could not be ended: ${error.message}`);
  } finally {
    sessionStorage.clear();
    if (hadSession) sessionStorage.setItem(ASK_AGAIN, "yes");
  }
  location.replace(location.pathname);
}

addEventListener("hashchange", (event) => {
  if (!takeTokenFromAddress()) return;
  event.stopImmediatePropagation();
  enter();
});
addEventListener("token-refused", () => {
  const refusal = whyRefused();
  token.forget();
  if (document.body.classList.contains("known")) showForm(refusal);
});
byId("sign-in").onsubmit = (event) => {
  event.preventDefault();
  token.set(byId("token").value);
  byId("token").value = "";
  enter();
};
byId("sign-out").onclick = signOut;
