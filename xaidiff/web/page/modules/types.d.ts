// The page's own types, and the globals that other scripts define.

/** A visitor's picture. The file stays in the page, so it outlives a connection and a server. */
interface Upload {
  file?: File;
  /** Where the source keeps it, and until when that can be relied on. */
  path?: string;
  freshUntil?: number;
  isDrawn?: boolean;
}

/** What the visitor asks for: `Request` in `app/request.py`, and three fields of the page's own. */
interface PageRequest {
  model: string;
  example: string;
  align: boolean;
  face: number;
  target: string[];
  lam: number;
  seed: number;
  method: string;
  distance: string;
  hold: boolean;
  ablations: boolean;
  compare: boolean;
  painted: string;
  choice: number;
  locked: boolean;
  upload: Upload | null;
  /** The name of the tour's step, and whether that step's question is still open. */
  lesson: string;
  guess: boolean;
}

/** A request as a source gets it. `photo` is the upload's path, and `beside` the second model. */
interface SentRequest extends Omit<PageRequest, "upload"> {
  photo: string;
  beside: string | null;
}

/** What the classifier makes of a picture: `Actions.look`. */
interface Seen {
  photo: string;
  image: string;
  probabilities: Probabilities;
  faces: string[];
  size: number[];
  isPhoto: boolean;
  notes: string[];
}

/** One message of a run: `Board.apply`. */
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

interface ModelEntry {
  name: string;
  title: string;
  framing: string;
  /** Each example's name and thumbnail. */
  examples: [string, string][];
  channels: number;
  labels: string[];
  /** The labels that can be explained in a browser. */
  learned: string[];
  /** Whether each label is a decision of its own. */
  several: boolean;
  /** The label of the default target, if the model has it. */
  firstLabel: string;
  hasFeatures: boolean;
  /** The name, the title and the labels of the classifier that can be set beside this one. */
  companion: string | null;
  beside: string | null;
  shared: string[] | null;
}

/** `Step` in `app/tour.py`. */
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

interface Catalogue {
  models: ModelEntry[];
  steps: Step[];
  features: Record<string, { less: string; more: string; lowest: number; highest: number }>;
  styles: number;
  slowMethods: string[];
  words: WordTable;
  lams: number[];
  megabytes: number;
  defaults: Omit<PageRequest, "upload" | "lesson" | "guess">;
  /** What the worker is told, if there are models for the browser. */
  site: { models: Record<string, unknown> } | null;
  workshop?: boolean;
}

/** The result on show, and what a download takes along with it. */
interface Shown {
  frame: Frame;
  /** The whole sweep, by rising λ. */
  frames: Frame[];
  /** The alternatives at this λ, unless one of them is on show. */
  others: Frame[];
  lam: number;
  choice: number;
  token: string;
}

interface Drawing {
  /** For each edit, the log-odds of each label. */
  logOdds: number[][];
  /** That of the last edit. */
  picture: ImageData | ImageBitmap;
}

type Limits = Record<string, [number, number]>;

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
  canRun(model: string): boolean;
  hasExample(model: string, example: string): boolean;
  hasUpload(path: string): boolean;
  storedTargets(request: PageRequest): string[];
  upload(file: File, signal: AbortSignal): Promise<string>;
  look(request: SentRequest, signal: AbortSignal): Promise<Seen>;
  explain(
    request: SentRequest,
    signal: AbortSignal,
    onMessage: (message: RunMessage) => void,
  ): Promise<void>;
  paperResult(request: SentRequest, signal: AbortSignal): Promise<Frame | null>;
  limits(request: SentRequest, signal: AbortSignal): Promise<Limits>;
  /** `isQuick` trades a little precision for speed: see `FaceView.render`. */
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

/** The content of a static site's `results.js`. */
interface Stored {
  catalogue: Catalogue;
  looks: { model: string; example: string; answer: Seen }[];
  runs: (SentRequest & { messages: RunMessage[] })[];
  paperResults: { model: string; example: string; target: string[]; frame: Frame }[];
  /** The script that defines each encoder's global, if the site has them. */
  encoders: Record<string, string> | null;
}

declare const xdSources: Record<string, string>;

interface Window {
  xdImport: (name: string) => Promise<unknown>;
  gradio_config?: { root: string };
  supports_zerogpu_headers?: boolean;
}
