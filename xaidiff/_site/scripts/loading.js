// `_images/loading.py`, `depth.py` and `hdr.py`: from a file to the pixels that Python would read.
import { C, fail } from "./runtime.js";
import { canvas } from "./pixels.js";

const LARGEST = 2 ** 24; // pixels; a phone has no larger canvas
const HEAD = 2 ** 16; // bytes in which a file describes its pixels
const CURVE = /(?:\0\0\0\x04cICP.|colrnclx..\0|cicp\0\0\0\0.)(.)/s; // in a PNG, an AVIF or HEIC, and a colour profile
const HDR_CURVES = ["\x10", "\x12"]; // PQ and HLG
const PNG_GREY = 0, PNG_ALPHA = 4; // in a PNG's colour type

// What a file's first bytes say of its pixels.
async function described(file) {
  const bytes = new Uint8Array(await file.slice(0, HEAD).arrayBuffer());
  const text = Array.from(bytes, (byte) => String.fromCharCode(byte)).join("");
  const isPng = text.startsWith("\x89PNG"), isJpeg = text.startsWith("\xff\xd8"), [depth, colourType] = bytes.subarray(24);
  const isOpaquePng = isPng && !(colourType & PNG_ALPHA) && !text.includes("tRNS");
  return {
    isHdr: HDR_CURVES.includes(text.match(CURVE)?.[1]) && !text.includes("tmap"), // a gain map has a curve of its own
    isOpaque: isJpeg || isOpaquePng,
    // A browser would also apply a PNG's gAMA and cHRM chunks, which Python does not.
    mayHaveProfile: !isPng || text.includes("iCCP"),
    isDeep: isPng && depth === 16,
    isGrey: isPng && colourType === PNG_GREY,
  };
}

// The colours under transparent pixels too, which a canvas would turn black.
async function withoutAlpha(bitmap, name) {
  const frame = self.VideoFrame && new VideoFrame(bitmap, { timestamp: 0 });
  let opaque;
  try {
    if (!/^(RGB|BGR)[AX]$/.test(frame?.format)) fail(`${name} is partly transparent, which this browser cannot undo. Save it with no transparency.`);
    const { format, codedWidth, codedHeight, rotation, flip } = frame, data = new Uint8Array(frame.allocationSize());
    await frame.copyTo(data);
    for (let at = 3; at < data.length; at += 4) data[at] = 255;
    opaque = new VideoFrame(data, { format, codedWidth, codedHeight, rotation, flip, timestamp: 0 });
    return await createImageBitmap(opaque);
  } finally {
    frame?.close();
    opaque?.close();
  }
}

function drawn(bitmap, ground) {
  const scale = Math.min(1, Math.sqrt(LARGEST / (bitmap.width * bitmap.height)));
  const size = [bitmap.width, bitmap.height].map((side) => Math.max(1, Math.floor(side * scale)));
  const context = Object.assign(canvas(...size), { fillStyle: ground });
  context.fillRect(0, 0, ...size);
  context.drawImage(bitmap, 0, 0, ...size);
  return context.getImageData(0, 0, ...size);
}

const hasTransparency = (bitmap) => drawn(bitmap, "transparent").data.some((value, at) => at % 4 === 3 && value < 255);

// Of 16 bits, a browser keeps the upper 8. If those are all dark, it is a scan of fewer bits.
function requireFullRange({ data }, isGrey, name) {
  const least = isGrey ? C.depth.DARKEST_GREY / 256 : C.depth.DARKEST_COLOUR;
  const bright = data.reduce((count, value, at) => count + (at % 4 < 3 && value >= least), 0);
  if (bright > (1 - C.depth.BRIGHT_QUANTILE) * 0.75 * data.length) return;
  fail(`${name} does not say which of its values are black and white. Save it with 8 bits, scaled as for the model's training.`);
}

// Upright, in sRGB, and on white. With `asStored`, transparency and colour profiles are ignored.
export async function decoded(file, name = file.name, asStored = false) {
  const { MAX_MEGABYTES, MAX_MEGAPIXELS } = C.loading;
  if (file.size > MAX_MEGABYTES * 1e6) fail(`${name} is larger than ${MAX_MEGABYTES} MB.`);
  const { isHdr, isOpaque, mayHaveProfile, isDeep, isGrey } = await described(file);
  if (isHdr) fail(`${name} is an HDR photo, which is not read. Export it as an ordinary (SDR) JPEG or PNG.`);
  const colorSpaceConversion = mayHaveProfile && !asStored ? "default" : "none", dropsAlpha = asStored && !isOpaque;
  const bitmap = await createImageBitmap(file, { colorSpaceConversion, premultiplyAlpha: dropsAlpha ? "none" : "default" }).catch(() =>
    fail(`${name} is damaged, too large, or in a format that this browser cannot read. Save it as JPEG or PNG.`),
  );
  let opaque;
  try {
    const count = bitmap.width * bitmap.height;
    if (count > MAX_MEGAPIXELS * 1e6) fail(`${name} is too large: ${Math.round(count / 1e6)} megapixels, over ${MAX_MEGAPIXELS}.`);
    if (dropsAlpha && hasTransparency(bitmap)) opaque = await withoutAlpha(bitmap, name);
    const image = drawn(opaque ?? bitmap, "#fff");
    if (isDeep) requireFullRange(image, isGrey, name);
    return image;
  } finally {
    bitmap.close();
    opaque?.close();
  }
}
