"""Scripts that measure the figures in docs/benchmarks/.

xaidiff explains an image classifier with counterfactuals: realistic images, close to a photo, to
which the classifier gives another label. These scripts measure how well and how fast it does so.
They are not part of the installed package, most need a data set, and no test runs them. Run each
from the repository's root as `python -m benchmarks.NAME`.

Faces:

- `measure_features`: counterfactuals that are drawn from named edits of a face, such as a smile.
- `measure_evaluation`: the figures of `xaidiff.evaluate` for each method, beside three bad edits.
- `measure_sweeps`: whether the slider λ really trades closeness against the classifier's certainty.
- `measure_labels`: counterfactuals for classifiers that are made from labels in words.
- `measure_alignment`: how precisely a face is found in a larger picture.

Other images, and the check of a result:

- `measure_cues`: whether edits recover an artefact, such as a watermark, that a classifier reads.
- `measure_too_far`: how often an unrelated image is rejected as an explanation.

Audits, which find what a classifier relies on in a folder of images:

- `measure_repair`: whether an audit finds a planted confounder, and fine-tuning removes it.
- `confounders` and `plant_in_folder`: those confounders, and planting one in any folder of images.
- `measure_bias`: whether an audit shows a face classifier's bias by sex, and what that costs.
- `measure_reasons`: the time and the memory of an audit.
- `leaf_backgrounds`: writes a control data set, in which the background alone gives the class.

Speed:

- `measure_commands`: the start of each command, and the main ones on small and large inputs.
- `measure_site`: the models in a browser, against the Python library.
- `measure_dragging`: how fast the page follows a slider.
- `load_run`: the app under requests from many visitors at once.

The rest are helpers. `cues` defines the artefacts, `cue_models` and `face_classifiers` train the
classifiers to explain, and `local_app` starts the app.
"""
