// The four cards, and after them the two ablations.
import { Card } from "./card.js";
import { one } from "./dom.js";
/** @import { Session } from "./session.js" */

/** @type {Kind[]} */
export const MAIN_KINDS = ["original", "counterfactual", "affirmative", "adversarial"];
/** @type {Kind[]} */
const ABLATIONS = ["without_closeness", "without_validity"];

/** @param {Session} session */
export function mountCards(session) {
  const main = MAIN_KINDS.map((kind) => new Card(kind));
  const ablations = ABLATIONS.map((kind) => new Card(kind));
  const cards = [...main, ...ablations];
  one("#xd-cards").append(...main.map(({ element }) => element));
  /** @type {{seen: Seen | null, sizes: import("./picture.js").Sizes | undefined}} */
  let original = { seen: null, sizes: undefined };

  session.subscribe(() => {
    const { seen, shown, run, request } = session;
    // The sharp original comes with the first result, and stays while the picture does.
    if (shown) original = { seen, sizes: shown.frame.pictures.original };
    else if (seen !== original.seen) {
      original = { seen, sizes: seen ? { image: seen.image, enlarged: seen.image } : undefined };
    }
    const hasAblations = shown ? "without_validity" in shown.frame.record : session.source.isApp;
    for (const { element } of ablations) {
      if (!request.ablations || !hasAblations) element.remove();
      else if (!element.isConnected) one("#xd-cards").append(element);
    }
    for (const card of cards) {
      if (shown && card.kind in shown.frame.record) card.show(shown.frame);
      else card.wait(original.sizes, run?.forming[card.kind]);
    }
  });
}
