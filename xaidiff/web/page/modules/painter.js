// A small canvas that the visitor paints on, by pointer or by keyboard. xaidiff's web page, which
// explains a classifier by editing a picture, has two: one to draw a digit for a digit classifier,
// and one to mark the region of a picture that an edit may change.
//
// With the keyboard, the arrow keys move the pen, and the space bar lowers and lifts it. Positions
// are shares of the canvas's width and height, from 0 to 1, so they hold at any displayed size.

// `one` finds an element by its selector.
import { one } from "./dom.js";

const DEFAULT_SIZE = [192, 192]; // pixels
const KEY_STEP = 1 / 24; // of the canvas's side
/** @type {Record<string, number[]>} */
const MOVES = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

export class Painter {
  #position = [0.5, 0.5];
  #isDown = false;
  #canvas;
  #context;
  #cursor;
  #pen;
  #onChange;

  /**
   * @param {HTMLElement} within The element that holds the canvas, the pen's cursor (".xd-brush")
   *   and the button that clears the canvas.
   * @param {{colour: string, background: string, width: number}} pen Its width is a fraction of the
   *   canvas's width.
   * @param {(strokes: string) => void} onChange It gets the canvas as a data URL after each
   *   stroke, and "" when the visitor clears it.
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
      this.#setPenDown(true);
    });
    canvas.addEventListener("pointermove", (event) => this.#follow(event));
    for (const end of ["pointerup", "pointercancel", "blur"]) {
      canvas.addEventListener(end, () => this.#setPenDown(false));
    }
    canvas.addEventListener("keydown", (event) => this.#onKey(event));
    one("button", { within }).addEventListener("click", () => {
      this.reset();
      onChange("");
    });
    this.reset(DEFAULT_SIZE);
  }

  /**
   * Clears the canvas and sets its size. It then draws `strokes`, a data URL, if that is given.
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
    this.#moveTo(this.#position);
  }

  /**
   * Moves the pen and its cursor, and draws a line if the pen is down.
   * @param {number[]} next
   */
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
      context.moveTo(this.#position[0] * width, this.#position[1] * height);
      context.lineTo(next[0] * width + 0.01, next[1] * height); // a line of no length draws no dot
      context.stroke();
    }
    this.#position = next;
    const [left, top, width] = [...next, penWidth].map((share) => `${100 * share}%`);
    Object.assign(this.#cursor.style, { left, top, width });
  }

  /**
   * Lowers or lifts the pen. Lifting it ends a stroke.
   * @param {boolean} isDown
   */
  #setPenDown(isDown) {
    const isLifted = this.#isDown && !isDown;
    this.#isDown = isDown;
    this.#moveTo(this.#position);
    if (isLifted) this.#onChange(this.#canvas.toDataURL());
  }

  /**
   * Moves the pen to the pointer.
   * @param {PointerEvent} event
   */
  #follow({ clientX, clientY }) {
    const box = this.#canvas.getBoundingClientRect();
    this.#moveTo([(clientX - box.left) / box.width, (clientY - box.top) / box.height]);
  }

  /** @param {KeyboardEvent} event */
  #onKey(event) {
    const move = MOVES[event.key];
    if (!move && event.key !== " ") return;
    event.preventDefault();
    if (!move) {
      this.#setPenDown(!this.#isDown);
      return;
    }
    const moved = this.#position.map((share, axis) => share + move[axis] * KEY_STEP);
    this.#moveTo(moved.map((share) => Math.min(1, Math.max(0, share))));
  }
}
