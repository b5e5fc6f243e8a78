// A static page's figure: one column for each example. The app's comes from `viz/figure.py`.
import { SIDE, Sheet, stripeHeight } from "./sheet.js";
import * as words from "./words.js";

const GAP = 16;
const TALLEST = 2000; // the figure is cut to size once it is drawn
const FAINT = "#5b6372";
const HEADING = { font: "bold 16px" };

/** @typedef {{name: string, title: string, frame: Frame, kind: Kind}} Column */

/**
 * Returns the examples that a download holds, and the notes that it adds.
 * @param {Shown} shown
 * @returns {{columns: Column[], notes: string[]}}
 */
export function contents({ frame, others, choice }) {
  const kinds = /** @type {Kind[]} */ (Object.keys(frame.pictures));
  const own = kinds.map((kind) => ({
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
  return { columns: [...own, ...alternatives], notes };
}

/**
 * Resolves to where the column ends.
 * @param {Sheet} sheet
 * @param {Column} column
 * @param {number} left
 * @param {number} height Of the stripe.
 */
async function drawColumn(sheet, column, left, height) {
  const { record } = column.frame;
  const example = record[column.kind];
  const stripe = { left, top: 76, height };
  sheet.write(column.title, left, 52, HEADING);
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

/** @param {Shown} shown @param {boolean} locked */
export async function figure(shown, locked) {
  const { columns, notes } = contents(shown);
  const lefts = columns.map((_, index) => GAP + index * (SIDE + GAP));
  const width = GAP + columns.length * (SIDE + GAP);
  const across = { width: width - 2 * GAP, colour: FAINT };
  const sheet = new Sheet(width, TALLEST);
  const height = stripeHeight(columns);

  sheet.write(words.caption(shown.frame.record, locked), GAP, 14, { ...across, font: "14px" });
  const ends = columns.map((column, index) => drawColumn(sheet, column, lefts[index], height));
  let top = Math.max(...(await Promise.all(ends))) + GAP / 2;

  const underHeading = sheet.write("Evidence", GAP, top, HEADING) + GAP / 2;
  sheet.write(words.table.phrases.evidence, GAP, underHeading);
  for (const [index, { frame, kind }] of columns.entries()) {
    const { evidence } = frame.pictures[kind];
    if (evidence) await sheet.draw(evidence, lefts[index], top);
  }
  top += SIDE + GAP;
  for (const note of [...shown.frame.notes, ...notes]) top = sheet.write(note, GAP, top, across);

  const trimmed = new Sheet(width, top + GAP / 2);
  trimmed.context.drawImage(sheet.canvas, 0, 0);
  return trimmed.canvas.convertToBlob();
}
