// Makes the animated GIF that a visitor can download: the counterfactual as λ rises and falls
// again.
//
// A counterfactual is an edit of the picture that aims at the target: the answer that the visitor
// wants from the classifier. λ (`lam`) runs from 0 (stay close to the picture) to 1 (convince the
// classifier). A `Frame` holds the result for one λ.
//
// `stored.js` calls this module when xaidiff's page is a static site, which has no server to make
// the file. Each picture is drawn on a `Sheet` (a canvas), in a square of `SIDE` pixels. It stands
// under a coloured stripe that gives λ and the classifier's answer.

import { encoder } from "./encoders.js";
import { lamOf } from "./run.js";
import { SIDE, Sheet, stripeHeight } from "./sheet.js";

const FRAME_MILLISECONDS = 350;

/**
 * Resolves to the GIF file of these results, which are in order of rising λ.
 * @param {Frame[]} frames
 */
export async function animation(frames) {
  // An example is one image of a result. `kind` says which of the result's images it is.
  const examples = frames.map((frame) => ({ frame, kind: /** @type {Kind} */ ("counterfactual") }));
  const stripe = { left: 0, top: 0, height: stripeHeight(examples) };
  const size = { width: SIDE, height: stripe.height + SIDE };
  const rising = [];
  for (const example of examples) {
    const sheet = new Sheet(size.width, size.height);
    await sheet.drawStriped(example, `λ = ${lamOf(example.frame)}`, stripe);
    rising.push(sheet);
  }
  const falling = rising.slice(1, -1).reverse(); // without its ends, which the loop would repeat
  const sheets = [...rising, ...falling];
  const images = sheets.map((sheet) => ({ data: sheet.pixels().data, delay: FRAME_MILLISECONDS }));
  // `encoder` loads a library on first use, here the GIF writer modern-gif.
  const { encode } = await encoder("modernGif");
  return new Blob([await encode({ ...size, frames: images })], { type: "image/gif" });
}
