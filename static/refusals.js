// A page that refuses a form opens at its first error, and not at its top.

const error =
  document.querySelector("main .errorlist") ?? document.querySelector("main .problem[role=alert]");
if (error) {
  for (let fold = error.closest("details"); fold; fold = fold.parentElement.closest("details")) {
    fold.open = true;
  }
  document.querySelector("main [aria-invalid=true]")?.focus({ preventScroll: true });
  const { top, bottom } = error.getBoundingClientRect();
  if (top < 0 || bottom > innerHeight) error.scrollIntoView({ block: "center" });
}
