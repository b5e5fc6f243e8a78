"""The face model: a renderer that makes named changes, such as a smile or a beard, to a photo.

To explain a face classifier, xaidiff looks for a *counterfactual*: a realistic image, close to the
photo, that gets another label. This package supplies the realistic images. It draws 27 named
*features* by warping and recolouring the photo itself. `xaidiff.methods.features` searches among
them for a counterfactual, and `xaidiff.edit_face` draws the ones that a user asks for.

Terms:
    amount: How far a feature is moved. 0 is no change, 1 is a clear change, and a negative amount
        goes the other way. An `Edit` holds one amount for each feature, and a style.
    style: A number that picks one of three looks for the eyeglasses, lipstick, wrinkles, beard and
        bangs.
    mesh: The 468 landmarks, each (x, y, depth), that MediaPipe's face mesh finds on a face.
    field: A small square image that is laid over the face frame (see below). An edit is described
        by fields, so the same edit can be drawn on a picture of any size and any crop.
    portrait: The photo as a field, which is an upright crop of the face with a margin.
    wide view: A wider upright crop, which takes in the hair and the shoulders.
    matte: A soft mask from 0 to 1, of the person or of the hair.
    canvas: A picture to draw on, together with the place of each of its pixels in the face frame.

There are four coordinate systems. In each, x runs to the right and y runs down.

1. *Photo pixels.* A `Region` is a rotated rectangle in photo pixels, such as the square that the
   face detector puts around a face.
2. *Picture coordinates* run from -1 to 1 across the picture that is being drawn on, as in
   `torch.nn.functional.grid_sample`.
3. The *face frame* runs from -1 to 1 across the detector's square, and turns with it, so the eyes
   lie level at about (-0.26, 0) and (0.26, 0). A field covers -1.25 to 1.25 of it, and the wide
   view -2 to 2. An affine map relates it to picture coordinates.
4. *Mesh space* runs from -1 to 1 over the mean face, seen from the front, like the UV map of a 3D
   model. Each landmark has the same place in mesh space on every face, so the masks, the textures
   and the *tints* (fitted changes of colour) are stored in it. A smooth warp, fitted to the mesh,
   relates it to the face frame.

Images have the shape (1, channels, height, width), and colours run from -1 (black) to 1 (white).
Grids of coordinates, called *places*, have the shape (1, height, width, 2).

xaidiff's web page runs the same steps in the browser as ONNX graphs, which
`xaidiff.web.face_graphs` traces. So a traced step is a pure function of tensors that never branches
on a value, and the page's JavaScript relies on the names of its parameters and of the fields of its
named tuples.

Modules:
    Definitions: `features` (the table of features), `words` (changes as a sentence), `landmarks`
        (indices into the mesh), `fields` and `mesh_space` (maths in those coordinates),
        `mean_face` (draws masks in mesh space).
    Networks and stored data: `mesh_network`, `matte_network`, `mesh` (crops the face, and loads
        those networks), `weights` (reads the stored files).
    Analysis: `face` (measures a face once), `canvas` (lays the results over a picture).
    Drawing: `retouching` (skin), `redrawing` (removes eyeglasses, bangs, a beard or blondness with
        an image-to-image network), `colours`, `hair`, `shape` (the warp), `teeth`, `eyeglasses`.
        `renderer` runs them in order.
    Entry points: `view` (draws on a classifier's input), `photo` (draws on the uncropped photo).
    For audits: `skin_tone` (draws a lighter or a darker skin), `parts` (names the part of a face on
        which a region lies).
    `fitting`: makes the stored data, such as the masks, textures and tints. It is not used at run
        time.
"""
