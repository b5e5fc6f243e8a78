// A small canvas for drawing a digit or painting a region, by pointer or by keyboard.
import { one } from "./dom.js";

const KEY_STEP = 1 / 24; // of the canvas's side
/** @type {Record<string, number[]>} */
const MOVES = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

export class Painter {
  #at = [0.5, 0.5]; // in shares of the side
  #isDown = false;
  #canvas;
  #context;
  #cursor;
  #pen;
  #onChange;

  /**
   * @param {HTMLElement} within The markup of the `painter` macro in `page.html`.
   * @param {{colour: string, background: string, width: number}} pen Its width is a share too.
   * @param {(strokes: string) => void} onChange It gets a data URL, or "" once that is cleared.
   */
  constructor(within, pen, onChange) {
    const canvas = one("canvas", { within, type: HTMLCanvasElement });
    this.#canvas = canvas;
    this.#context = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
    this.#cursor = one(".xd-brush", { within });
    this.#pen = pen;
    this.#onChange = onChange;

    canvas.addEventListener("pointerdown", (event) => {
      canvas.setPointerCapture(event.pointerId);
      this.#follow(event);
      this.#press(true);
    });
    canvas.addEventListener("pointermove", (event) => this.#follow(event));
    for (const end of ["pointerup", "pointercancel", "blur"]) {
      canvas.addEventListener(end, () => this.#press(false));
    }
    canvas.addEventListener("keydown", (event) => this.#onKey(event));
    one("button", { within }).addEventListener("click", () => {
      this.reset();
      onChange("");
    });
    this.reset([192, 192]);
  }

  /**
   * Clears the canvas, and then draws earlier strokes if there are any.
   * @param {number[]} size
   */
  reset([width, height] = [this.#canvas.width, this.#canvas.height], strokes = "") {
    Object.assign(this.#canvas, { width, height });
    this.#context.fillStyle = this.#pen.background;
    this.#context.fillRect(0, 0, width, height);
    if (strokes) {
      const image = new Image();
      image.onload = () => this.#context.drawImage(image, 0, 0);
      image.src = strokes;
    }
    this.#isDown = false;
    this.#moveTo(this.#at);
  }

  /** @param {number[]} next */
  #moveTo(next) {
    const { colour, width: penWidth } = this.#pen;
    if (this.#isDown) {
      const { width, height } = this.#canvas;
      const context = this.#context;
      Object.assign(context, {
        strokeStyle: colour,
        lineWidth: penWidth * width,
        lineCap: "round",
      });
      context.beginPath();
      context.moveTo(this.#at[0] * width, this.#at[1] * height);
      context.lineTo(next[0] * width + 0.01, next[1] * height); // a line of no length draws no dot
      context.stroke();
    }
    this.#at = next;
    const [left, top, width] = [...next, penWidth].map((share) => `${100 * share}%`);
    Object.assign(this.#cursor.style, { left, top, width });
  }

  /** @param {boolean} isDown */
  #press(isDown) {
    const isLifted = this.#isDown && !isDown;
    this.#isDown = isDown;
    this.#moveTo(this.#at);
    if (isLifted) this.#onChange(this.#canvas.toDataURL());
  }

  /** @param {PointerEvent} event */
  #follow({ clientX, clientY }) {
    const box = this.#canvas.getBoundingClientRect();
    this.#moveTo([(clientX - box.left) / box.width, (clientY - box.top) / box.height]);
  }

  /** @param {KeyboardEvent} event */
  #onKey(event) {
    const move = MOVES[event.key];
    if (!move && event.key !== " ") return;
    event.preventDefault();
    if (!move) return this.#press(!this.#isDown);
    const moved = this.#at.map((share, axis) => share + move[axis] * KEY_STEP);
    this.#moveTo(moved.map((share) => Math.min(1, Math.max(0, share))));
  }
}
