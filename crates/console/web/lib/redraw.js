// Gathers all the changes of one frame into one drawing.

let draw;
let asked = false;

export function onRedraw(drawing) {
  draw = drawing;
}

export function redraw() {
  if (asked) return;
  asked = true;
  requestAnimationFrame(() => {
    asked = false;
    draw();
  });
}
