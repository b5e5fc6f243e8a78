// The types that are shared by the scripts of the "worker": the Web Worker that explains an image
// classifier in the visitor's browser, by editing a photo until the classifier gives the wanted
// labels (the "target" or "goal"). The types of its results are in `page/modules/results.d.ts`.
//
// Some terms: a "model" is a classifier with the networks that explain it. A "graph" is an ONNX
// file from `xaidiff/web/graphs.py`, and a "site" is the static web page that holds the graphs. The
// "editor" is a network that edits a picture toward a label, and the "prior" is a diffusion model
// that scores realism. A face is edited by "features", named changes such as a smile. Each is
// applied by a signed "amount", and a "style" is the number of a variant of what is drawn, such as
// the shape of eyeglasses. The "mirror" is the live camera view. λ (`lam`) is an edit's strength,
// from 0 to 1.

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

/** A tensor with its shape. */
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

/** A graph that is ready to run. */
interface Session {
  run(inputs: GraphInputs): Promise<Outputs>;
  session?: OrtSession;
}

/**
 * A message to the second worker (`helper.js`): ONNX Runtime's WebAssembly, a graph's file, or
 * inputs to run a graph on.
 */
type HelperMessage =
  | { binary: Uint8Array }
  | { path: string; bytes: Uint8Array }
  | { path: string; inputs: GraphInputs };

/** The progress of the downloads, in bytes. */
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
  /** "resize", or "face" or "digit" for a crop around one. The next four are for "resize". */
  kind?: string;
  /** Whether the centre is cropped. Otherwise the whole photo is squashed to `size`. */
  crop?: boolean;
  /** The photo's size before the crop: its shorter side, or both sides. */
  resize?: number | Size | null;
  /** Whether half of an odd margin around the crop is rounded down, and not to the nearest. */
  floor?: boolean;
  interpolation?: string;
  /** Whether the file's transparency and colour profile are ignored. */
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
  /** The number of channels in the pictures that the graphs take: 1 or 3. */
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
  /** Whether the model has no prior, and uses that of the face model that comes with xaidiff. */
  borrowsPriors: boolean;
  /**
   * The log-odds that real pictures typically get: for each label's yes, and then for each label's
   * no.
   */
  typicalLogOdds: number[];
  /** Only recorded in the saved result (result.json). No diffusion runs in a browser. */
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
  /** The λ at each position of the page's slider. */
  lams: number[];
}

/** The page's settings that the mirror needs. An explanation needs them too. */
interface MirrorRequest {
  model: string;
  /** The wanted labels, such as ["smiling=yes"]. */
  target: string[];
  lam: number;
  seed: number;
  /** Whether the labels outside the target should stay as they are. */
  hold: boolean;
}

/**
 * The page's settings for one explanation: `Request` in `xaidiff/app/request.py`. The picture is
 * either `example`, the name of one of the model's example photos, or an uploaded `file`. `photo`
 * is a string that identifies the upload.
 */
interface PageRequest extends MirrorRequest {
  example: string;
  photo: string;
  file?: File;
  /** Whether a face or a digit is looked for, if the model expects one. */
  align: boolean;
  /** The number of the face, where 1 is the largest. 0 means that none was chosen. */
  face: number;
  /** Whether a second model's explanation is shown too. */
  compare: boolean;
  /** The model to compare with. */
  beside: string;
  /** The data URL of a region that the visitor has painted, if any. */
  painted: string;
  /** Whether that region must stay, rather than be the only one that may change. */
  locked: boolean;
}

/** Something that the page can ask the worker to do. `send` reports partial results. */
type Action = (value: any, signal: AbortSignal, send: (message: object) => void) => unknown;

// Pictures

/** A photo. `faces` caches the crops of the faces that were detected in it. */
type Photo = ImageData & { faces?: Region[] };

/** A photo as a classifier sees it. */
interface Framed {
  photo: Photo;
  kind?: string;
  /** The interpolation filter with which the photo was resized, such as "lanczos". */
  filter?: string;
  /** Where the classifier's picture lies in the photo, if an edit can be pasted back there. */
  region?: Region;
  faces: Region[];
  /** Remarks for the visitor, such as that no face was found. */
  notes: string[];
  /** The classifier's picture. */
  image: ImageData;
  /** `image` as a tensor. */
  x: Tensor;
  /** The same view, at the model's `largeSize`. */
  large: Tensor;
  /** A cache of the detail that the super-resolution network adds to `x`. */
  guessedDetail?: Tensor;
}

// Searching

/** A task: edit the picture `x` until it meets `goal`. See `xaidiff/methods/problem.py`. */
interface Problem {
  x: Tensor;
  goal: import("./goal.js").Goal;
  /** For each label: +1 if it must stay yes, -1 if it must stay no, and 0 if it may change. */
  held: number[];
  /** 1 for each pixel that may change. */
  mask?: Tensor | null;
  seed: number;
  style: number;
  /** Draws edits of the picture's face, if the picture is edited by features. */
  face?: import("./face_view.js").FaceView | null;
  /** A feature that may not be used. */
  banned?: string;
}

type FaceProblem = Problem & { face: import("./face_view.js").FaceView };

/**
 * What a search finds: a picture for each λ. `foundBy` names the method, or is null if it found
 * nothing.
 */
interface Solution {
  foundBy: string | null;
  at(lam: number): Promise<Tensor>;
}

/** A callback that gets each intermediate picture of a search. */
type OnStep = (image: Tensor) => unknown;

// Faces

/**
 * The named tensors that a "step" returns. A step is one of the graphs that analyse a face or draw
 * on it, from `xaidiff/web/face_graphs.py`.
 */
type Fields = Record<string, Tensor>;

/** The steps that return several named tensors. Each other step returns one tensor. */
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

/**
 * Where a picture lies in the face's frame, the coordinates in which the square crop around the
 * face runs from -1 to 1.
 */
interface Placement {
  /** The affine map from the picture, whose sides run from -1 to 1, as a 3 x 2 matrix. */
  to_frame: number[];
  /** The size of the photo's own pixels in that frame. */
  photo_pixel: number;
}

/** The visitor's mask of the pixels that may change (`lock`), and whether there is one. */
interface Locking {
  lock: Fields;
  is_locked: boolean;
}

/** The inputs of the steps that draw an edit, as far as they are the same for any picture size. */
interface Plan {
  amounts: Numbers;
  style: number;
  /** The stages of drawing that the edit needs, such as "warp" or "dye". */
  stages: Set<string>;
  /** The face's landmarks and the masks of its parts. */
  face: Fields;
  /** The masks of the hair and of the whole person. */
  around: Fields;
  /**
   * Two layers that recolour the photo: `retouch` for skin and for removed things, such as
   * eyeglasses, and `tint` for make-up and expression.
   */
  retouch?: Tensor;
  tint?: Tensor;
  /** The textures of dyed hair (`strands`) and of drawn bangs (`fringe`). */
  strands?: Tensor;
  fringe?: Tensor;
  warp?: Tensor;
  /**
   * The shape of the new mouth, and the opacities of drawn teeth and of a line between the lips.
   */
  profile?: Tensor;
  opacities?: Tensor;
}

/** A plan, with the picture to draw it on. */
interface Scene extends Plan {
  /** The picture, with each pixel's position in the face's frame. */
  canvas: Fields;
  /** The face's masks and textures, sampled at those pixels. */
  maps: Fields;
}

/** Each step that draws is exported for the classifier's picture, and for the large one. */
type CanvasSize = "small" | "large";

// The mirror

/** One frame of the camera. */
interface CameraFrame {
  photo: ImageData;
  /** The part of the frame that the classifier sees. */
  region: Region;
  face: Region | null;
  /** Whether `face` is only where the face last was. */
  isGuessed: boolean;
  /** Draws edits on this frame's face. It is null if the face's landmarks are not found. */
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
