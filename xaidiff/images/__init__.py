"""Reading photos, fitting them to a classifier's input, and putting edits back on them.

xaidiff explains a classifier's decision by an *edit*: a small change to the classifier's input that
changes the decision. This package only handles the images, and never runs the classifier. The
modules are listed in the order in which a photo passes through them:

- `loading` reads any common file as an upright 8-bit RGB image. It uses `depth` to reduce files of
  more than 8 bits a channel, and `hdr` to refuse HDR photos.
- `framing` crops, aligns and resizes the photo into the classifier's input. It finds faces with
  `face_detector` (whose network is `blazeface`), and cuts them out with `region`.
- `masks` reads a user's mask of where the image may change, and `feathering` softens its edge.
- `zoom` carries an edit of a small image over to a large copy, and `pasting` puts the edit of a
  crop back on the whole photo.

The rest are tools for tensors: `pixels` (conversions), `resizing`, `blur`, `batches` (arithmetic
for each image of a batch) and `parts` (a mask's connected components, and the area of an image that
is plain background).

A batch of images is a float tensor of shape (images, channels, height, width), on a scale from
-1 (black) to 1 (white). A size is (height, width), except in Pillow, which has (width, height).
"""
