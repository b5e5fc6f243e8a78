// A static page's GIF file: the counterfactual as λ rises and falls again.
import { encoder } from "./encoders.js";
import { lamOf } from "./run.js";
import { SIDE, Sheet, stripeHeight } from "./sheet.js";

const FRAME_MILLISECONDS = 350;

/** @param {Frame[]} frames */
export async function animation(frames) {
  const examples = frames.map((frame) => ({ frame, kind: /** @type {Kind} */ ("counterfactual") }));
  const stripe = { left: 0, top: 0, height: stripeHeight(examples) };
  const size = { width: SIDE, height: stripe.height + SIDE };
  const rising = [];
  for (const example of examples) {
    const sheet = new Sheet(size.width, size.height);
    await sheet.drawStriped(example, `λ = ${lamOf(example.frame)}`, stripe);
    rising.push(sheet);
  }
  const sheets = [...rising, ...rising.slice(1, -1).reverse()];
  const images = sheets.map((sheet) => ({ data: sheet.pixels().data, delay: FRAME_MILLISECONDS }));
  const { encode } = await encoder("modernGif");
  return new Blob([await encode({ ...size, frames: images })], { type: "image/gif" });
}
