// Builds the pictures for the opening question of the page's guided tour (`tour.js`).
//
// The visitor sees a few example photos, with what two classifiers say of each, and guesses which
// classifier relies on a shortcut: a spurious cue, such as the background. The point is that the
// answers alone do not show it.
//
// The first classifier is the one that is selected on the page (`model`). The second is its
// `companion`, a classifier that is set up for comparison with it. Both appear under anonymous
// names.
//
// The `Session` holds the page's state. Its `source` is the server or static site that gives the
// results, and `source.look` classifies a picture. The request is the visitor's present settings,
// which `session.sent` returns in the form that `source.look` takes. The request's target is the
// answers that an edit of the picture should get, such as "smiling=yes". Each photo gets a card (a
// captioned figure), which shows only the labels that the target names.

import { ANONYMOUS } from "./comparison.js";
// `make("tag.class", attributes, ...children)` creates an element.
import { make } from "./dom.js";
// The page's wording. `parse` turns texts such as "smiling=yes" into {smiling: true}. `answers`
// gives texts such as "smiling: no".
import * as words from "./words.js";
/** @import { Session } from "./session.js" */

/**
 * Resolves to a card for each photo, with both classifiers' answers. `examples` are the names of
 * sample photos that come with the classifier.
 * @param {Session} session
 * @param {string[]} examples
 * @param {AbortSignal} signal
 */
export async function guessCards(session, examples, signal) {
  const { model, source } = session;
  const request = await session.sent(signal);
  const labels = Object.keys(words.parse(request.target, model.labels));

  /** @param {string} example */
  async function card(example) {
    const names = [model.name, model.companion ?? ""];
    const predictions = await Promise.all(
      names.map((name) => source.look({ ...request, model: name, example }, signal)),
    );
    const answers = predictions.map(({ probabilities }, side) => {
      const answer = make("b", {}, words.answers(labels, probabilities));
      return make("p", {}, make("span", {}, ANONYMOUS[side]), " ", answer);
    });
    const photo = make("img", { src: predictions[0].photo, alt: example });
    return make("figure", {}, photo, make("figcaption", {}, answers));
  }

  return Promise.all(examples.map(card));
}
