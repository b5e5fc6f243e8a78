// Choosing the model and the picture: an example, a file, a drawn digit, or one face of several.
import { bytesOf, fill, inputsIn, make, one } from "./dom.js";
import { Painter } from "./painter.js";
/** @import { Session } from "./session.js" */

const NO_PICTURES =
  "This model shows stored results here, and takes no pictures. In the xaidiff app, it does.";

/** @param {Session} session @param {File} file */
export function takePhoto(session, file) {
  if (session.isLive) session.change({ upload: { file }, example: "" });
  else session.tell(NO_PICTURES);
}

/**
 * An upload stays when the model changes, and so does an example that the other model has too.
 * @param {Session} session
 * @param {ModelEntry} model
 */
function switchModel(session, model) {
  const { request } = session;
  const canRun = session.source.canRun(model.name);
  const upload = canRun && !request.upload?.isDrawn ? request.upload : null;
  const examples = upload ? [""] : session.examplesOf(model);
  const example = examples.includes(request.example) ? request.example : (examples[0] ?? "");
  const isSamePhoto = upload === request.upload && example === request.example;
  const keepsFace = canRun && isSamePhoto && model.framing === session.model.framing;
  session.change({
    model: model.name,
    example,
    upload,
    face: keepsFace ? request.face : 0,
    align: request.align || !canRun,
    compare: false,
  });
}

/** @param {Session} session */
function mountModels(session) {
  const { models } = session.catalogue;
  const list = one("#xd-model", { type: HTMLSelectElement });
  list.append(...models.map(({ name, title }) => make("option", { value: name }, title)));
  one("#xd-models").hidden = models.length < 2;
  list.addEventListener("change", () => switchModel(session, models[list.selectedIndex]));
  session.subscribe(() => (list.value = session.request.model));
}

/** @param {string} name @param {string | number} value @param {string} src @param {string} alt */
const thumbnail = (name, value, src, alt) =>
  make("label", {}, make("input", { type: "radio", name, value }), make("img", { src, alt }));

/** @param {Event} event */
const valueOf = ({ target }) => /** @type {HTMLInputElement} */ (target).value;

/** @param {Session} session */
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

/** @param {Session} session */
function mountFaces(session) {
  const group = one("#xd-face");
  /** @type {{photo: unknown, faces: string[]}} They stay while another of them is looked at. */
  let found = { photo: null, faces: [] };
  group.addEventListener("change", (event) => session.change({ face: Number(valueOf(event)) }));
  session.subscribe(() => {
    const { request, seen } = session;
    const photo = request.upload ?? request.example;
    if (seen || photo !== found.photo) found = { photo, faces: seen?.faces ?? [] };
    const { faces } = found;
    fill(group, faces, () =>
      faces.map((src, index) => thumbnail("face", index + 1, src, `Face ${index + 1}`)),
    );
    one("#xd-faces").hidden = faces.length < 2 || !session.isLive || session.isMirroring;
    for (const input of inputsIn(group))
      input.checked = Number(input.value) === (request.face || 1);
  });
}

/** A file can be chosen, dropped or pasted. @param {Session} session */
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

/** @param {Session} session */
function mountDigitPad(session) {
  // White on black, like the model's data, so that it needs no aligning to be read.
  const pen = { colour: "#fff", background: "#000", width: 0.09 };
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
