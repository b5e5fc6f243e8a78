// A small canvas for drawing a digit or painting a region, by pointer or keyboard.
window.xdPainters = {};
window.xdPainter = (name, element, { colour, brush, onStroke }) => {
  const canvas = element.querySelector("canvas");
  const cursor = element.querySelector(".xd-brush");
  const context = canvas.getContext("2d");
  const moves = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
  let at = [0.5, 0.5]; // in shares of the side
  let down = false;
  let painted = false;

  function moveTo(next) {
    if (down) {
      const side = canvas.width;
      Object.assign(context, { strokeStyle: colour, lineWidth: brush * side, lineCap: "round" });
      context.beginPath();
      context.moveTo(at[0] * side, at[1] * side);
      context.lineTo(next[0] * side + 0.01, next[1] * side);
      context.stroke();
      painted = true;
    }
    at = next;
    const [left, top, width] = [...at, brush].map((share) => `${100 * share}%`);
    Object.assign(cursor.style, { left, top, width });
  }

  function press(pressed) {
    const lifted = down && !pressed;
    down = pressed;
    moveTo(at);
    if (lifted) onStroke?.();
  }

  function place(event) {
    const box = canvas.getBoundingClientRect();
    moveTo([(event.clientX - box.left) / box.width, (event.clientY - box.top) / box.height]);
  }

  function reset(side = canvas.width, background) {
    canvas.width = canvas.height = side;
    if (background !== undefined) canvas.parentElement.style.backgroundImage = background;
    down = painted = false;
    moveTo(at);
  }

  canvas.addEventListener("pointerdown", (event) => {
    canvas.setPointerCapture(event.pointerId);
    place(event);
    press(true);
  });
  canvas.addEventListener("pointermove", place);
  for (const end of ["pointerup", "pointercancel", "blur"]) {
    canvas.addEventListener(end, () => press(false));
  }
  canvas.addEventListener("keydown", (event) => {
    const move = moves[event.key];
    if (move) moveTo(at.map((share, axis) => Math.min(1, Math.max(0, share + move[axis] / 24))));
    else if (event.key === " ") press(!down);
    else return;
    event.preventDefault();
  });
  element.querySelector("button").addEventListener("click", () => reset());
  reset(192);
  window.xdPainters[name] = { reset, picture: () => (painted ? canvas.toDataURL() : "") };
};

// The region is painted on the model's own pixels, and belongs to one picture.
window.xdResetRegion = () => {
  const seen = document.querySelector(".xd-seen > img");
  window.xdPainters.region?.reset(Number(seen?.dataset.size ?? 64), seen ? `url(${seen.src})` : "");
};
