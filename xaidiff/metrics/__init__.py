"""The metrics: what is measured of an edited image, and of a classifier.

`xaidiff.methods` edits a photo until a classifier gives it the labels that the user wants. This
package measures the result. Every metric is taken on the 8-bit image that the user gets. Images are
tensors on the -1..1 scale, and a grey level is 1/255 of that range.

- `scorer` puts an image and its metrics together into one record, an `Example`. Start reading
  there.
- `closeness` is the distance between two images, in grey levels.
- `fidelity` is how realistic an image is to a diffusion model, in bits per dimension.
- `verdict` judges whether an edit is a real change, whose label survives a slight blur and the
  like, or only fools the classifier.
- `extent` has the two tests on the pixels that `verdict` uses: is the change too large, and is it a
  visible, smooth shape and not noise?
- `evidence` maps how much each changed pixel added to the log-odds of the labels that the user
  wants.
- `changes` attributes those log-odds to named changes of a face, such as a smile.
- `saliency` makes the usual saliency maps of the unedited photo, for comparison.
- `accuracy` scores a classifier against true labels.

Validity, the probability of the wanted labels, is not in this package. It is computed by `Goal`,
the class in `xaidiff.methods.goal` that holds those labels.
"""
