// Calls to the desk, and the answers that it has not confirmed yet.

const TIMEOUT_MS = 15000;
const SLOW_MS = 2000;
const RETRY_MS = 1000;
const API = new URL("../api/", import.meta.url);
const { csrf, name, queue, task } = document.getElementById("desk").dataset;
const pending = new Set();

export class Failure extends Error {
  constructor(message, status = 503) {
    super(message);
    this.status = status;
    this.mayPass = status >= 500;
  }
}

/** Whether a call has waited for so long that the person should be told. */
export const overdue = () => [...pending].some(({ from }) => performance.now() - from > SLOW_MS);

export async function call(action, body = {}) {
  const attempt = { from: performance.now() };
  let response, result;
  pending.add(attempt);
  try {
    response = await fetch(new URL(action, API), {
      method: "POST",
      headers: { "Content-Type": "application/json", "X-CSRF-Token": csrf },
      body: JSON.stringify(body),
      signal: AbortSignal.timeout(TIMEOUT_MS),
      keepalive: ["answer", "release"].includes(action),
    });
    result = await response.json();
  } catch {
    throw new Failure("The desk does not answer.");
  } finally {
    pending.delete(attempt);
  }
  // A reload leads to the sign-in page, or brings the token of a newer session. The call never returns.
  if (response.status === 401 && action !== "release") return new Promise(() => location.reload());
  if (!response.ok) throw new Failure(result.error, response.status);
  return result;
}

/** Repeat a call until the desk accepts or refuses it. `waiting` is told why each try failed. */
export async function callUntilAnswered(action, body, waiting) {
  for (;;) {
    try {
      return await call(action, body);
    } catch (failure) {
      if (!failure.mayPass) throw failure;
      waiting(failure.message);
      await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
    }
  }
}

export const newId = () => crypto.getRandomValues(new Uint32Array(4)).join("-");

/** Sends each answer under one id until the desk saves or refuses it. The answers outlive the tab. */
export class Outbox {
  #prefix = JSON.stringify(["unsaved", API.pathname, task, name, queue]);
  #sending = new Map();
  #listener;
  trouble = "";

  constructor(listener) {
    this.#listener = listener;
  }

  get questions() {
    return [...this.#sending.keys()].map((answer) => answer.question);
  }

  resume() {
    for (const [key, answer] of Object.entries(localStorage)) {
      if (key.startsWith(this.#prefix)) this.send(JSON.parse(answer));
    }
  }

  send(answer) {
    this.#sending.set(answer, this.#deliver(answer));
    localStorage.setItem(this.#prefix + answer.id, JSON.stringify(answer));
  }

  settled() {
    return Promise.all(this.#sending.values());
  }

  async #deliver(answer) {
    let saved, refusal;
    try {
      saved = await callUntilAnswered("answer", answer, (trouble) => {
        this.trouble = trouble;
        this.#listener.delayed();
      });
    } catch (failure) {
      refusal = failure;
    }
    this.#sending.delete(answer);
    localStorage.removeItem(this.#prefix + answer.id);
    if (!this.#sending.size) this.trouble = "";
    if (saved) this.#listener.saved(answer, saved);
    else this.#listener.refused(answer, refusal);
  }
}
