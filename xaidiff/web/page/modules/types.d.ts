// The types of xaidiff's web page, and the globals that other scripts define. Those of the results
// are in `results.d.ts`.
//
// The page explains an image classifier by editing a picture until the classifier gives the target:
// the answers that the visitor wants. The visitor's choices form a `PageRequest`. A `Source`
// answers it with a stream of `RunMessage`s, which hold a `Frame`, one result, for each λ. λ
// (`lam`) runs from 0 (stay close to the picture) to 1 (convince the classifier). The `Catalogue`
// describes what is on offer. A feature is a named edit of a face, such as a smile. A style is the
// number of the variant in which things such as eyeglasses or a beard are drawn.
//
// The page runs either in the app, which has a Python server, or as a static site. A static site
// has stored results, and may run the models in a Web Worker, called the worker. A model is a
// classifier with the networks that edit its pictures. Its companion is a second classifier to
// compare it with.

/** A visitor's picture. The file stays in the page, so it outlives a connection and a server. */
interface Upload {
  file?: File;
  /** Where the source keeps the file, and the time after which it must be uploaded again. */
  path?: string;
  freshUntil?: number;
  /** Whether it is a digit that was drawn on the page. */
  isDrawn?: boolean;
}

/** What the visitor asks for: `Request` in `app/request.py`, and three fields of the page's own. */
interface PageRequest {
  model: string;
  /** The name of a picture that comes with the model. It is empty for an upload. */
  example: string;
  /** Whether the model may find and align a face or a digit. */
  align: boolean;
  /** Which face of the photo to use, from 1 for the largest. With 0, xaidiff picks the face. */
  face: number;
  /** Each is a class's name, or a text such as "smiling=yes". */
  target: string[];
  lam: number;
  seed: number;
  /** The algorithm that searches for the edit. */
  method: string;
  /** How the distance from the original is measured: "l1" or "l2". */
  distance: string;
  /** Whether the labels outside the target should stay as they are. */
  hold: boolean;
  /** Whether to add the edits that need not stay close, or need not reach the target. */
  ablations: boolean;
  /** Whether to explain the model's companion too. */
  compare: boolean;
  /** A region that the visitor painted, as a data URL. */
  painted: string;
  /** Which edit to display: 0 is the main one, and n is the nth other edit that gets the target. */
  choice: number;
  /** Whether the painted region must stay. Otherwise it is the only part that may change. */
  locked: boolean;
  upload: Upload | null;
  /** The name of the guided tour's present step, or "" outside the tour. */
  lesson: string;
  /** Whether the visitor has yet to answer that step's quiz. */
  guess: boolean;
}

/**
 * A request as a source gets it. `photo` is the upload's path, and `beside` is the companion's
 * name.
 */
interface SentRequest extends Omit<PageRequest, "upload"> {
  photo: string;
  beside: string | null;
  /** For a slow classifier: the part to compute, and the token of the results that it joins. */
  part?: Part["name"];
  token?: string;
}

/** A part of a slow classifier's explanation, which is computed on demand: see `on_demand.js`. */
interface Part {
  name: "result" | "evidence" | "maps" | "alternatives" | "sweep";
  lam?: number;
  choice?: number;
}

/**
 * A classified picture. `photo` is the URL of the whole picture. `image` is the URL of the
 * classifier's input, whose width and height are `size`. `faces` has a thumbnail of each face.
 * `isPhoto` says that the input was cut from a photo, into which an edit can be pasted back.
 */
interface Seen {
  photo: string;
  image: string;
  probabilities: Probabilities;
  faces: string[];
  size: number[];
  isPhoto: boolean;
  notes: string[];
}

/** One message of a running explanation. It may hold any of these fields. */
interface RunMessage {
  /** The name under which the server keeps the results, for downloads. */
  token?: string;
  /** The progress in words. `fraction` is the progress from 0 to 1. */
  status?: string;
  fraction?: number;
  /** The URLs of previews of the images that are still being computed. */
  forming?: Partial<Record<Kind, string>>;
  /** Whether the classifier is slow, so that the page must ask for each further `Part`. */
  isOnDemand?: boolean;
  /** How many images such a classifier has been given so far. */
  images?: number;
  /** A frame with only the original and the counterfactual, ahead of such a classifier's result. */
  early?: Frame;
  frame?: Frame;
  /** A different edit that gets the same target. */
  alternative?: Frame;
  /** The companion's result. */
  comparison?: Frame;
  /** The URLs of saliency maps, such as Grad-CAM. */
  maps?: Record<string, string>;
  error?: string;
  done?: boolean;
}

/** A classifier that the visitor can choose. */
interface ModelEntry {
  name: string;
  title: string;
  /** How a photo becomes the classifier's input, such as "face" or "digit". */
  framing: string;
  /** Each example's name and thumbnail. */
  examples: [string, string][];
  channels: number;
  labels: string[];
  /** The labels that can be explained in a browser. */
  learned: string[];
  /** Whether the labels are independent yes/no questions, and not competing classes. */
  several: boolean;
  /** The label that the page first offers to change. It is ignored if it is not in `labels`. */
  firstLabel: string;
  /** Whether the model is explained by features by default. */
  hasFeatures: boolean;
  /** The companion's name. `beside` is the companion's title, and `shared` lists its labels. */
  companion: string | null;
  beside: string | null;
  shared: string[] | null;
}

/** A step of the guided tour: `Step` in `app/tour.py`. */
interface Step {
  name: string;
  title: string;
  text: string;
  request: Partial<PageRequest> & Pick<PageRequest, "model" | "example" | "target">;
  /** The parts of the page to highlight. */
  spotlight: string[];
  /** A quiz that comes first: which of two classifiers relies on a spurious cue? */
  guess: { title: string; text: string; examples: string[] } | null;
  /** Whether the visitor may choose a picture without leaving the step. */
  takes_a_photo: boolean;
  /** Whether the step lies outside the tour's sequence, and has a button of its own. */
  is_aside: boolean;
}

/** All that Python tells the page when it starts. */
interface Catalogue {
  models: ModelEntry[];
  steps: Step[];
  /** For each feature, the words for its two directions, and the range of its amount. */
  features: Record<string, { less: string; more: string; lowest: number; highest: number }>;
  /** How many styles there are. */
  styles: number;
  /** The algorithms that start only when the visitor presses a button. */
  slowMethods: string[];
  words: WordTable;
  lams: number[];
  /** The largest upload. */
  megabytes: number;
  defaults: Omit<PageRequest, "upload" | "lesson" | "guess">;
  /** The description of the models' files for the worker, or null if none runs in a browser. */
  site: { models: Record<string, unknown> } | null;
  /** Whether the server has the tab "Your model", where users load their own classifier. */
  workshop?: boolean;
  /** It is there only if the server offers "Type your own labels". */
  typedLabels?: TypedLabelsOffer;
}

/** What a server that offers typed labels tells the page when it starts. */
interface TypedLabelsOffer {
  /** A model's name begins with this if the rest of it is typed labels. */
  prefix: string;
  maxLabels: number;
  /** What all models of typed labels have in common. */
  model: Omit<ModelEntry, "name" | "title" | "labels">;
}

/** The server's two calls for typed labels: see `app/typed_labels.py`. */
interface TypedLabelsServer {
  /** Resolves to the size of the download that is needed, which is 0 if there is none. */
  status(signal: AbortSignal): Promise<{ megabytes: number }>;
  /** Starts the download and the loading if need be, and resolves to their progress. */
  prepare(
    name: string,
    signal: AbortSignal,
  ): Promise<{ ready: boolean; downloaded: number | null }>;
}

/** The result on show, and what a download takes along with it. */
interface Shown {
  frame: Frame;
  /** The results for all values of λ so far, by rising λ. */
  frames: Frame[];
  /** The other edits at this λ that get the target. It is empty if one of them is on show. */
  others: Frame[];
  lam: number;
  choice: number;
  /** The name under which the server keeps these results. */
  token: string;
}

/** The answer of `Source.draw`. */
interface Drawing {
  /** For each edit, the log-odds of each label. */
  logOdds: number[][];
  /** The picture of the last edit. */
  picture: ImageData | ImageBitmap;
}

/** Each feature's lowest and highest amount on one face. */
type Limits = Record<string, [number, number]>;

/** The models that run in the worker. `action` names the worker's function: see `local.js`. */
interface LocalModels {
  call(
    action: string,
    value: unknown,
    signal?: AbortSignal,
    onMessage?: (message: RunMessage) => void,
  ): Promise<any>;
  onLoading: (progress: { done: number; total: number }) => void;
}

/** Where the answers come from: the app (`server.js`), or a static site (`stored.js`). */
interface Source {
  isApp: boolean;
  /** Whether the page is inside another site's page, whose URL it must leave alone. */
  isEmbedded: boolean;
  local: LocalModels | null;
  /** The kinds of file that `download` can make. */
  downloads: string[];
  address(): string;
  /** Whether new results can be computed for a model. If not, it has only stored ones. */
  canRun(model: string): boolean;
  hasExample(model: string, example: string): boolean;
  hasUpload(path: string): boolean;
  /** The targets for which the request's picture has a stored result. */
  storedTargets(request: PageRequest): string[];
  /** Stores a file, and resolves to its path. */
  upload(file: File, signal: AbortSignal): Promise<string>;
  /** Classifies the request's picture. */
  look(request: SentRequest, signal: AbortSignal): Promise<Seen>;
  explain(
    request: SentRequest,
    signal: AbortSignal,
    onMessage: (message: RunMessage) => void,
  ): Promise<void>;
  /** Resolves to a stored result of the slow sampler in the paper that xaidiff builds on. */
  paperResult(request: SentRequest, signal: AbortSignal): Promise<Frame | null>;
  limits(request: SentRequest, signal: AbortSignal): Promise<Limits>;
  /** Draws and classifies edits of a face. `isQuick` trades a little precision for speed. */
  draw(
    request: SentRequest,
    drawn: { edits: Amounts[]; style: number; isQuick: boolean },
    signal: AbortSignal,
  ): Promise<Drawing>;
  /** Resolves to a file or its URL. A "preview" is two URLs: before and after. */
  download(
    request: SentRequest,
    shown: Shown,
    kind: string,
    signal: AbortSignal,
  ): Promise<Blob | string | string[]>;
  /** Only the app can make a classifier from typed labels. */
  typedLabels?: TypedLabelsServer;
}

/** The content of a static site's `results.js`: see `stored.js`. */
interface Stored {
  catalogue: Catalogue;
  /** The classifier's answers for each example picture. */
  looks: { model: string; example: string; answer: Seen }[];
  /** The recorded messages of whole explanations. */
  runs: (SentRequest & { messages: RunMessage[] })[];
  paperResults: { model: string; example: string; target: string[]; frame: Frame }[];
  /** The URLs of the libraries that write ZIP, PNG and GIF files, by the name of their global. */
  encoders: Record<string, string> | null;
}

/** The source text of each module, by file name: see `loader.js`. */
declare const xdSources: Record<string, string>;

interface Window {
  xdImport: (name: string) => Promise<unknown>;
  gradio_config?: { root: string };
  /** Whether the app runs on ZeroGPU, the shared GPUs of Hugging Face Spaces. */
  supports_zerogpu_headers?: boolean;
}
