// Calls to the desk, and the answers that it has not confirmed yet.

const TIMEOUT_MS = 15000;
const RETRY_MS = 1000;
const { csrf, name, queue } = document.getElementById("desk").dataset;

export class Failure extends Error {
  constructor(message, mayPass) {
    super(message);
    this.mayPass = mayPass;
  }
}

export async function call(action, body) {
  let response, result;
  try {
    response = await fetch(`/api/${action}`, {
      method: "POST",
      headers: { "Content-Type": "application/json", "X-CSRF-Token": csrf },
      body: JSON.stringify(body),
      signal: AbortSignal.timeout(TIMEOUT_MS),
    });
    result = await response.json();
  } catch {
    throw new Failure("The desk does not answer.", true);
  }
  // A reload leads to the sign-in page, or brings the token of a newer session. The call never returns.
  if (response.status === 401) return new Promise(() => location.reload());
  if (!response.ok) throw new Failure(result.error, response.status >= 500);
  return result;
}

/** Sends each answer under one id until the desk saves or refuses it. The answers outlive a reload. */
export class Outbox {
  #key = `unsaved ${name} ${queue}`;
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
    for (const answer of JSON.parse(sessionStorage.getItem(this.#key) ?? "[]")) this.send(answer);
  }

  send(answer) {
    this.#sending.set(answer, this.#deliver(answer));
    this.#keep();
  }

  settled() {
    return Promise.all(this.#sending.values());
  }

  async #deliver(answer) {
    let saved, refusal;
    while (!saved && !refusal) {
      try {
        saved = await call("answer", answer);
      } catch (failure) {
        if (failure.mayPass) await this.#wait(failure.message);
        else refusal = failure.message;
      }
    }
    this.#sending.delete(answer);
    this.#keep();
    if (!this.#sending.size) this.trouble = "";
    if (saved) this.#listener.saved(answer, saved);
    else this.#listener.refused(answer, refusal);
  }

  #wait(trouble) {
    this.trouble = trouble;
    this.#listener.delayed();
    return new Promise((resolve) => setTimeout(resolve, RETRY_MS));
  }

  #keep() {
    sessionStorage.setItem(this.#key, JSON.stringify([...this.#sending.keys()]));
  }
}
