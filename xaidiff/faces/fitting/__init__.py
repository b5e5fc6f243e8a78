"""Making the data that the face renderer stores in `checkpoints/face-model/`.

The renderer (`xaidiff.faces`) draws named *features*, such as a smile or a beard, on a photo. This
package fits and draws what it needs for that. Only `scripts/fit_face_model.py` runs it, and
nothing here is used when a photo is edited.

Modules:
    directions: How each feature moves the landmarks and changes the colours, regressed on the
        CelebA data set of face photos.
    masks: The masks of the face's parts, such as the lips, that the renderer stores.
    textures: Wrinkles, beards and moustaches, drawn stroke by stroke.
    bangs: Bangs, drawn hair by hair.
    hair: The network that finds hair, trained on hair masks that are made by rules, since CelebA
        has none.
"""
