// Buttons and forms call the JSON API, as any other client would.
const TOAST_MS = 6_000;

async function post(path, body) {
  let answer;
  try {
    answer = await fetch(path, {
      method: "POST",
      headers: { "content-type": "application/json", "x-runyard-proof": localStorage.proof ?? "" },
      body: JSON.stringify(body),
    });
  } catch {
    throw new Error("runyard cannot be reached.");
  }
  if (answer.status === 401) throw new Error("You are logged out. Run `runyard dashboard` again.");
  const reply = await answer.json().catch(() => ({ detail: `runyard answered ${answer.status}. See its log.` }));
  if (answer.ok) return reply;
  throw new Error(reply.detail);
}

function toast(text, tone) {
  const note = document.createElement("p");
  note.className = `toast ${tone}`;
  note.textContent = tone === "bad" ? `Not done. ${text}` : text;
  document.getElementById("toasts").replaceChildren(note);
  setTimeout(() => note.remove(), tone === "bad" ? TOAST_MS * 3 : TOAST_MS);
}

function announce(reply) {
  const changed = ({ key, new: value }) => `${key} is now ${JSON.stringify(value)}.`;
  const lines = Array.isArray(reply) ? reply.map(changed) : reply.lines;
  if (lines) toast(lines.join("\n") || "That was so already.", "good");
  document.body.dispatchEvent(new Event("acted"));
}

document.addEventListener("click", async ({ target }) => {
  const button = target.closest("button[data-post]");
  if (!button || button.ariaBusy) return;
  const { post: path, body = "{}", confirm: question } = button.dataset;
  if (question && !confirm(question)) return;
  button.ariaBusy = "true";
  try {
    announce(await post(path, JSON.parse(body)));
  } catch (error) {
    toast(error.message, "bad");
  } finally {
    button.ariaBusy = null;
  }
});

const readers = {
  choice: (input) => input.value,
  switch: (input) => input.checked,
  list: (input) => input.value.split(/[\s,]+/).filter(Boolean),
  number: (input) => (input.value === "" ? null : Number(input.value)),
};
const valueOf = (input) => readers[input.dataset.kind](input);
const isEdited = (input) => JSON.stringify(valueOf(input)) !== JSON.stringify(JSON.parse(input.dataset.was));
const fields = (form) => [...form.querySelectorAll("[data-kind]")];

function markEdits(form) {
  for (const input of fields(form)) input.closest(".field").classList.toggle("edited", isEdited(input));
}

function bodyOf(form) {
  const body = { changes: {} };
  for (const input of fields(form).filter(isEdited)) {
    (body[input.dataset.under] ??= {})[input.name] = valueOf(input);
  }
  if (form.elements.days) body.days = Number(form.elements.days.value);
  const { new_host: name, new_slots: slots } = form.elements;
  if (name?.value) (body.host_slots ??= {})[name.value] = Number(slots.value);
  return body;
}

function showSaved(form, changes) {
  for (const input of fields(form)) {
    const change = changes.find(({ key }) => key === input.name);
    if (change) input.dataset.was = JSON.stringify(change.new);
    const value = JSON.parse(input.dataset.was);
    if (input.type === "checkbox") input.checked = value;
    else input.value = Array.isArray(value) ? value.join(", ") : (value ?? "");
  }
  markEdits(form);
}

document.querySelectorAll("form[data-post]").forEach(markEdits);
document.addEventListener("input", ({ target }) => target.form && markEdits(target.form));

document.addEventListener("submit", async (event) => {
  const form = event.target;
  if (!form.dataset.post) return;
  event.preventDefault();
  const refusal = form.querySelector(".refusal");
  refusal.textContent = "";
  try {
    const reply = await post(form.dataset.post, bodyOf(form));
    if (Array.isArray(reply)) showSaved(form, reply);
    announce(reply);
  } catch (error) {
    refusal.textContent = error.message;
  }
  for (const input of fields(form)) input.ariaInvalid = refusal.textContent.includes(`${input.name}:`);
});
