// What the pages say about answers and about an empty queue.

const AUDIT = "That one was an audit: an event drawn at random, to measure accuracy.";
const NO_EXPERT = {
  spent: "The expert’s budget is spent, so that event waits until it is raised.",
  used_for_now: "The expert’s budget is spent for now, so that event waits until it allows more.",
};

export const count = (number, one, many) => `${number} ${number === 1 ? one : many}`;

export const describe = ({ label, skip, none_of_these }) => label ?? (skip ? "skip" : none_of_these ? "none of these" : "can’t tell");

export function afterSaving(sent, { purpose, reason }, budgets) {
  if (sent.none_of_these) return NO_EXPERT[budgets.expert] ?? "That event goes to an expert.";
  if (purpose === "audit") return AUDIT;
  return reason ? `Why that one was suspect: ${reason}` : "";
}

export function refusal(sent, { status, message }) {
  if (status === 400 && !sent.new_class) return `“${sent.label}” is no longer a class, so that event will be shown again.`;
  return `Your answer “${describe(sent)}” was not saved. ${message}`;
}

export function heldByOthers({ held, lease_seconds: lease }) {
  const span = lease < 120 ? `${Math.ceil(lease)} seconds` : `${Math.ceil(lease / 60)} minutes`;
  const who = `${count(held, "question is", "questions are")} held by somebody else.`;
  return held ? `${who} If their tab was closed or left alone, that ends within ${span}.` : "";
}

export function stranded({ waiting_for_expert: events, budgets }) {
  const what = count(events, "event that fits no class waits", "events that fit no class wait");
  return events && budgets.expert in NO_EXPERT ? `${what} for the expert’s budget.` : "";
}
