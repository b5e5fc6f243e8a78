// A static page's ZIP file. It holds the folder that `Result.load` opens: see `viz/result_folder.py`.
import { encoder, fetchBitmap, fetchBlob } from "./encoders.js";
import { contents, figure } from "./figure.js";
import { Sheet } from "./sheet.js";

const EVIDENCE = "evidence.safetensors";
const PNG_GREY = 0;
const PNG_RGB = 2;

/** @param {...BlobPart} parts */
const joinedBytes = async (...parts) => new Uint8Array(await new Blob(parts).arrayBuffer());

/**
 * A canvas's own PNG would have an alpha channel, which no classifier takes.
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

/** @param {NonNullable<Pictures["values"]>} values */
async function evidenceBytes(values) {
  if (typeof values !== "string") return joinedBytes(values);
  const [{ gunzipSync }, file] = await Promise.all([encoder("fflate"), fetchBlob(values)]);
  return joinedBytes(gunzipSync(await joinedBytes(file)));
}

/**
 * A safetensors file is its header's length, that header as JSON, and then the numbers.
 * @param {Map<string, Uint8Array<ArrayBuffer>>} maps They have one shape, in 32-bit floats.
 * @param {number[]} shape
 */
function safetensors(maps, shape) {
  const entries = [...maps].map(([name, { length }], index) => [
    name,
    { dtype: "F32", shape, data_offsets: [index * length, (index + 1) * length] },
  ]);
  const header = new TextEncoder().encode(JSON.stringify(Object.fromEntries(entries)));
  return joinedBytes(BigUint64Array.of(BigInt(header.length)), header, ...maps.values());
}

/** @param {Shown} shown @param {boolean} locked @param {number} channels */
export async function archive(shown, locked, channels) {
  const { record, pictures, mask } = shown.frame;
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
    const added = { enlarged: `${name}_enlarged.png`, evidence: values && EVIDENCE };
    why[name] = { ...frame.record.why?.[kind], ...added };
  }
  const { width, height } = await fetchBitmap(pictures.original.image);
  if (maps.size) files[EVIDENCE] = await safetensors(maps, [height, width]);
  if (record.mask && mask) files[record.mask] = await pngOf(mask, 1);
  files["figure.png"] = await joinedBytes(await figure(shown, locked));
  const whole = { ...record, ...examples, why, notes: [...record.notes, ...notes] };
  files["result.json"] = await joinedBytes(JSON.stringify(whole, null, 2));

  const { zipSync } = await encoder("fflate");
  return new Blob([zipSync(files, { level: 0 })], { type: "application/zip" });
}
