// Actions, and the dialogs that ask for them. It builds on controls.js.
"use strict";

let toastTimer;

function toast(message) {
  $("#toast").textContent = message;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => ($("#toast").textContent = ""), 6000);
}

async function ask(address, options) {
  const response = await fetch(address, { ...options, headers: { "X-Fragment": "action" } }).catch(() => {
    throw new Error("The server does not answer.");
  });
  if (response.ok) return response;
  const reply = await response.json().catch(() => ({}));
  const message = response.status === 401 ? "You are logged out. Reload the page." : (reply.detail ?? response.statusText);
  throw Object.assign(new Error(message), { reply, status: response.status });
}

async function act(address, body) {
  isActing = true;
  const response = await ask(address, { method: "POST", body }).catch((error) => {
    isActing = false;
    throw error;
  });
  const { message, location: next } = await response.json();
  dialog.close();
  if (next && next !== location.pathname) {
    sessionStorage.message = message;
    return location.assign(next);
  }
  isActing = false;
  toast(message);
  if (address.includes("/actions/clear")) setQuery({ try_number: "", before: "", after: "" }); // on to the new try
  else refresh("action");
}

function complain(form, message) {
  Object.assign($("[role=alert]", form), { textContent: message, hidden: !message }).scrollIntoView({ block: "nearest" });
}

on("click", "[data-post]", (button) => act(button.dataset.post).catch((error) => toast(error.message)));
on("click", "[data-close]", () => dialog.close());
on("click", "[data-dialog]", async (button) => {
  try {
    dialog.innerHTML = await (await ask(button.dataset.dialog)).text();
    dialog.showModal();
  } catch (error) {
    toast(error.message);
  }
});

let previews = 0;
let previewing = null;

/** Show what the form would do as it now stands. Returns why that cannot be done, if so. */
async function preview(form) {
  const mine = ++previews;
  try {
    const response = await ask(`${form.getAttribute("action")}&${new URLSearchParams(new FormData(form))}`);
    const fresh = $(".preview", parse(await response.text()));
    if (mine === previews) morph($(".preview", form), fresh);
    return "";
  } catch (error) {
    return error.message;
  }
}

on("change", "dialog form:has(.preview)", (form) => {
  if (form.checkValidity()) previewing = preview(form).then((problem) => complain(form, problem));
});

on("submit", "dialog form", async (form, event) => {
  event.preventDefault();
  const button = $("footer :last-child", form);
  button.disabled = true;
  await previewing;
  await act(form.getAttribute("action"), new URLSearchParams(new FormData(form))).catch(async (error) => {
    if (error.status === 409 && $(".preview", form)) await preview(form); // what it would do has changed meanwhile
    complain(form, error.message);
    form.dispatchEvent(new CustomEvent("refused", { bubbles: true, detail: error.reply ?? {} }));
  });
  button.disabled = false;
});

if (dialog && sessionStorage.message) {
  toast(sessionStorage.message);
  delete sessionStorage.message;
}
