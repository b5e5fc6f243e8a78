// Makes the ZIP file that a visitor can download. It holds the result that the page displays
// (`Shown`), in the same layout that the xaidiff Python package writes in `viz/result_folder.py`,
// so that package's `Result.load` opens the unpacked folder.
//
// A result explains a classifier by several images: the original, and edits of it. The file has:
// - NAME.png, the exact pixels that the classifier got, and NAME_enlarged.png, a larger copy for
//   display, for each image;
// - evidence.safetensors, with evidence maps: how much each pixel's change added to the log-odds of
//   the answer that the edit aims for;
// - the mask of the region that was allowed to change, if the visitor painted one;
// - figure.png, with all the images side by side;
// - result.json, with the measurements, and under "why" how each image was found.
//
// When the page is a static site, it has no server, so `stored.js` calls this module to make the
// download in the browser. `encoder` loads a library on first use, and a `Sheet` is a white canvas.

import { encoder, fetchBitmap, fetchBlob } from "./encoders.js";
import { contents, figure } from "./figure.js";
import { Sheet } from "./sheet.js";

const EVIDENCE = "evidence.safetensors";
// Two of PNG's colour types.
const PNG_GREY = 0;
const PNG_RGB = 2;

/**
 * Resolves to the bytes of all the parts, one after another.
 * @param {...BlobPart} parts
 */
const concatenate = async (...parts) => new Uint8Array(await new Blob(parts).arrayBuffer());

/**
 * Resolves to the picture at a URL as a grey or RGB PNG file. A canvas's own PNG would have an
 * alpha channel, which no classifier takes.
 * @param {string} address
 * @param {number} channels
 */
async function pngOf(address, channels) {
  const [{ PNG }, bitmap] = await Promise.all([encoder("png"), fetchBitmap(address)]);
  const sheet = new Sheet(bitmap.width, bitmap.height);
  sheet.context.drawImage(bitmap, 0, 0);
  const { width, height, data } = sheet.pixels();
  const colorType = channels === 1 ? PNG_GREY : PNG_RGB;
  return PNG.sync.write({ width, height, data }, { colorType });
}

/**
 * Resolves to an evidence map's bytes, from its numbers or from the URL of a gzipped file.
 * @param {NonNullable<Pictures["values"]>} values
 */
async function evidenceBytes(values) {
  if (typeof values !== "string") return concatenate(values);
  const [{ gunzipSync }, file] = await Promise.all([encoder("fflate"), fetchBlob(values)]);
  return concatenate(gunzipSync(await concatenate(file)));
}

/**
 * Resolves to a safetensors file: its header's length, that header as JSON, and then the numbers.
 * @param {Map<string, Uint8Array<ArrayBuffer>>} maps They have one shape, in 32-bit floats.
 * @param {number[]} shape
 */
function safetensors(maps, shape) {
  const entries = [...maps].map(([name, { length }], index) => [
    name,
    { dtype: "F32", shape, data_offsets: [index * length, (index + 1) * length] },
  ]);
  const header = new TextEncoder().encode(JSON.stringify(Object.fromEntries(entries)));
  return concatenate(BigUint64Array.of(BigInt(header.length)), header, ...maps.values());
}

/**
 * Resolves to the ZIP file. `locked` says that the painted region was the part that had to stay,
 * and `channels` is 1 for a classifier of grey images.
 * @param {Shown} shown
 * @param {boolean} locked
 * @param {number} channels
 */
export async function archive(shown, locked, channels) {
  // A frame is one result: `record` has its measurements, and `pictures` has its images' URLs.
  const { record, pictures, mask } = shown.frame;
  // A column of figure.png is one image to save. It has a `name`, the `frame` that it comes from,
  // and a `kind`, which says which of that frame's images it is, such as "original". `notes` are
  // remarks for the reader.
  const { columns, notes } = contents(shown);
  /** @type {Record<string, Uint8Array>} */
  const files = {};
  /** @type {Record<string, object>} */
  const examples = {};
  /** @type {Record<string, object>} */
  const why = {};
  const maps = new Map();

  for (const { name, frame, kind } of columns) {
    const { image, enlarged, values } = frame.pictures[kind];
    files[`${name}.png`] = await pngOf(image, channels);
    files[`${name}_enlarged.png`] = await pngOf(enlarged, channels);
    if (values) maps.set(name, await evidenceBytes(values));
    examples[name] = { ...frame.record[kind], image: `${name}.png` };
    const fileNames = { enlarged: `${name}_enlarged.png`, evidence: values && EVIDENCE };
    why[name] = { ...frame.record.why?.[kind], ...fileNames };
  }
  const { width, height } = await fetchBitmap(pictures.original.image);
  if (maps.size) files[EVIDENCE] = await safetensors(maps, [height, width]);
  if (record.mask && mask) files[record.mask] = await pngOf(mask, 1);
  files["figure.png"] = await concatenate(await figure(shown, locked));
  const fullRecord = { ...record, ...examples, why, notes: [...record.notes, ...notes] };
  files["result.json"] = await concatenate(JSON.stringify(fullRecord, null, 2));

  const { zipSync } = await encoder("fflate");
  return new Blob([zipSync(files, { level: 0 })], { type: "application/zip" });
}
