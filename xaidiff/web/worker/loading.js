// Reads a picture's file into the same pixels that xaidiff's Python implementation would get, and
// refuses the same files: those that are too large, HDR photos, and 16-bit files whose values are
// nearly all dark. The browser decodes the file, and this script undoes what the browser does
// differently.
//
// It follows `loading.py`, `depth.py` and `hdr.py` in `xaidiff/images/`.
import { config } from "./config.js";
import { fail } from "./errors.js";
import { canvasContext } from "./pixels.js";

const MAX_PIXELS = 2 ** 24; // the largest canvas that a phone allows
const HEADER_BYTES = 2 ** 16; // the start of a file, which is searched for its metadata

// Finds the code of the transfer curve, which maps stored values to light. The three alternatives
// match it in a PNG, in an AVIF or HEIC, and in a colour profile.
const CURVE = /(?:\0\0\0\x04cICP.|colrnclx..\0|cicp\0\0\0\0.)(.)/s;
const HDR_CURVES = ["\x10", "\x12"]; // PQ and HLG

// A PNG's bit depth and colour type follow each other at this offset.
const PNG_DEPTH_OFFSET = 24;
const PNG_GREY = 0;
const PNG_ALPHA = 4;

/**
 * Resolves to what a file's first bytes say of its pixels.
 * @param {Blob} file
 */
async function readHeader(file) {
  const bytes = new Uint8Array(await file.slice(0, HEADER_BYTES).arrayBuffer());
  const text = Array.from(bytes, (byte) => String.fromCharCode(byte)).join("");
  const isPng = text.startsWith("\x89PNG");
  const isJpeg = text.startsWith("\xff\xd8");
  const [depth, colourType] = bytes.subarray(PNG_DEPTH_OFFSET);
  const isOpaquePng = isPng && !(colourType & PNG_ALPHA) && !text.includes("tRNS");
  // The tag "tmap" marks a gain map: an extra layer that brightens an ordinary photo on an HDR
  // screen. Such a photo is accepted, since an HDR curve in its file belongs to that layer.
  const hasGainMap = text.includes("tmap");
  return {
    isHdr: HDR_CURVES.includes(text.match(CURVE)?.[1] ?? "") && !hasGainMap,
    isOpaque: isJpeg || isOpaquePng,
    // A browser would also apply a PNG's gAMA and cHRM chunks, which the Python code does not.
    mayHaveProfile: !isPng || text.includes("iCCP"),
    has16Bits: isPng && depth === 16,
    isGrey: isPng && colourType === PNG_GREY,
  };
}

/**
 * Resolves to an opaque copy of a bitmap, in which each transparent pixel shows the colour that the
 * file stores for it. A canvas would turn those pixels black, so they are read through a
 * VideoFrame.
 * @param {ImageBitmap} bitmap
 * @param {string} name
 */
async function withoutAlpha(bitmap, name) {
  const frame = self.VideoFrame && new VideoFrame(bitmap, { timestamp: 0 });
  let opaque;
  try {
    if (!frame?.format || !/^(RGB|BGR)[AX]$/.test(frame.format)) {
      return fail(
        `${name} is partly transparent, which this browser cannot undo. Save it with no transparency.`,
      );
    }
    const data = new Uint8Array(frame.allocationSize());
    await frame.copyTo(data);
    for (let alpha = 3; alpha < data.length; alpha += 4) data[alpha] = 255;
    const { format, codedWidth, codedHeight } = frame;
    const { rotation, flip } = /** @type {{rotation?: number, flip?: boolean}} */ (frame);
    opaque = new VideoFrame(data, { format, codedWidth, codedHeight, timestamp: 0 });

    // The copied pixels lie as the file stores them, so its EXIF orientation is applied here.
    // Chromium can do that for a frame, but it distorts one that is not square.
    const context = canvasContext(bitmap.width, bitmap.height);
    context.translate(bitmap.width / 2, bitmap.height / 2);
    if (flip) context.scale(-1, 1);
    context.rotate(((rotation ?? 0) * Math.PI) / 180);
    context.drawImage(opaque, -codedWidth / 2, -codedHeight / 2);
    return context.canvas.transferToImageBitmap();
  } finally {
    frame?.close();
    opaque?.close();
  }
}

/**
 * Returns a bitmap's pixels over a background, shrunk if no canvas could hold them.
 * @param {ImageBitmap} bitmap
 * @param {string} background A CSS colour.
 */
function pixelsOf(bitmap, background) {
  const scale = Math.min(1, Math.sqrt(MAX_PIXELS / (bitmap.width * bitmap.height)));
  const width = Math.max(1, Math.floor(bitmap.width * scale));
  const height = Math.max(1, Math.floor(bitmap.height * scale));
  const context = canvasContext(width, height);
  context.fillStyle = background;
  context.fillRect(0, 0, width, height);
  context.drawImage(bitmap, 0, 0, width, height);
  return context.getImageData(0, 0, width, height);
}

/** @param {ImageBitmap} bitmap */
function hasTransparency(bitmap) {
  return pixelsOf(bitmap, "transparent").data.some((value, at) => at % 4 === 3 && value < 255);
}

/**
 * Fails if a 16-bit picture is dark all over. Such a file is probably a scientific or medical image
 * that uses fewer bits, such as 12, and nothing says which value stands for white.
 * @param {ImageData} image
 * @param {boolean} isGrey
 * @param {string} name
 */
function requireFullRange({ data }, isGrey, name) {
  // The picture is too dark if the `bright_quantile` of its values is below a threshold. A browser
  // keeps only the upper 8 of the 16 bits. `darkest_colour` is the threshold for a colour picture
  // on that 8-bit scale, and `darkest_grey` is the one for a grey picture on the 16-bit scale.
  const { darkest_grey, darkest_colour, bright_quantile } = config.bit_depth;
  const threshold = isGrey ? darkest_grey / 256 : darkest_colour;
  let brightValues = 0;
  for (let index = 0; index < data.length; index++) {
    const isAlpha = index % 4 === 3;
    if (!isAlpha && data[index] >= threshold) brightValues++;
  }
  const colourValues = 0.75 * data.length;
  if (brightValues > (1 - bright_quantile) * colourValues) return;
  fail(
    `${name} does not say which of its values are black and white. Save it with 8 bits, scaled as for the model's training.`,
  );
}

/**
 * Resolves to a file's pixels: upright, in sRGB, and on white.
 * @param {Blob} file
 * @param {string} name The file's name, for error messages.
 * @param {boolean} asStored Whether transparency and colour profiles are ignored.
 */
export async function decodeImage(file, name, asStored = false) {
  const { max_megabytes, max_megapixels } = config.image_limits;
  if (file.size > max_megabytes * 1e6) fail(`${name} is larger than ${max_megabytes} MB.`);
  const header = await readHeader(file);
  if (header.isHdr) {
    fail(`${name} is an HDR photo, which is not read. Export it as an ordinary (SDR) JPEG or PNG.`);
  }
  const dropsAlpha = asStored && !header.isOpaque;
  const bitmap = await createImageBitmap(file, {
    colorSpaceConversion: header.mayHaveProfile && !asStored ? "default" : "none",
    premultiplyAlpha: dropsAlpha ? "none" : "default",
  }).catch(() =>
    fail(
      `${name} is damaged, too large, or in a format that this browser cannot read. Save it as JPEG or PNG.`,
    ),
  );
  let opaque;
  try {
    const megapixels = (bitmap.width * bitmap.height) / 1e6;
    if (megapixels > max_megapixels) {
      fail(`${name} is too large: ${Math.round(megapixels)} megapixels, over ${max_megapixels}.`);
    }
    if (dropsAlpha && hasTransparency(bitmap)) opaque = await withoutAlpha(bitmap, name);
    const image = pixelsOf(opaque ?? bitmap, "#fff");
    if (header.has16Bits) requireFullRange(image, header.isGrey, name);
    return image;
  } finally {
    bitmap.close();
    opaque?.close();
  }
}
