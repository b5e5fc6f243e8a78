// A white canvas with helpers for text and pictures. `figure.js` and `animation.js` use it to draw
// the PNG and the GIF that a visitor can download. They are needed when xaidiff's page is a static
// site, with no server to draw those files.
//
// Both files show examples. An example is the original picture, or an edit of it that should change
// a classifier's answer. An example is given as a `frame` and a `kind`. The frame holds the
// original and its edits, and the kind names one of those images. For each image, the frame has its
// measurements (`record`) and its URLs (`pictures`), of which `enlarged` is a sharp copy for
// display. Above an example's picture is a stripe with the classifier's answer, coloured by whether
// that is the original answer, the wanted one, or neither (`labelled_as`). Lengths are in pixels.

import { fetchBitmap } from "./encoders.js";
// The page's wording. `table` holds the titles and colours. `says` gives the classifier's answer
// for an image.
import * as words from "./words.js";

export const SIDE = 256; // the side of the square that holds a picture
const LINE_HEIGHT = 19;
const PADDING = 8; // left and right of a stripe's text
const TOP_PADDING = 5;

export class Sheet {
  /** @param {number} width @param {number} height */
  constructor(width, height) {
    this.canvas = new OffscreenCanvas(width, height);
    this.context = /** @type {OffscreenCanvasRenderingContext2D} */ (
      this.canvas.getContext("2d", { willReadFrequently: true })
    );
    this.context.fillStyle = "#fff";
    this.context.fillRect(0, 0, width, height);
    this.context.textBaseline = "top";
    this.context.imageSmoothingEnabled = false;
  }

  pixels() {
    return this.context.getImageData(0, 0, this.canvas.width, this.canvas.height);
  }

  /**
   * Writes text, wrapped at `width`, and returns the y at which the next line would go.
   * @param {string} text
   * @param {number} left
   * @param {number} top
   */
  write(text, left, top, { width = SIDE, colour = "#1f2430", font = "13px" } = {}) {
    const { context } = this;
    context.fillStyle = colour;
    context.font = `${font} system-ui, sans-serif`;
    /** @type {string[]} */
    const lines = [];
    for (const word of text.split(/\s+/)) {
      const fits = lines.length && context.measureText(`${lines.at(-1)} ${word}`).width <= width;
      lines.push(fits ? `${lines.pop()} ${word}` : word);
    }
    lines.forEach((line, row) => context.fillText(line, left, top + row * LINE_HEIGHT, width));
    return top + lines.length * LINE_HEIGHT;
  }

  /**
   * Draws a picture in its own proportions, in the middle of a square.
   * @param {string} address
   * @param {number} left
   * @param {number} top
   */
  async draw(address, left, top) {
    const bitmap = await fetchBitmap(address);
    const scale = SIDE / Math.max(bitmap.width, bitmap.height);
    const width = Math.max(1, Math.round(bitmap.width * scale));
    const height = Math.max(1, Math.round(bitmap.height * scale));
    const x = left + Math.floor((SIDE - width) / 2);
    const y = top + Math.floor((SIDE - height) / 2);
    this.context.drawImage(bitmap, x, y, width, height);
  }

  /**
   * Draws an example's picture under a stripe with a title and the classifier's answer.
   * @param {{frame: Frame, kind: Kind}} example
   * @param {string} title
   * @param {{left: number, top: number, height: number}} stripe
   */
  async drawStriped({ frame: { record, pictures }, kind }, title, { left, top, height }) {
    const style = { width: SIDE - 2 * PADDING, colour: "#fff" };
    this.context.fillStyle = words.table.stripes[record[kind].labelled_as].colour;
    this.context.fillRect(left, top, SIDE, height);
    this.write(title, left + PADDING, top + TOP_PADDING, { ...style, font: "bold 13px" });
    this.write(
      words.says(record, record[kind]),
      left + PADDING,
      top + TOP_PADDING + LINE_HEIGHT,
      style,
    );
    await this.draw(pictures[kind].enlarged, left, top + height);
  }
}

/**
 * Returns the height of a stripe that holds the longest of these examples' answers.
 * @param {{frame: Frame, kind: Kind}[]} examples
 */
export function stripeHeight(examples) {
  const scrap = new Sheet(1, 1); // writing at its top returns the text's height
  const heights = examples.map(({ frame: { record }, kind }) =>
    scrap.write(words.says(record, record[kind]), 0, 0, { width: SIDE - 2 * PADDING }),
  );
  return LINE_HEIGHT + 4 + Math.max(...heights);
}
