// Keeps the page's URL in step with its request, so that links, reloads and the Back button work.
// It also runs the button that copies a link. `address.js` does the encoding.
//
// The request is all that the visitor has chosen: a classifier (`model`), a picture, the target
// (the answers that an edit of the picture should get), and options such as λ (`lam`), the strength
// of the edit. The picture is an `upload`, or an `example` that comes with the classifier.
// `painted` is a region that the visitor marked to limit the edit. `lesson` names a step of the
// guided tour, and `guess` is true until the visitor has answered that step's quiz. A link may ask
// for what this page lacks, such as another model, or someone's upload or painted region, which
// links never hold. The page then shows what it can, with a notice that says why.
//
// `page.js` calls `mountLinks` last, since reading the URL starts the work. The `Session` holds the
// page's state, and its `source` is the server or the static site that gives the results. Its
// `catalogue` lists the classifiers and the tour's steps, and `session.tell` shows a notice. A page
// that is embedded in another site leaves the URL alone.

import { queryOf, readAddress, writeAddress } from "./address.js";
// `one` finds an element by its selector.
import { one } from "./dom.js";
/** @import { Session } from "./session.js" */

/**
 * Returns what a link asks for, with its step of the tour applied. Each step has a request of its
 * own, and its text is true only of that request. So the step's request replaces the link's, unless
 * the step lets the visitor choose a photo (`takes_a_photo`).
 * @param {Session} session
 * @param {Partial<PageRequest>} asked
 * @returns {Partial<PageRequest>}
 */
function withStep(session, asked) {
  const step = session.catalogue.steps.find(({ name }) => name === asked.lesson);
  if (!step) return { ...asked, lesson: "", guess: false };
  if (step.takes_a_photo && asked.model) return asked;
  const { model, example, target } = step.request;
  const isSame = `${[asked.model, asked.example, asked.target]}` === `${[model, example, target]}`;
  const lam = (isSame ? asked.lam : undefined) ?? step.request.lam;
  return { ...step.request, lam, lesson: step.name, guess: Boolean(step.guess && asked.guess) };
}

/**
 * Returns the request that the URL asks for. If this page cannot serve that request, it returns the
 * nearest one that it can serve, with a notice.
 * @param {Session} session
 * @returns {{request: PageRequest, notice: string}}
 */
function requestFromAddress(session) {
  const { catalogue, source, defaults } = session;
  const address = source.isEmbedded ? { asked: {}, path: "", had: [] } : readAddress(defaults);
  // `path` is where this tab's upload is kept. `had` says whether the link was made with an
  // "upload", a "painted" region, or both.
  const { path, had } = address;
  const asked = withStep(session, address.asked);
  const model = session.modelNamed(asked.model) ?? catalogue.models[0];
  const examples = session.examplesOf(model);
  let upload = null;
  if (path && source.hasUpload(path)) upload = session.uploads.get(path) ?? { path };
  const clampedLam = Math.min(1, Math.max(0, asked.lam ?? defaults.lam));
  const lam = Math.round(10 * clampedLam) / 10 || 0; // a tenth, or 0 if the link has no number

  const request = { ...defaults, ...asked, upload, model: model.name, lam };
  request.compare &&= Boolean(model.beside); // it needs a second classifier to set beside this one
  // If this page cannot run a classifier, it has only results that were computed in advance. Those
  // all use the default crop: the picture is cropped to its face or digit (`align`), and the
  // visitor has not picked one of several faces (`face` is 0).
  if (!source.canRun(model.name)) Object.assign(request, { align: true, face: 0 });

  let notice = "";
  if (asked.model && asked.model !== model.name) {
    notice = `The link asks for the model “${asked.model}”, which is not here.`;
  } else if (asked.example && !examples.includes(asked.example)) {
    notice = `The link asks for the example “${asked.example}”, which is not here.`;
  } else if (had.includes("upload") && !upload) {
    notice = "This link was made for an uploaded picture, and links never hold one.";
  }
  if (notice || !(upload || asked.example)) {
    const example = examples[0] ?? "";
    Object.assign(request, { example, upload: null, face: 0, lesson: "", painted: "" });
  }
  if (notice) {
    request.target = [];
    notice += " An example is shown in its place.";
  } else if (had.includes("painted") && !request.painted) {
    notice = "Links never hold a painted region, so here the whole picture may change.";
  }
  return { request, notice };
}

/**
 * Copies a link to the present request. An iframe may be refused the clipboard, and then the link
 * is shown for copying by hand.
 * @param {Session} session
 */
async function copyLink(session) {
  const { request, defaults, source } = session;
  const link = `${source.address()}?${queryOf(request, defaults)}`;
  const leftOut = [request.upload && "your picture", request.painted && "the painted region"];
  const parts = leftOut.filter(Boolean);
  const remark = parts.length ? ` It does not hold ${parts.join(" or ")}.` : "";
  try {
    await navigator.clipboard.writeText(link);
    session.tell(`The link is copied.${remark}`);
  } catch {
    session.tell(`Copy this link: ${link} ${remark}`);
  }
}

/**
 * Follows the URL, and from then on writes the request into it.
 * @param {Session} session
 */
export function mountLinks(session) {
  // What the URL last stood for. `changes` counts the visitor's changes, each of which gets an
  // entry in the history. Moving λ, or changing the `choice` among alternative edits, only replaces
  // the present entry.
  let written = { changes: 0, lam: NaN, choice: 0 };

  function visit() {
    const { request, notice } = requestFromAddress(session);
    written = { changes: 0, lam: request.lam, choice: request.choice };
    session.visit(request);
    if (notice) session.tell(notice);
  }

  function write() {
    const { request, defaults, changes } = session;
    const { lam, choice } = request;
    // A page that nobody has touched keeps its URL.
    if (!changes && lam === written.lam && choice === written.choice) return;
    writeAddress(request, defaults, changes !== written.changes);
    written = { changes, lam, choice };
  }

  one("#xd-copy").addEventListener("click", () => copyLink(session));
  if (!session.source.isEmbedded) {
    session.subscribe(write);
    addEventListener("popstate", visit);
  }
  visit();
}
