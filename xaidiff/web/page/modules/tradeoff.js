// The page's section on the trade-off between changing a picture little and convincing the
// classifier.
//
// A counterfactual is an edit of the picture that aims at the target: the answer that the visitor
// wants from the classifier. It is computed at each λ. λ (`lam`) runs from 0 (stay close to the
// picture) to 1 (convince the classifier). The section shows them all, as a strip of pictures and
// as a plot. A click on a picture or a point moves the page to that λ. Some of the algorithms that
// find an edit are slow (`isSlow`) and compute one λ at a time, so the section is hidden for them.
//
// `page.js` calls `mountTradeOff` once. The `Session` holds the page's state, and calls its
// subscribers whenever that changes. Its `run` collects the results as they arrive, and `shown` is
// the displayed one. A `Frame` is the result for one λ (which `lamOf` returns), with measurements
// in `record` and URLs in `pictures`. Validity is the probability of the target. Each picture has a
// stripe, whose colour says which answer the classifier gives (`labelled_as`): the original one,
// the target, or neither.

// `one` finds an element by its selector. `make("tag.class", attributes, ...children)` creates an
// element. `fill(element, values, build)` rebuilds an element's content, but only if `values` have
// changed.
import { fill, make, one } from "./dom.js";
import { plot } from "./plot.js";
import { lamOf } from "./run.js";
// The page's wording. `table` holds the titles and colours.
import * as words from "./words.js";
/** @import { Session } from "./session.js" */

/**
 * Returns what the strip shows for one λ: its picture and validity, or a placeholder.
 * @param {number} lam
 * @param {Frame | undefined} frame
 */
function buttonContent(lam, frame) {
  if (!frame) return [make("span.xd-blank"), `λ ${lam}`, make("small", {}, "…")];
  const { counterfactual } = frame.record;
  const { colour, title } = words.table.stripes[counterfactual.labelled_as];
  const src = frame.pictures.counterfactual.enlarged;
  const image = make("img", { src, alt: title, style: `--stripe: ${colour}` });
  return [image, `λ ${lam}`, make("small", {}, words.percent(counterfactual.validity))];
}

/**
 * Builds the strip, and keeps it and the plot up to date.
 * @param {Session} session
 */
export function mountTradeOff(session) {
  const section = one("#xd-sweep");
  // The values of λ, from the page's configuration.
  const { lams } = session.catalogue;
  // Every λ has its place from the start, so the strip does not jump while results arrive.
  const buttons = lams.map((lam) => make("button", { type: "button", "data-lam": lam }));
  one("#xd-film").append(...buttons);
  section.addEventListener("click", ({ target }) => {
    const lam = /** @type {Element} */ (target).closest("[data-lam]")?.getAttribute("data-lam");
    if (lam) session.slide(Number(lam));
  });

  session.subscribe(() => {
    const { shown, run } = session;
    const frames = shown?.frames ?? [];
    // Other edits that get the target too. Only the plot shows them.
    const alternatives = run?.alternatives ?? [];
    section.hidden = session.isSlow;
    lams.forEach((lam, index) => {
      const frame = frames.find((result) => lamOf(result) === lam);
      fill(buttons[index], [frame], () => buttonContent(lam, frame));
    });
    fill(one("#xd-plot"), [...frames, ...alternatives], () => shown && plot(frames, alternatives));
    for (const mark of section.querySelectorAll("[data-lam]")) {
      mark.setAttribute("aria-current", `${Number(mark.getAttribute("data-lam")) === shown?.lam}`);
    }
  });
}
