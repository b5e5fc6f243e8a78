"""Reading and writing xaidiff's own files, without ever damaging a user's.

- `files`: atomic writes of single files, JSON, and where the shipped data lies.
- `output`: the rules for a command's output folder: no foreign file is overwritten, there is one
  writer at a time, and a save is all or nothing.
- `migrate`: format versions, and upgrades for what earlier releases stored.
- `manifest`: the file `bundle.json`, and finding a model by its name. A *bundle* is a folder with
  a classifier and the networks that explain it.
- `model_cards`: the README files that carry a model's licence.

Nothing here imports torch, or knows what the stored images and weights mean.
"""
