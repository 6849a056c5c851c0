// Errors that stand at their field. It builds on dialogs.js.
"use strict";

const controlsNamed = (form, name) => [...form.elements].filter((control) => control.name === name);

function clearProblem(control) {
  const id = control.getAttribute("aria-describedby");
  for (const each of controlsNamed(control.form, control.name)) {
    each.removeAttribute("aria-invalid");
    each.removeAttribute("aria-describedby");
  }
  document.getElementById(id)?.remove();
}

let problems = 0;

function showProblem(control, message) {
  clearProblem(control);
  const note = Object.assign(document.createElement("small"), { id: `problem-${++problems}`, className: "problem", textContent: message });
  for (const each of controlsNamed(control.form, control.name)) {
    each.setAttribute("aria-invalid", "true");
    each.setAttribute("aria-describedby", note.id);
  }
  if (["checkbox", "radio"].includes(control.type)) (control.closest("fieldset") ?? control.parentNode).after(note);
  else control.after(note);
  control.closest("details")?.setAttribute("open", "");
}

function goToProblem(form) {
  const first = $("[aria-invalid]", form);
  first?.focus({ preventScroll: true });
  first?.scrollIntoView({ block: "center" });
}

on("refused", "dialog form", (form, { detail: { fields = {} } }) => {
  form.querySelectorAll("[aria-invalid]").forEach(clearProblem);
  const unplaced = [];
  for (const [name, message] of Object.entries(fields)) {
    const [control] = controlsNamed(form, name);
    if (control) showProblem(control, message);
    else unplaced.push(message);
  }
  if (Object.keys(fields).length) complain(form, unplaced.join(" "));
  goToProblem(form);
});

// What the browser itself refuses, such as half a date, is shown alike. This event does not bubble.
dialog?.addEventListener(
  "invalid",
  (event) => {
    if ($(".preview", event.target.form)) return; // such a form is checked at each change
    event.preventDefault();
    showProblem(event.target, event.target.validationMessage);
    goToProblem(event.target.form);
  },
  true,
);

on("input", "dialog [aria-invalid]", clearProblem);
