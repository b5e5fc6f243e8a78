// Keeps the session and the address in step. A link gives what it asks for, or says why not.
import { queryOf, readAddress, writeAddress } from "./address.js";
import { one } from "./dom.js";
/** @import { Session } from "./session.js" */

/**
 * A step's text is true of its own request alone, so that replaces the link's.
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
 * Returns the request that the address asks for, and a notice if that cannot be had.
 * @param {Session} session
 * @returns {{request: PageRequest, notice: string}}
 */
function linked(session) {
  const { catalogue, source, defaults } = session;
  const address = source.isEmbedded ? { asked: {}, path: "", had: [] } : readAddress(defaults);
  const { path, had } = address;
  const asked = withStep(session, address.asked);
  const model = session.modelNamed(asked.model) ?? catalogue.models[0];
  const examples = session.examplesOf(model);
  const upload = path && source.hasUpload(path) ? (session.uploads.get(path) ?? { path }) : null;
  const nearestLam = Math.round(10 * Math.min(1, Math.max(0, asked.lam ?? defaults.lam))) / 10;

  const request = { ...defaults, ...asked, upload, model: model.name, lam: nearestLam || 0 };
  request.compare &&= Boolean(model.beside);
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
 * A frame may be refused the clipboard, so the link can also be copied by hand.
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
 * Follows the address, and from then on writes the request into it.
 * @param {Session} session
 */
export function mountLinks(session) {
  let written = { changes: 0, lam: NaN, choice: 0 };

  function visit() {
    const { request, notice } = linked(session);
    written = { changes: 0, lam: request.lam, choice: request.choice };
    session.visit(request);
    if (notice) session.tell(notice);
  }

  function write() {
    const { request, defaults, changes } = session;
    const { lam, choice } = request;
    // A page that nobody has touched keeps its address.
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
