// Modal dialogs. The browser holds the focus inside one, closes it on Escape, and gives the focus back.

import { h, render } from "../lib/dom.js";
import { redraw } from "../lib/redraw.js";

let shown = null;

export function closeDialog() {
  shown?.close();
}

/** `content({draw, close})` gives what is in it, anew at each `draw()`. */
export function openDialog(title, content, style = "") {
  closeDialog();
  const dialog = (shown = document.body.appendChild(document.createElement("dialog")));
  const controls = {
    draw: () => render(dialog, [h("h2", { id: "dialog-title" }, title), content(controls)]),
    close: () => dialog.close(),
  };
  dialog.className = style;
  dialog.setAttribute("aria-labelledby", "dialog-title");
  dialog.onclose = () => {
    dialog.remove();
    redraw();
  };
  controls.draw();
  dialog.showModal();
  return controls;
}
