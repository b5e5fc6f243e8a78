"""Reading and writing xaidiff's own files, without ever damaging a user's.

- `files`: atomic writes of single files, JSON, and finding the data files that come with xaidiff.
- `output`: the rules for a command's output folder: no file that xaidiff did not write is
  overwritten, there is one writer at a time, and a save is all or nothing.
- `migrate`: format versions, and upgrades for what earlier releases stored.
- `manifest`: the file `bundle.json`, and finding a model's files by its name. A *bundle* is a
  folder with an image classifier and the generative networks that edit its images, to show what
  changes its answer. `bundle.json` holds the bundle's settings.
- `model_cards`: the README files that carry a model's licence.

Nothing here imports torch, or knows what the stored images and weights mean.
"""
