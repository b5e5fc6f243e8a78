// The types that the worker's scripts share. Those of its results are in
// `page/modules/results.d.ts`, and `worker.js` says what the worker does.
//
// Some terms: a "graph" is an ONNX file of `xaidiff/web/graphs.py`, and a "site" is the static web
// page that holds them. The "editor" is a network that edits a picture toward a label, and the
// "prior" is a diffusion model that scores realism. A face is edited by "features", named changes
// such as a smile. The "mirror" is the live camera view. λ (`lam`) is an edit's strength, from 0 to
// 1.

// Numbers and geometry

/** A picture is a tensor of (channels, height, width), with values from -1 to 1. */
type Tensor = Float32Array<ArrayBuffer>;

type Numbers = number[] | Tensor;

/** [height, width], as in PyTorch. */
type Size = number[];

/** [x, y]. Points multiply like the complex numbers x + iy. */
type Point = number[];

/** [left, top, right, bottom] */
type Box = number[];

/** A parallelogram in a photo: its top left corner, and the two sides that start there. */
interface Region {
  corner: Point;
  right: Point;
  down: Point;
}

/** Does `work` unless the key's result is known. See `memoiser.js`. */
type Memoiser = <T>(key: unknown, work: () => Promise<T>) => Promise<T>;

// Graphs

/** A graph's path in the site, and the size of that file. */
type Graph = [string, number];

interface Shaped {
  data: Tensor;
  dims: number[];
}

type GraphInput = Numbers | Shaped;

/** A list in the graph's order, or an object with a field for each input's name. */
type GraphInputs = GraphInput[] | object;

type Outputs = Record<string, Shaped>;

/** ONNX Runtime's module. It is fetched when a site is written, so its types are not at hand. */
type Ort = any;

interface OrtSession {
  inputMetadata: { name: string; shape: number[] }[];
  release(): Promise<void>;
}

interface Session {
  run(inputs: GraphInputs): Promise<Outputs>;
  session?: OrtSession;
}

type HelperMessage =
  | { binary: Uint8Array }
  | { path: string; bytes: Uint8Array }
  | { path: string; inputs: GraphInputs };

/** In bytes. */
interface Progress {
  done: number;
  total: number;
}

// The site, and the page's requests

type NumbersByName = Record<string, number>;

/** The result of `worker_config` in `xaidiff/web/config.py`, which explains these fields. */
type Config = Record<string, NumbersByName> & {
  editor_method: NumbersByName & { level_steps: number[] };
  geometry: NumbersByName & { detector_landmarks: number[]; detector_template: Point[] };
  features: NumbersByName & {
    names: string[];
    phrases: string[][];
    first_tries: number[];
    uneven: string[];
    redrawn: string[];
    stages: Record<string, string[]>;
    held_weights: number[];
  };
};

/** How a classifier's picture is cut from a photo: `Framing` in Python. */
interface Framing {
  size: Size;
  kind?: string;
  crop?: boolean;
  resize?: number | Size | null;
  floor?: boolean;
  interpolation?: string;
  as_stored?: boolean;
}

/** The result of `export_model` in `xaidiff/web/graphs.py`, and the model's example photos. */
interface ModelDescription {
  name: string;
  graphs: Record<string, Graph>;
  labels: string[];
  /** Whether the labels are independent yes-or-no answers, and not competing classes. */
  multilabel: boolean;
  /** The name of the output that holds an ONNX model's scores. */
  output: string | null;
  framing: Framing;
  /** Of the pictures that the graphs take: 1 or 3. */
  channels: number;
  /** Whether the classifier itself takes three channels. */
  seesColour: boolean;
  /** The size of the sharp pictures that the page shows. */
  largeSize: Size;
  /** The indices of the labels that the editor has learned. */
  editorLabels: number[];
  /** The size at which the editor works. It is null, and unused, if there is no editor. */
  editorSize: Size;
  /** Whether a photo with a face is edited by its features. */
  usesFeatures: boolean;
  /** Whether it has no prior, and the built-in face model's stands in. */
  borrowsPriors: boolean;
  /** What real pictures typically get: for each label's yes, and then for each label's no. */
  typicalLogOdds: number[];
  /** Only for the settings in result.json. No diffusion runs in a browser. */
  diffusionSteps: number;
  /** Whether there is a small denoiser for low noise, beside the prior. */
  hasFinePrior: boolean;
  /** Whether the prior was trained on too few pictures to be trusted. */
  isPriorUndertrained: boolean;
  examples: Record<string, { path: string; faces?: Region[] }>;
}

/** The value of the page's first message. */
interface Site {
  /** The bytes of ONNX Runtime's WebAssembly file. */
  runtime: number;
  config: Config;
  models: Record<string, ModelDescription>;
  /** The texts of `xaidiff/utils/words.json`. */
  words: WordTable;
  /** The positions of the page's slider. */
  lams: number[];
}

interface MirrorRequest {
  model: string;
  /** The wanted labels, such as ["smiling=yes"]. */
  target: string[];
  lam: number;
  seed: number;
  /** Whether the labels outside the target should stay as they are. */
  hold: boolean;
}

/** `Request` in `xaidiff/app/request.py`. An upload is a `file`, and `photo` is its key. */
interface PageRequest extends MirrorRequest {
  example: string;
  photo: string;
  file?: File;
  /** Whether a face or a digit is looked for, if the model expects one. */
  align: boolean;
  /** Which face, from 1 for the largest. 0 leaves it open. */
  face: number;
  compare: boolean;
  /** The model to compare with. */
  beside: string;
  /** The data URL of a region that the visitor has painted, if any. */
  painted: string;
  /** Whether that region must stay, rather than be the only one that may change. */
  locked: boolean;
}

type Action = (value: any, signal: AbortSignal, send: (message: object) => void) => unknown;

// Pictures

/** A photo keeps its faces once they were looked for. */
type Photo = ImageData & { faces?: Region[] };

/** A photo as a classifier sees it. */
interface Framed {
  photo: Photo;
  kind?: string;
  /** The filter of the classifier's resizing. */
  filter?: string;
  /** Where the classifier's picture lies in the photo, if an edit can be laid back there. */
  region?: Region;
  faces: Region[];
  notes: string[];
  /** The classifier's picture. */
  image: ImageData;
  x: Tensor;
  /** The same view, at the model's `largeSize`. */
  large: Tensor;
  /** What the super-resolution network makes of `x`, once that was needed. */
  guessedDetail?: Tensor;
}

// Searching

/** `Problem` in `xaidiff/methods/problem.py`. */
interface Problem {
  x: Tensor;
  goal: import("./goal.js").Goal;
  /** The answers to keep: +1 or -1 for each label, or 0 for one that is free. */
  held: number[];
  /** 1 for each pixel that may change. */
  mask?: Tensor | null;
  seed: number;
  style: number;
  face?: import("./face_view.js").FaceView | null;
  /** A feature that may not be used. */
  banned?: string;
}

type FaceProblem = Problem & { face: import("./face_view.js").FaceView };

/** What a method finds: a picture for each λ. */
interface Solution {
  foundBy: string | null;
  at(lam: number): Promise<Tensor>;
}

/** It is shown the pictures on a search's way. */
type OnStep = (image: Tensor) => unknown;

// Faces

/** The named tensors that a step of the face model gives, such as `Face` or `Canvas` in Python. */
type Fields = Record<string, Tensor>;

type StepWithFields =
  | "readFace"
  | "surroundings"
  | "editorViews"
  | "limitsAndPrices"
  | "editorRequest"
  | "reshaping"
  | "lock"
  | `${string}.canvas`
  | `${string}.maps`;

type StepResult<Name> = Name extends StepWithFields ? Fields : Tensor;

/** One amount for each of `config.features.names`, and the style to draw them in. */
interface Edit {
  amounts: number[];
  style: number;
}

/** The edits at λ = 0, at the default λ, and at λ = 1. */
interface FoundEdits {
  start: Edit;
  found: Edit;
  boldest: Edit;
}

/** Where a picture lies in the face's frame, in which the aligned face runs from -1 to 1. */
interface Placement {
  /** The affine map from the picture, whose sides run from -1 to 1, as a 3 x 2 matrix. */
  to_frame: number[];
  /** The size of the photo's own pixels in that frame. */
  photo_pixel: number;
}

/** Where a picture may change. */
interface Locking {
  lock: Fields;
  is_locked: boolean;
}

/** The inputs of the steps that draw an edit, on whichever picture. */
interface Plan {
  amounts: Numbers;
  style: number;
  stages: Set<string>;
  face: Fields;
  around: Fields;
  retouch?: Tensor;
  tint?: Tensor;
  strands?: Tensor;
  fringe?: Tensor;
  warp?: Tensor;
  profile?: Tensor;
  opacities?: Tensor;
}

/** A plan, with the picture to draw it on. */
interface Scene extends Plan {
  canvas: Fields;
  maps: Fields;
}

/** Each step that draws is exported for the classifier's picture, and for the large one. */
type CanvasSize = "small" | "large";

// The mirror

/** One frame of the camera. */
interface CameraFrame {
  photo: ImageData;
  /** What the classifier sees of it. */
  region: Region;
  face: Region | null;
  /** Whether `face` is only where the face last was. */
  isGuessed: boolean;
  /** The face's renderer, or null if the mesh finds no face. */
  renderer?: Promise<import("./face_renderer.js").FaceRenderer | null>;
}

/** What the mirror is to show on a frame. */
interface FrameRequest extends MirrorRequest {
  goal: import("./goal.js").Goal;
  /** The classifier's latest answer about the camera's picture. */
  logOdds: Tensor;
  /** From 0 to 1, while the edit fades in or out. */
  opacity: number;
}
