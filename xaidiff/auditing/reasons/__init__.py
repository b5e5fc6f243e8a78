"""Find a classifier's *reasons*: the things in real images that its predictions depend on.

A reason must meet two conditions. It differs between the images that get one prediction and the
others. And moving it from one real image into another flips the prediction. That takes only forward
passes of the classifier. A thing that can be moved like this is called a *cue*.

- `images` holds the images in memory, and clusters their patches into recurring parts.
- `regions` has the cues that are moved by pasting pixels: parts, fixed places and borders.
- `properties` has the cues of a whole image, such as brightness, blur or JPEG compression.
- `search` proposes cues on one half of the images, and tests them on the other half.
- `describing` turns a cue that passed into figures and pictures, and `wording` into a sentence.
- `record` stores the reasons, so that `xaidiff repair` can train a model to ignore them.
"""
