// The types of xaidiff's web page, and the globals that other scripts define. Those of the results
// are in `results.d.ts`.
//
// The page explains an image classifier by editing a picture until the classifier gives the target:
// the answers that the visitor wants. The visitor's choices form a `PageRequest`. A `Source`
// answers it with a stream of `RunMessage`s, which hold a `Frame`, one result, for each λ. λ
// (`lam`) runs from 0 (stay close to the picture) to 1 (convince the classifier). The `Catalogue`
// describes what is on offer. A feature is a named edit of a face, such as a smile, and a style is
// a number that picks among its looks.

/** A visitor's picture. The file stays in the page, so it outlives a connection and a server. */
interface Upload {
  file?: File;
  /** Where the source keeps it, and until when that can be relied on. */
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
  /** Which face of the photo to use, from 1 for the largest. 0 leaves the choice open. */
  face: number;
  /** Each is a class's name, or a text such as "smiling=yes". */
  target: string[];
  lam: number;
  seed: number;
  method: string;
  distance: string;
  /** Whether the labels outside the target should stay as they are. */
  hold: boolean;
  /** Whether to add the edits that need not stay close, or need not reach the target. */
  ablations: boolean;
  /** Whether to explain the model's companion too. */
  compare: boolean;
  /** A region that the visitor painted, as a data URL. */
  painted: string;
  /** Which edit is on show: 0 for the main one, and from 1 for its alternatives. */
  choice: number;
  /** Whether the painted region must stay. Otherwise it is the only part that may change. */
  locked: boolean;
  upload: Upload | null;
  /** The name of the guided tour's step, and whether that step's question is still open. */
  lesson: string;
  guess: boolean;
}

/** A request as a source gets it. `photo` is the upload's path, and `beside` the second model. */
interface SentRequest extends Omit<PageRequest, "upload"> {
  photo: string;
  beside: string | null;
}

/**
 * A classified picture. `photo` is the address of the whole, `image` that of the classifier's
 * input, whose width and height are `size`, and `faces` has a thumbnail of each face.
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

/** One message of a running explanation. `run.js` says what each part is. */
interface RunMessage {
  token?: string;
  status?: string;
  fraction?: number;
  forming?: Partial<Record<Kind, string>>;
  frame?: Frame;
  alternative?: Frame;
  comparison?: Frame;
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
  /** The label of the default target, if the model has it. */
  firstLabel: string;
  /** Whether the model is explained by features by default. */
  hasFeatures: boolean;
  /** The name, the title and the labels of a second classifier, to compare with this one. */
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
  spotlight: string[];
  guess: { title: string; text: string; examples: string[] } | null;
  takes_a_photo: boolean;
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
  slowMethods: string[];
  words: WordTable;
  lams: number[];
  /** The largest upload. */
  megabytes: number;
  defaults: Omit<PageRequest, "upload" | "lesson" | "guess">;
  /** What the worker is told, if there are models for the browser. */
  site: { models: Record<string, unknown> } | null;
  /** Whether the server has the tab "Your model". */
  workshop?: boolean;
}

/** The result on show, and what a download takes along with it. */
interface Shown {
  frame: Frame;
  /** The results for all values of λ so far, by rising λ. */
  frames: Frame[];
  /** The alternatives at this λ, unless one of them is on show. */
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

/** The models that run in this browser's Web Worker: see `local.js`. */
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
  /** Whether the page is inside another site's page, whose address it must leave alone. */
  isEmbedded: boolean;
  local: LocalModels | null;
  /** The kinds of file that `download` can make. */
  downloads: string[];
  address(): string;
  /** Whether new results can be computed for a model. If not, it has only stored ones. */
  canRun(model: string): boolean;
  hasExample(model: string, example: string): boolean;
  hasUpload(path: string): boolean;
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
  /** Resolves to a file or its address. A "preview" is two addresses: before and after. */
  download(
    request: SentRequest,
    shown: Shown,
    kind: string,
    signal: AbortSignal,
  ): Promise<Blob | string | string[]>;
}

/** The content of a static site's `results.js`: see `stored.js`. */
interface Stored {
  catalogue: Catalogue;
  looks: { model: string; example: string; answer: Seen }[];
  runs: (SentRequest & { messages: RunMessage[] })[];
  paperResults: { model: string; example: string; target: string[]; frame: Frame }[];
  /** The script that defines each encoder's global, if the site has them. */
  encoders: Record<string, string> | null;
}

/** The source text of each module, by file name: see `loader.js`. */
declare const xdSources: Record<string, string>;

interface Window {
  xdImport: (name: string) => Promise<unknown>;
  gradio_config?: { root: string };
  supports_zerogpu_headers?: boolean;
}
