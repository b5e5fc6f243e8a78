// Pictures are ImageData. They are resized as Pillow does it, since a canvas has filters of its own.
const VALUES = Float32Array.from({ length: 256 }, (_, level) => Math.fround(level / 127.5) - 1);
const sinc = (t) => (t ? Math.sin(Math.PI * t) / (Math.PI * t) : 1);
const cubic = (a) => (t) => (t < 1 ? ((a + 2) * t - (a + 3)) * t * t + 1 : t < 2 ? a * (((t - 5) * t + 8) * t - 4) : 0);
const FILTERS = {
  bilinear: [1, (t) => Math.max(0, 1 - t)],
  bicubic: [2, cubic(-0.5)],
  lanczos: [3, (t) => (t < 3 ? sinc(t) * sinc(t / 3) : 0)],
};

export const clamp = (value, low, high) => Math.min(high, Math.max(low, value));
export const round = (value) => (Math.abs(value % 1) === 0.5 ? 2 * Math.round(value / 2) : Math.round(value)); // as Python
export const sum = (values) => values.reduce((a, b) => a + b, 0);
export const same = (a, b) => a === b || a.every((value, index) => value === b[index]);
export const lerp = (a, b, share) => (share === 1 ? b : a.map((value, index) => value + share * (b[index] - value)));
export const level = (value) => Math.round((value + 1) * 127.5);
export const quantised = (x) => x.map((value) => VALUES[clamp(level(value), 0, 255)]);
export const luma = (data, at) => (19595 * data[at] + 38470 * data[at + 1] + 7471 * data[at + 2] + 32768) >> 16;

export function canvas(width, height) {
  const context = new OffscreenCanvas(width, height).getContext("2d", { willReadFrequently: true });
  return Object.assign(context, { imageSmoothingQuality: "high" });
}

export function encoded(image, type, quality) {
  const context = canvas(image.width, image.height);
  context.putImageData(image, 0, 0);
  return context.canvas.convertToBlob({ type, quality });
}

export const address = async (image, type = "image/png") => new FileReaderSync().readAsDataURL(await encoded(image, type, 0.92));

export function toTensor({ data }, channels = 3) {
  const count = data.length / 4, x = new Float32Array(channels * count);
  for (let c = 0; c < channels; c++) {
    for (let i = 0; i < count; i++) x[c * count + i] = VALUES[channels === 1 ? luma(data, 4 * i) : data[4 * i + c]];
  }
  return x;
}

export function painted(width, height, colour) {
  const image = new ImageData(width, height), { data } = image;
  for (let i = 0; i < width * height; i++) {
    for (let c = 0; c < 3; c++) data[4 * i + c] = colour(i, c);
    data[4 * i + 3] = 255;
  }
  return image;
}

export function toImage(x, [height, width]) {
  const image = new ImageData(width, height), data = image.data.fill(255), count = width * height;
  for (let c = 0; c < 3; c++) {
    for (let i = 0, from = (c * count) % x.length; i < count; i++) data[4 * i + c] = (x[from + i] + 1) * 127.5;
  }
  return image;
}

// Black beyond the picture.
export function cropped({ data, width, height }, [left, top, right, bottom]) {
  return painted(right - left, bottom - top, (i, c) => {
    const x = left + (i % (right - left)), y = top + Math.floor(i / (right - left));
    return x < 0 || y < 0 || x >= width || y >= height ? 0 : data[4 * (y * width + x) + c];
  });
}

// For each new pixel of a line: the first old one that it reads, and its weights.
function taps(length, from, to, count, filter) {
  const scale = (to - from) / count, wide = Math.max(1, scale), [reach, weight] = FILTERS[filter] ?? [];
  return Array.from({ length: count }, (_, index) => {
    const centre = from + (index + 0.5) * scale;
    if (filter === "nearest") return [Math.floor(centre), [1]];
    const first = Math.max(0, Math.trunc(centre - reach * wide + 0.5)), end = Math.min(length, Math.trunc(centre + reach * wide + 0.5));
    const weights = Float64Array.from({ length: end - first }, (_, k) => weight(Math.abs(first + k + 0.5 - centre) / wide));
    const total = sum(weights);
    return [first, weights.map((each) => each / total)];
  });
}

// Filters the rows from `top` to `bottom`, and turns them into columns.
function pass({ data, width }, line, top, bottom) {
  const result = new ImageData(bottom - top, line.length), out = result.data;
  for (let y = top; y < bottom; y++) {
    for (let x = 0; x < line.length; x++) {
      const weights = line[x][1], to = 4 * (x * (bottom - top) + y - top);
      let r = 0, g = 0, b = 0;
      for (let k = 0, at = 4 * (y * width + line[x][0]); k < weights.length; k++, at += 4) {
        r += weights[k] * data[at];
        g += weights[k] * data[at + 1];
        b += weights[k] * data[at + 2];
      }
      (out[to] = r + 1e-6), (out[to + 1] = g + 1e-6), (out[to + 2] = b + 1e-6), (out[to + 3] = 255); // halves go up
    }
  }
  return result;
}

function filtered(image, across, down) {
  const top = down[0][0], bottom = down.at(-1)[0] + down.at(-1)[1].length;
  return pass(pass(image, across, top, bottom), down.map(([first, weights]) => [first - top, weights]), 0, across.length);
}

// With a `gap`, whole blocks of pixels are averaged first, until that factor is left.
export function resized(image, width, height, filter = "lanczos", box = [0, 0, image.width, image.height], gap = Infinity) {
  const axes = [[image.width, box[0], box[2], width], [image.height, box[1], box[3], height]];
  const factors = axes.map(([, from, to, count]) => Math.trunc((to - from) / count / gap) || 1);
  if (Math.max(...factors) === 1) return filtered(image, ...axes.map((axis) => taps(...axis, filter)));
  const blocks = axes.map(([length, from, to, count], axis) => {
    const reach = ((FILTERS[filter][0] - 0.5) * (to - from)) / count, factor = factors[axis], line = [];
    const start = Math.max(0, Math.trunc(from - reach)), end = Math.min(length, Math.ceil(to + reach));
    for (let at = start; at < end; at += factor) line.push([at, new Float64Array(Math.min(factor, end - at)).map((_, __, all) => 1 / all.length)]);
    return { line, from: (from - start) / factor, to: (to - start) / factor };
  });
  const [x, y] = blocks;
  return resized(filtered(image, x.line, y.line), width, height, filter, [x.from, y.from, x.to, y.to]);
}

export function contained(image, side) {
  const scale = side / Math.max(image.width, image.height);
  return resized(image, ...[image.width, image.height].map((n) => Math.max(1, round(n * scale))), "bicubic", undefined, 3);
}

// PyTorch's bicubic `grid_sample`: `place` gives each new pixel's [x, y] in the picture.
export function sampled({ data, width, height }, columns, rows, place) {
  const result = new ImageData(columns, rows), weight = cubic(-0.75);
  for (let i = 0; i < columns * rows; i++) {
    const at = place(i % columns, Math.floor(i / columns)), x = at[0] - 0.5, y = at[1] - 0.5;
    let r = 0, g = 0, b = 0;
    for (let row = Math.floor(y) - 1; row <= Math.floor(y) + 2; row++) {
      for (let column = Math.floor(x) - 1; column <= Math.floor(x) + 2; column++) {
        const share = weight(Math.abs(row - y)) * weight(Math.abs(column - x));
        const from = 4 * (clamp(row, 0, height - 1) * width + clamp(column, 0, width - 1));
        (r += share * data[from]), (g += share * data[from + 1]), (b += share * data[from + 2]);
      }
    }
    (result.data[4 * i] = r), (result.data[4 * i + 1] = g), (result.data[4 * i + 2] = b), (result.data[4 * i + 3] = 255);
  }
  return result;
}
