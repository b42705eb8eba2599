// Talking to the console's worker.

const TOKEN = "hawser.login";

export class LoggedOut extends Error {}

export async function post(name, body = {}) {
  if (name !== "login" && !hasLogin()) throw new LoggedOut("Log in again.");
  const headers = { authorization: `Bearer ${localStorage.getItem(TOKEN) ?? ""}` };
  let response, answer;
  try {
    response = await fetch(`/api/${name}`, {
      method: "POST",
      headers,
      body: JSON.stringify(body),
      keepalive: name === "logout",
    });
    answer = await response.json();
  } catch {
    throw new Error("The bridge does not answer. See whether it runs, with hawser status.");
  }
  if (response.status === 401) throw new LoggedOut(answer.error);
  if (answer.error) throw new Error(answer.error);
  return answer.value;
}

/** Sends a request of the bus as the owner. The reply leaves out fields that have their default. */
export const ask = (type, fields = {}, target = "") => post("ask", { request: { type, ...fields }, target });

export const hasLogin = () => localStorage.getItem(TOKEN) !== null;
export const forgetLogin = () => localStorage.removeItem(TOKEN);

export async function logIn(code) {
  localStorage.setItem(TOKEN, await post("login", { code }));
}
