// Calls to the server. The token is kept by this tab alone.

const KEY = "toolveto-token";
const TIMEOUT_MS = 30_000;

export const token = {
  get: () => sessionStorage.getItem(KEY),
  set: (value) => sessionStorage.setItem(KEY, value.trim()),
  forget: () => sessionStorage.removeItem(KEY),
};

export const get = (path, query = {}) => send(`${path}?${new URLSearchParams(query)}`);

export const post = (path, body = {}) => send(path, { method: "POST", body: JSON.stringify(body) });

async function send(path, options) {
  const sent = token.get();
  let response, data;
  try {
    response = await fetch(`api/${path}`, {
      ...options,
      headers: {
        Authorization: `Bearer ${encodeURI(sent ?? "")}`,
        "Content-Type": "application/json",
      },
      signal: AbortSignal.timeout(TIMEOUT_MS),
    });
    data = await response.json();
  } catch {
    throw new Error("The inbox does not answer. Check that toolveto inbox is running.");
  }
  // A late refusal of an earlier token says nothing about the present one.
  if (response.status === 401 && sent === token.get()) dispatchEvent(new Event("token-refused"));
  if (!response.ok) throw new Error(data.error);
  return data;
}
