// Dialogs that change something.

import { h } from "../lib/dom.js";
import { sentence } from "../lib/format.js";
import { refresh } from "../lib/live.js";
import { openDialog } from "./dialog.js";
import { toast } from "./toast.js";
import { button, notice } from "./widgets.js";

export const field = (label, control, hint) => h("label.field", h("span", label), control, hint && h("small", hint));
export const input = (name, attributes) => h("input", { name, autocomplete: "off", spellcheck: "false", ...attributes });

export function select(name, choices, attributes) {
  return h("select", { name, ...attributes }, Object.entries(choices).map(([value, text]) => h("option", { value }, text)));
}

export function timeInput(name, attributes) {
  return input(name, { type: "datetime-local", step: 1, min: "1970-01-02T00:00", max: "9999-12-31T00:00", required: true, ...attributes });
}

/**
 * `fields(values)` is drawn again as the user types. `submit(values)` resolves to the words for its success;
 * if it fails, the form stays as it was filled in. `off(values)` says why it cannot be sent yet.
 */
export function openForm({ title, fields, action, style = "primary", off = () => null, submit }) {
  let [values, busy, error] = [{}, false, null];
  openDialog(title, ({ draw, close }) => {
    const oninput = (event) => {
      values = Object.fromEntries(new FormData(event.currentTarget));
      draw();
    };
    const onsubmit = async (event) => {
      event.preventDefault();
      const form = event.currentTarget;
      values = Object.fromEntries(new FormData(form));
      if (busy || off(values)) return;
      [busy, error] = [true, null];
      draw();
      try {
        toast(await submit(values));
        close();
      } catch (failure) {
        const doubt = failure.kind === "Unreachable" ? " The change may or may not have been made." : "";
        [busy, error] = [false, sentence(failure.message) + doubt];
        if (form.isConnected) draw();
        else toast(`${title}: ${error}`);
      }
      refresh();
    };
    const send = button(busy ? "Working…" : action, null, { type: "submit", style, off: busy ? "Under way." : off(values) });
    return h("form", { oninput, onsubmit }, fields(values), error && notice("bad", error), h("footer", button("Cancel", close), send));
  });
}

/** The user must type `name`. */
export function confirmDeletion({ noun, name, consequence, remove }) {
  openForm({
    title: `Delete ${noun}`,
    fields: () => [h("p", consequence, " This cannot be undone."), field(["Type ", h("code", name), " to confirm"], input("confirmation"))],
    action: "Delete",
    style: "danger solid",
    off: ({ confirmation }) => confirmation?.trim() !== name && "Type the name first.",
    submit: () => remove().then(() => `Deleted ${noun} ${name}.`),
  });
}
