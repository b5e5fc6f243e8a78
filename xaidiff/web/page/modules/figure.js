// Draws the figure that a visitor can download: a PNG file of the explanation on show (`Shown`).
// An explanation is a photo with edits of it, which show what changes an image classifier's answer.
//
// The figure has a column for each image: the original, its edits, and any alternatives. The main
// edit, or counterfactual, gets the answer that the visitor wants. Alternatives are other edits
// that get it too. A column holds a stripe with the classifier's answer, the picture, its metrics,
// a verdict (such as whether the answer survives a blur or JPEG compression), and an evidence map,
// which shows how much each pixel's change added to the log-odds of the wanted answer.
//
// A `Frame` is one explanation, and its `notes` are remarks for the reader. For each `Kind` of
// image, such as "original", its `record` has the measurements and its `pictures` has the URLs.
// Lengths are in pixels, on a `Sheet`, which is a white canvas. A picture fills a square of `SIDE`
// pixels.
//
// When the page is published as static files, it makes its downloads in the browser: `stored.js`
// and `archive.js` call this. When it has a server, the server draws the figure (`viz/figure.py`).

import { SIDE, Sheet, stripeHeight } from "./sheet.js";
// The page's wording. `table` holds the titles and colours. `measures` formats an image's metrics.
// `remarks` says which algorithm made an image, and which other labels flipped. `caption` lists a
// result's settings in one line. `note` fills in a remark for the reader.
import * as words from "./words.js";

const GAP = 16;
const CAPTION_TOP = 14;
const TITLE_TOP = 52;
const STRIPE_TOP = 76;
const TALLEST = 2000; // the figure is cut to size once it is drawn
const FAINT = "#5b6372";
const HEADING = { font: "bold 16px" };

/** @typedef {{name: string, title: string, frame: Frame, kind: Kind}} Column */

/**
 * Returns the images that a download holds, and the notes that it adds. A column's `name` is used
 * in file names. Of the arguments, `others` are the alternatives, and `choice` is above 0 if the
 * visitor has picked an alternative in place of the main edit.
 * @param {Shown} shown
 * @returns {{columns: Column[], notes: string[]}}
 */
export function contents({ frame, others, choice }) {
  const kinds = /** @type {Kind[]} */ (Object.keys(frame.pictures));
  const main = kinds.map((kind) => ({
    name: kind,
    title: words.table.kinds[kind].title,
    frame,
    kind,
  }));
  const alternatives = others.map((other, index) => ({
    name: `alternative_${index + 1}`,
    title: `Alternative ${index + 1}`,
    frame: other,
    kind: /** @type {Kind} */ ("counterfactual"),
  }));
  const notes = choice ? [words.note("alternative", { number: choice })] : [];
  return { columns: [...main, ...alternatives], notes };
}

/**
 * Draws one image with its texts, and resolves to the y at which they end.
 * @param {Sheet} sheet
 * @param {Column} column
 * @param {number} left
 * @param {number} height The height of the stripe.
 */
async function drawColumn(sheet, column, left, height) {
  const { record } = column.frame;
  const example = record[column.kind];
  const stripe = { left, top: STRIPE_TOP, height };
  sheet.write(column.title, left, TITLE_TOP, HEADING);
  // `labelled_as` says which answer the image gets: "original", "target" (wanted) or "neither".
  await sheet.drawStriped(column, words.table.stripes[example.labelled_as].title, stripe);
  let top = stripe.top + height + SIDE + GAP / 2;
  for (const { title, value, unit } of words.measures(record, example)) {
    top = sheet.write(`${title} ${value} ${unit}`, left, top);
  }
  if (example.verdict) {
    const { title, colour } = words.table.verdicts[example.verdict.kind];
    top = sheet.write(title, left, top, { colour, font: "bold 13px" });
  }
  return sheet.write(words.remarks(record, column.kind).join(" "), left, top);
}

/**
 * Resolves to the PNG file. `locked` is for the caption: it says that the region which the visitor
 * painted had to stay as it was.
 * @param {Shown} shown
 * @param {boolean} locked
 */
export async function figure(shown, locked) {
  const { columns, notes } = contents(shown);
  const lefts = columns.map((_, index) => GAP + index * (SIDE + GAP));
  const width = GAP + columns.length * (SIDE + GAP);
  const fullWidth = { width: width - 2 * GAP, colour: FAINT };
  const sheet = new Sheet(width, TALLEST);
  const height = stripeHeight(columns);

  sheet.write(words.caption(shown.frame.record, locked), GAP, CAPTION_TOP, {
    ...fullWidth,
    font: "14px",
  });
  const bottoms = columns.map((column, index) => drawColumn(sheet, column, lefts[index], height));
  const lowest = Math.max(...(await Promise.all(bottoms)));
  let top = lowest + GAP / 2;

  // The original has no evidence map, so its column holds the legend.
  const underHeading = sheet.write("Evidence", GAP, top, HEADING) + GAP / 2;
  sheet.write(words.table.phrases.evidence, GAP, underHeading);
  for (const [index, { frame, kind }] of columns.entries()) {
    const { evidence } = frame.pictures[kind];
    if (evidence) await sheet.draw(evidence, lefts[index], top);
  }
  top += SIDE + GAP;
  for (const note of [...shown.frame.notes, ...notes]) top = sheet.write(note, GAP, top, fullWidth);

  const trimmed = new Sheet(width, top + GAP / 2);
  trimmed.context.drawImage(sheet.canvas, 0, 0);
  return trimmed.canvas.convertToBlob();
}
