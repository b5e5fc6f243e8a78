// The types that the worker's scripts share. Those of its results are in `results.d.ts`.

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

/** Does `work` unless the key's result is known. See `memory.js`. */
type Memory = <T>(key: unknown, work: () => Promise<T>) => Promise<T>;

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

/** The result of `constants` in `web/graphs.py`: each Python module's constants. */
type Constants = Record<string, NumbersByName> & {
  editor_method: NumbersByName & { level_steps: number[] };
  geometry: NumbersByName & { detector_landmarks: number[]; detector_template: Point[] };
  features: NumbersByName & {
    NAMES: string[];
    WORDS: string[][];
    FIRST_TRIES: number[];
    UNEVEN: string[];
    REDRAWN: string[];
    STAGES: Record<string, string[]>;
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

/** The result of `export_model` in `web/graphs.py`, and the model's example photos. */
interface ModelDescription {
  name: string;
  graphs: Record<string, Graph>;
  labels: string[];
  multilabel: boolean;
  /** The name of the output that holds an ONNX model's scores. */
  output: string | null;
  framing: Framing;
  channels: number;
  seesColour: boolean;
  /** The size of the sharp pictures that the page shows. */
  large: Size;
  /** The labels that the editor has learned. */
  columns: number[];
  /** The size of the editor's noise. */
  grain: Size;
  usesFeatures: boolean;
  borrowsPriors: boolean;
  /** The typical log-odds of each label's yes, and then of each label's no. */
  typical: number[];
  steps: number;
  hasFine: boolean;
  isBrief: boolean;
  examples: Record<string, { path: string; faces?: Region[] }>;
}

interface Site {
  /** The size of the runtime's file. */
  runtime: number;
  constants: Constants;
  models: Record<string, ModelDescription>;
  words: WordTable;
  lams: number[];
}

interface MirrorRequest {
  model: string;
  target: string[];
  lam: number;
  seed: number;
  hold: boolean;
}

/** `Request` in `app/request.py`. An upload comes as a `file`, and `photo` is then its key. */
interface PageRequest extends MirrorRequest {
  example: string;
  photo: string;
  file?: File;
  align: boolean;
  face: number;
  compare: boolean;
  /** The model to compare with. */
  beside: string;
  painted: string;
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
  /** The same view, at the model's `large` size. */
  large: Tensor;
  /** What the super-resolution network makes of `x`, once that was needed. */
  guessed?: Tensor;
}

// Searching

/** `Problem` in `methods/problem.py`. */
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
interface LamPath {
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
  | "asEditorSees"
  | "reach"
  | "editorRequest"
  | "reshaping"
  | "lock"
  | `${string}.canvas`
  | `${string}.maps`;

type StepResult<Name> = Name extends StepWithFields ? Fields : Tensor;

/** One amount for each of `C.features.NAMES`, and the style to draw them in. */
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

/** Where a picture lies in the face's frame. */
interface Placement {
  to_frame: number[];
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
interface Wish extends MirrorRequest {
  goal: import("./goal.js").Goal;
  /** The classifier's latest answer about the camera's picture. */
  margins: Tensor;
  /** From 0 to 1, while the edit fades in or out. */
  opacity: number;
}
