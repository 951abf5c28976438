// Asks the server for a page or a part of one. A failure is an error whose message is for the user.

const PATIENCE_MS = 60_000;

export async function ask(address, options = {}) {
  const response = await fetch(address, {
    ...options,
    headers: { "X-Refresh": "1" },
    signal: AbortSignal.timeout(PATIENCE_MS),
  }).catch(() => {
    throw new Error("The server is not answering.");
  });
  if (response.redirected) throw new Error("You are logged out; reload to log in.");
  if (!response.ok) throw new Error(`The server answered with error ${response.status}.`);
  return response.text();
}

export async function fetchPage(address) {
  return new DOMParser().parseFromString(await ask(address), "text/html");
}
