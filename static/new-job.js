// Keeps the previews beside the form in step with it. The server writes them, so that the form,
// its checks and its command have one author.

import { ask } from "./asking.js";

const TYPING_PAUSE_MS = 250;
// An estimate wakes a worker, and should not do so for each half of a word.
const ESTIMATE_PAUSE_MS = 600;

const form = document.getElementById("new-job");
const copy = document.getElementById("copy");
const copied = document.getElementById("copied");

/** The form's values, or only those that the panel depends on. */
function question(panel) {
  const names = panel.dataset.fields?.split(" ").concat("csrfmiddlewaretoken");
  const values = [...new FormData(form)].filter(([name]) => names?.includes(name) ?? true);
  return String(new URLSearchParams(values));
}

function answer(panel, asked) {
  return ask(panel.dataset.preview, { method: "POST", body: new URLSearchParams(asked) });
}

function showProblem(panel, message) {
  const problem = document.createElement("p");
  problem.className = "warning";
  problem.textContent = `No preview just now. ${message}`;
  panel.replaceChildren(problem);
}

function markBusy(panel, isBusy) {
  panel.setAttribute("aria-busy", isBusy);
  if (panel.id !== "matching") return;
  copy.hidden = !document.getElementById("submit-line");
  copy.disabled = isBusy;
  copied.textContent = "";
}

/** One request at a time, so that answers cannot cross and a slow worker holds one thread. */
function follow(panel) {
  let shown = form.elements.command.value ? null : question(panel);
  let isAsking = false;
  let timer;

  async function catchUp() {
    if (isAsking) return;
    isAsking = true;
    try {
      for (let asked = question(panel); asked !== shown; asked = question(panel)) {
        panel.innerHTML = await answer(panel, asked);
        shown = asked;
      }
    } catch (error) {
      shown = null;
      showProblem(panel, error.message);
    }
    isAsking = false;
    markBusy(panel, false);
  }

  function noteChange() {
    if (question(panel) !== shown) markBusy(panel, true);
    clearTimeout(timer);
    timer = setTimeout(catchUp, panel.dataset.fields ? ESTIMATE_PAUSE_MS : TYPING_PAUSE_MS);
  }

  form.addEventListener("input", noteChange);
  // Going back fills the form in again, with no input event.
  window.addEventListener("pageshow", noteChange);
}

async function copyLine() {
  const line = document.getElementById("submit-line");
  let isCopied = true;
  try {
    await navigator.clipboard.writeText(line.textContent);
  } catch {
    // A site on plain HTTP has no clipboard API.
    getSelection().selectAllChildren(line);
    isCopied = document.execCommand("copy");
  }
  copied.textContent = isCopied ? "Copied." : "Selected: copy it with your keyboard.";
}

function unfoldAround({ target }) {
  for (const fold of form.querySelectorAll("details")) fold.open ||= fold.contains(target);
}

/** Enter sends a command of one line, unless that ends in a backslash. */
function submitOnEnter(event) {
  const { value, selectionStart } = event.target;
  const isContinued = /\\ *$/.test(value.slice(0, selectionStart)) || value.includes("\n");
  if (event.key !== "Enter" || event.shiftKey || event.isComposing || isContinued) return;
  event.preventDefault();
  form.requestSubmit();
}

form.elements.command.addEventListener("keydown", submitOnEnter);
document.querySelectorAll("[data-preview]").forEach(follow);
copy.addEventListener("click", copyLine);
// The browser cannot point at a field that it refuses while that is folded away.
form.addEventListener("invalid", unfoldAround, { capture: true });
