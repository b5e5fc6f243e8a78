"""Find a classifier's *reasons*: the things in real images that its predictions depend on.

A *cue* is anything that can be moved from one real image into another, such as a watermark or a
blur. A cue is a reason if it meets two conditions. First, it differs between the images that get
some prediction and the images that do not. Second, moving it into an image flips that image's
prediction. Testing this takes only forward passes of the classifier.

- `images` holds the images in memory, and clusters their patches into *parts*: kinds of content
  that recur, such as eyes or sky, wherever they lie.
- `regions` has the cues that are moved by pasting pixels: parts, *places* (the same pixels in every
  image) and borders of plain colour.
- `marks`, `shading` and `stripes` find the three *overlays*, which lie over a photo: paint with a
  sharp outline, light or shadow with no edge, and a fine pattern that repeats. `overlays` takes
  them off the images, one kind after the other.
- `properties` has the cues of a whole image, such as brightness, blur or JPEG compression.
- `trials` moves a cue between images, and counts the flips.
- `search` proposes cues on one half of the images, and tests them on the other half. `joining`
  unites the pieces that occur in the same images, and `config` holds the settings.
- `describing` turns a cue that passed its test into statistics and pictures.
- `wording` describes such a cue in a sentence.
- `record` stores the reasons, so that the command `xaidiff repair` can fine-tune the classifier to
  ignore them.
"""
