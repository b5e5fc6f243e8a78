// The controls of xaidiff's web page that choose a classifier and a picture. The page explains the
// classifier by editing that picture until the prediction changes.
//
// A model is a classifier with the networks that edit its pictures, and a `ModelEntry` describes
// one. The picture is one of the examples (sample pictures) that come with the model, or an upload:
// a file, a photo from the camera, or a digit drawn on the page. If a photo has several faces, the
// visitor also picks one. Every control passes its choice to `session.change`, which starts the new
// explanation.
//
// `page.js` calls `mountPictures` once. The `Session` holds the page's state, and calls its
// subscribers whenever that changes. A model is live (`isLive`, `canRun`) if new results can be
// computed for it. Otherwise it has only stored results: explanations of its examples that were
// computed in advance. A model's `framing` says what it finds in a photo and crops to, such as
// "face" or "digit". That cropping is called aligning. `isMirroring` is true while the camera's
// video replaces the picture.
//
// The session's `request` has the visitor's present choices, and `models` lists the models.
// Its `source` is the server or static site that gives the results. `seen` is the classified
// picture, with a thumbnail of each face, and `session.tell` shows a notice.

// `one` finds an element by its selector. `make("tag.class", attributes, ...children)` creates an
// element. `fill(element, values, build)` rebuilds an element's content, but only if `values` have
// changed. `bytesOf` decodes a data URL.
import { bytesOf, fill, inputsIn, make, one } from "./dom.js";
import { Painter } from "./painter.js";
/** @import { Session } from "./session.js" */

const NO_PICTURES =
  "This model shows stored results here, and takes no pictures. In the xaidiff app, it does.";

/**
 * Makes a file the picture to explain, or says why this model takes none.
 * @param {Session} session
 * @param {File} file
 */
export function takePhoto(session, file) {
  if (session.isLive) session.change({ upload: { file }, example: "" });
  else session.tell(NO_PICTURES);
}

/**
 * Changes the model. An uploaded photo stays if the new model is live, and an example stays if the
 * new model has it too.
 * @param {Session} session
 * @param {ModelEntry} model
 */
export function switchModel(session, model) {
  const { request } = session;
  const canRun = session.source.canRun(model.name);
  const upload = canRun && !request.upload?.isDrawn ? request.upload : null;
  let example = "";
  if (!upload) {
    const examples = session.examplesOf(model);
    example = examples.includes(request.example) ? request.example : (examples[0] ?? "");
  }
  const isSamePhoto = upload === request.upload && example === request.example;
  const keepsFace = canRun && isSamePhoto && model.framing === session.model.framing;
  session.change({
    model: model.name,
    example,
    upload,
    face: keepsFace ? request.face : 0,
    // Stored results were all made with the face or digit aligned.
    align: request.align || !canRun,
    compare: false, // stop showing a second classifier beside this one
  });
}

/**
 * Fills and connects the list of models.
 * @param {Session} session
 */
function mountModels(session) {
  const { models } = session;
  const list = one("#xd-model", { type: HTMLSelectElement });
  list.addEventListener("change", () => switchModel(session, models[list.selectedIndex]));
  session.subscribe(() => {
    // The list grows when the visitor types labels.
    fill(list, [models.length], () =>
      models.map(({ name, title }) => make("option", { value: name }, title)),
    );
    one("#xd-models").hidden = models.length < 2;
    list.value = session.request.model;
  });
}

/**
 * Returns a radio button that shows a small picture.
 * @param {string} name
 * @param {string | number} value
 * @param {string} src
 * @param {string} alt
 */
const thumbnail = (name, value, src, alt) =>
  make("label", {}, make("input", { type: "radio", name, value }), make("img", { src, alt }));

/** @param {Event} event */
const valueOf = ({ target }) => /** @type {HTMLInputElement} */ (target).value;

/**
 * Shows the model's examples to choose from.
 * @param {Session} session
 */
function mountExamples(session) {
  const group = one("#xd-examples");
  group.addEventListener("change", (event) => {
    session.change({ example: valueOf(event), upload: null });
  });
  session.subscribe(() => {
    const { model, request, isMirroring } = session;
    fill(group, [model], () =>
      model.examples
        .filter(([name]) => session.source.hasExample(model.name, name))
        .map(([name, src]) => thumbnail("example", name, src, name)),
    );
    group.hidden = !group.children.length;
    for (const input of inputsIn(group)) {
      input.checked = input.value === request.example && !isMirroring;
    }
  });
}

/**
 * Shows the photo's faces to choose from, if it has more than one.
 * @param {Session} session
 */
function mountFaces(session) {
  const group = one("#xd-face");
  /** @type {{photo: unknown, faces: string[]}} Kept while another face is loading. */
  let detected = { photo: null, faces: [] };
  group.addEventListener("change", (event) => session.change({ face: Number(valueOf(event)) }));
  session.subscribe(() => {
    const { request, seen } = session;
    const photo = request.upload ?? request.example;
    if (seen || photo !== detected.photo) detected = { photo, faces: seen?.faces ?? [] };
    const { faces } = detected;
    fill(group, faces, () =>
      faces.map((src, index) => thumbnail("face", index + 1, src, `Face ${index + 1}`)),
    );
    one("#xd-faces").hidden = faces.length < 2 || !session.isLive || session.isMirroring;
    const chosen = request.face || 1; // faces count from 1, and 0 means that none was picked
    for (const input of inputsIn(group)) input.checked = Number(input.value) === chosen;
  });
}

/**
 * Accepts a file that is chosen, dropped or pasted.
 * @param {Session} session
 */
function mountFiles(session) {
  const chooser = one("#xd-photo input", { type: HTMLInputElement });

  /** @param {FileList | null | undefined} files @param {Event} event */
  function take(files, event) {
    if (!files?.length) return;
    event.preventDefault();
    takePhoto(session, files[0]);
  }

  chooser.addEventListener("change", (event) => {
    take(chooser.files, event);
    chooser.value = ""; // or the same file could not be chosen again
  });
  document.addEventListener("paste", (event) => take(event.clipboardData?.files, event));
  document.addEventListener("dragover", (event) => event.preventDefault());
  document.addEventListener("drop", (event) => take(event.dataTransfer?.files, event));
}

/**
 * Connects the canvas for drawing a digit. Clearing it goes back to an example.
 * @param {Session} session
 */
function mountDigitPad(session) {
  // White on black, like the training data, so the classifier reads the digit even unaligned.
  const pen = { colour: "#fff", background: "#000", width: 0.09 };
  // `strokes` is the canvas as a data URL after each stroke, or "" once the canvas is cleared.
  const pad = new Painter(one("#xd-drawing"), pen, (strokes) => {
    if (!strokes) {
      const example = session.request.example || (session.examplesOf(session.model)[0] ?? "");
      session.change({ upload: null, example });
      return;
    }
    const file = new File([bytesOf(strokes)], "drawing.png");
    session.change({ upload: { file, isDrawn: true }, example: "" });
  });
  let wasDrawn = false;
  session.subscribe(() => {
    const isDrawn = Boolean(session.request.upload?.isDrawn);
    if (wasDrawn && !isDrawn) pad.reset();
    wasDrawn = isDrawn;
    one("#xd-drawing").hidden = session.model.framing !== "digit" || !session.isLive;
  });
}

/** @param {Session} session */
export function mountPictures(session) {
  mountModels(session);
  mountExamples(session);
  mountFaces(session);
  mountFiles(session);
  mountDigitPad(session);
}
