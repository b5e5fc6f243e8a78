// Converts between the two forms of a picture, as `xaidiff/images/pixels.py` does, and encodes
// pictures as files for the web page.
//
// - An image is an ImageData: red, green, blue and alpha for each pixel, as levels from 0 to 255.
// - A tensor is what the ONNX graphs take: a Float32Array of (channels, height, width), with values
//   from -1 to 1. It has one channel or three, and does not know its size, [height, width].
import { fail } from "./errors.js";
import { clamp, round } from "./numbers.js";

// The tensor value for each level from 0 to 255, rounded as PyTorch rounds it.
const VALUES = Float32Array.from({ length: 256 }, (_, level) => Math.fround(level / 127.5) - 1);
const JPEG_QUALITY = 0.92;

/**
 * Returns the level of a tensor's value, rounded in single precision as PyTorch rounds it.
 * @param {number} value
 */
export const toLevel = (value) => round(Math.fround(Math.fround(value + 1) * 127.5));

/**
 * Returns the nearest 8-bit picture.
 * @param {Tensor} x
 */
export const quantise = (x) => x.map((value) => VALUES[clamp(toLevel(value), 0, 255)]);

/**
 * Returns a pixel's grey level, in Pillow's whole-number arithmetic.
 * @param {Uint8ClampedArray} data
 * @param {number} at The index of the pixel's red.
 */
export function luma(data, at) {
  return (19595 * data[at] + 38470 * data[at + 1] + 7471 * data[at + 2] + 32768) >> 16;
}

/**
 * Returns the drawing context of a new canvas.
 * @param {number} width
 * @param {number} height
 */
export function canvasContext(width, height) {
  const canvas = new OffscreenCanvas(width, height);
  const context = canvas.getContext("2d", { willReadFrequently: true });
  if (!context) return fail("This browser cannot draw a picture of this size.");
  context.imageSmoothingQuality = "high";
  return context;
}

/**
 * Resolves to an image's file.
 * @param {ImageData} image
 * @param {string} type
 */
export function encodeImage(image, type, quality = JPEG_QUALITY) {
  const context = canvasContext(image.width, image.height);
  context.putImageData(image, 0, 0);
  return context.canvas.convertToBlob({ type, quality });
}

/**
 * Resolves to an image's data URL.
 * @param {ImageData} image
 */
export async function toDataUrl(image, type = "image/png") {
  return new FileReaderSync().readAsDataURL(await encodeImage(image, type));
}

/**
 * Returns an image as a tensor. With one channel, that is its grey level.
 * @param {ImageData} image
 */
export function toTensor({ data }, channels = 3) {
  const count = data.length / 4;
  const x = new Float32Array(channels * count);
  for (let channel = 0; channel < channels; channel++) {
    for (let i = 0; i < count; i++) {
      x[channel * count + i] = VALUES[channels === 1 ? luma(data, 4 * i) : data[4 * i + channel]];
    }
  }
  return x;
}

/**
 * Returns a tensor as an opaque image.
 * @param {Tensor} x Of one channel or of three.
 * @param {Size} size
 */
export function toImage(x, [height, width]) {
  const image = new ImageData(width, height);
  const data = image.data.fill(255);
  const count = width * height;
  for (let channel = 0; channel < 3; channel++) {
    const start = (channel * count) % x.length;
    for (let i = 0; i < count; i++) data[4 * i + channel] = (x[start + i] + 1) * 127.5;
  }
  return image;
}

/**
 * Returns an image that is white where the mask is 1, and black where it is 0.
 * @param {Tensor} mask
 * @param {Size} size
 */
export function maskImage(mask, size) {
  const picture = mask.map((value) => 2 * value - 1);
  return toImage(picture, size);
}

/**
 * Returns the picture with three channels, by repeating the channel of a grey picture.
 * @param {Tensor} picture
 * @param {number} channels
 */
export function inColour(picture, channels) {
  if (channels === 3) return picture;
  const colour = new Float32Array(3 * picture.length);
  for (let channel = 0; channel < 3; channel++) colour.set(picture, channel * picture.length);
  return colour;
}

/**
 * Restricts an edit to a mask: returns the edited `image` where the mask is 1, and the unedited
 * picture `x` elsewhere. With no mask, it returns `image`.
 * @param {{x: Tensor, mask?: Tensor | null}} problem
 * @param {Tensor} image
 */
export function confineToMask({ x, mask }, image) {
  return mask ? image.map((value, i) => (mask[i % mask.length] ? value : x[i])) : image;
}

/**
 * Returns an opaque image with the levels that a function gives.
 * @param {number} width
 * @param {number} height
 * @param {(pixel: number, channel: number) => number} levelAt
 */
export function imageFrom(width, height, levelAt) {
  const image = new ImageData(width, height);
  const data = image.data.fill(255);
  for (let pixel = 0; pixel < width * height; pixel++) {
    for (let channel = 0; channel < 3; channel++) {
      data[4 * pixel + channel] = levelAt(pixel, channel);
    }
  }
  return image;
}

/** @param {ImageData} image */
export const copyOf = ({ data, width, height }) => new ImageData(data.slice(), width, height);

/**
 * Returns the part of the image within a box. The result is black beyond the image's edges.
 * @param {ImageData} image
 * @param {Box} box
 */
export function cropImage({ data, width, height }, [left, top, right, bottom]) {
  const columns = right - left;
  return imageFrom(columns, bottom - top, (pixel, channel) => {
    const x = left + (pixel % columns);
    const y = top + Math.floor(pixel / columns);
    const isOutside = x < 0 || y < 0 || x >= width || y >= height;
    return isOutside ? 0 : data[4 * (y * width + x) + channel];
  });
}
