"""Reading photos, fitting them to a classifier's input, and putting edits back on them.

Nothing here knows about classifiers or explanations. The modules follow a photo's way:

- `loading` reads any common file as an upright 8-bit RGB image. `depth` reduces files of more
  than 8 bits for it, and `hdr` refuses HDR photos.
- `framing` crops, aligns and resizes the photo into the classifier's input. It finds faces with
  `face_detector` (whose network is `blazeface`), and cuts them out with `region`.
- `masks` reads a user's mask of where the image may change, and `feathering` softens its edge.
- `zoom` carries an edit of a small image over to a large copy, and `pasting` puts the edit of a
  crop back on the whole photo.

The rest are tools for tensors: `pixels` (conversions), `resizing`, `blur`, `batches` (arithmetic
for each image of a batch) and `parts` (connected components, and plain backgrounds).

A batch of images is a float tensor of shape (images, channels, height, width), on a scale from
-1 (black) to 1 (white). A size is (height, width), except in Pillow, which has (width, height).
"""
