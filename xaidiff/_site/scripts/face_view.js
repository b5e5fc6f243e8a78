// `faces/view.py`, `faces/words.py` and `_metrics/changes.py`: a face as one classifier sees it.
import { C } from "./runtime.js";
import { faceIn, lockOf, placed, rendererOf } from "./face_photo.js";
import { isEmpty, keyOf, memory, moved, noEdit } from "./face_renderer.js";
import { confined } from "./methods.js";
import { rows } from "./model.js";
import { same, sum } from "./pixels.js";

/** Repeats a grey picture's one channel. */
export const inColour = ({ channels }, picture) =>
  channels === 3 ? picture : Float32Array.from([...picture, ...picture, ...picture]);

export class FaceView {
  #once = memory();
  #edits = [];

  /** What the search has learned, by style. */
  effects = memory();

  /** Resolves to null if the photo shows no face. `source` is the view whose photo is cut. */
  static async of(model, framed, mask, source = framed) {
    const face = model.usesFeatures && (await faceIn(model, source));
    const renderer = face && (await rendererOf(model, source.photo, face));
    if (!renderer) return null;
    return FaceView.with(renderer, framed, placed(source.region, face), mask);
  }

  static async with(renderer, { x, large, filter }, placement, mask) {
    const { model } = renderer;
    const locking = await lockOf(model, mask, placement.to_frame);
    const pictures = { small: inColour(model, x), large: inColour(model, large) };
    const is_lanczos = ["lanczos", "bicubic"].includes(filter);
    const known = { model, renderer, x, mask, pictures, is_lanczos, placement, locking };
    return Object.assign(new FaceView(), known);
  }

  async #surface(size, style) {
    const { model, renderer, pictures, placement, locking } = this;
    const inputs = { picture: pictures[size], ...placement, ...locking };
    const canvas = await this.#once(size, () => model.step(`${size}.canvas`, inputs));
    const maps = await this.#once(`${size} ${style}`, () => renderer.maps(size, canvas, style));
    return { canvas, maps };
  }

  #drawn(size, edit, isDraft = false) {
    return this.#once(`${size} ${isDraft} ${keyOf(edit)}`, async () => {
      const plan = await this.renderer.plan(edit, isDraft);
      return this.renderer.draw(size, { ...plan, ...(await this.#surface(size, edit.style)) });
    });
  }

  /** Resolves to each feature's lowest and highest amount. */
  async limits() {
    const { model, renderer, locking } = this;
    let { limits } = await renderer.reach();
    if (locking.is_locked)
      limits = await model.step("limitsUnder", { ...locking, limits, ...renderer.face });
    const count = limits.length / 2;
    return Array.from({ length: count }, (_, feature) => [
      limits[feature],
      limits[count + feature],
    ]);
  }

  async draft(edit) {
    if (isEmpty(edit)) return this.x;
    return this.#asInput(await this.#drawn("small", edit, true));
  }

  #asInput(picture) {
    return this.model.channels === 3 ? picture : this.model.step("grey", { picture });
  }

  /** Resolves to the 8-bit picture that the classifier gets of the edited photo. */
  async picture(edit) {
    const { model, x, pictures, is_lanczos } = this;
    if (isEmpty(edit)) return x;
    return this.#once(keyOf(edit), async () => {
      const change = { before: pictures.large, after: await this.sharp(edit) };
      const picture = confined(
        this,
        await model.step("reduced", { x, ...change, is_lanczos, face: this.renderer.face }),
      );
      this.#edits.push([picture, edit]);
      return picture;
    });
  }

  editOf(picture) {
    return same(picture, this.x)
      ? noEdit()
      : this.#edits.find(([known]) => same(known, picture))?.[1];
  }

  sharp(edit) {
    return this.#drawn("large", edit);
  }

  /** Resolves to the face as the face priors see faces. */
  aligned(picture) {
    return this.model.step("alignedFace", { picture, ...this.placement });
  }

  async #logOdds(goal, picture) {
    return sum(goal.odds(await this.model.margins(picture)));
  }

  /** Resolves to the `changes`, the `summary` and the `style` of an example. */
  async inWords(goal, startPicture, picture, holds) {
    const [start, end] = [this.editOf(startPicture), this.editOf(picture)];
    const whole = await this.#logOdds(goal, picture);
    const changes = [];
    for (const [index, feature] of C.features.NAMES.entries()) {
      const amount = end.amounts[index] - start.amounts[index];
      if (!amount) continue;
      const undone = await this.picture(moved(end, index, start.amounts[index]));
      changes.push({ feature, amount, log_odds: whole - (await this.#logOdds(goal, undone)) });
    }
    changes.sort((a, b) => b.log_odds - a.log_odds);
    const text = sentence(changes.map((change) => phrase(change, holds)));
    const summary = isEmpty(end) ? xdWords.phrase("photo_again", { summary: text }) : text;
    return { changes, summary, style: end.style };
  }

  async restsOnSurroundings(goal, edited) {
    const { model, x, renderer } = this;
    const { COMPARABLE, LEAST_SWING } = C.changes;
    const surface = await this.#surface("small", this.editOf(edited).style);
    const others = await model.step("inOtherSurroundings", {
      ...surface,
      parts: renderer.face.parts,
    });
    const own = await this.#logOdds(goal, x);
    const least = Math.max(LEAST_SWING, COMPARABLE * ((await this.#logOdds(goal, edited)) - own));
    for (const picture of rows(others, this.pictures.small.length)) {
      const replaced = await this.#asInput(picture);
      if (Math.abs((await this.#logOdds(goal, replaced)) - own) >= least) return true;
    }
    return false;
  }
}

function phrase({ feature, amount, log_odds }, holds) {
  const { NAMES, WORDS } = C.features;
  const change = WORDS[NAMES.indexOf(feature)][Number(amount > 0)];
  if (holds && log_odds <= 0) return xdWords.phrase("holding", { change });
  const isSlight = Math.abs(amount) < C.words.SLIGHT && feature !== "eyeglasses";
  return isSlight ? xdWords.phrase("slight", { change }) : change;
}

function sentence(phrases) {
  const text = [phrases.slice(0, -1).join(", "), phrases.at(-1)].filter(Boolean).join(" and ");
  return text && `${text[0].toUpperCase()}${text.slice(1)}.`;
}
