// Ticks a whole page of jobs at once, asks before it acts on them, and keeps empty filters out of
// the address.

/** An array's row counts for each of its tasks that the button would change. */
function writeQuestion(button) {
  const ticked = [...document.querySelectorAll(".choice :checked")];
  const count = ticked.reduce((sum, box) => sum + Number(box.dataset[button.dataset.counts]), 0);
  const question = button.dataset.question.replace("#", count.toLocaleString("en"));
  button.dataset.confirm = count ? question.replace("(s)", count === 1 ? "" : "s") : "";
}

function showWhatIsTicked() {
  const all = document.getElementById("select-all");
  if (!all) return;
  const boxes = [...document.querySelectorAll(".choice input")];
  all.checked = boxes.every((box) => box.checked);
  all.indeterminate = !all.checked && boxes.some((box) => box.checked);
}

document.addEventListener("change", ({ target }) => {
  if (target.id === "select-all") {
    for (const box of document.querySelectorAll(".choice input")) box.checked = target.checked;
  }
  showWhatIsTicked();
});
document.addEventListener("refreshed", showWhatIsTicked);
document.addEventListener("click", ({ target }) => {
  if (target.dataset.question) writeQuestion(target);
});

document.getElementById("filters").addEventListener("formdata", ({ formData }) => {
  for (const [name, value] of [...formData]) if (!value) formData.delete(name);
});
