"""Showing and saving explanations: as text, figures, contact sheets, HTML and folders of files.

An explanation shows what would change an image classifier's answer on one image. It is a `Result`
(see `xaidiff.results`). It holds several *examples*, each an image with its measurements: the
original, the *counterfactual* (a realistic image, close to the original, that gets the label that
the user wants), and other edits to compare with, such as an adversarial example. This package only
presents the examples: other packages make and measure them.

Modules:
    words: A result's labels, metrics and settings as short texts, which the other modules share.
    figure: The layout of one result's figure.
    canvas: What such a layout consists of, and painting it with Pillow.
    matplotlib_figure: Drawing the same layout with matplotlib.
    sheet: Many results as one contact sheet, which is a grid of small images.
    animation: A GIF of one image's counterfactuals, from the weakest edit to the strongest.
    drawing: Pillow helpers: text, enlargements, heat maps and data URLs.
    fonts: Finding a font that has a label's letters.
    html: Rendering the Jinja templates in `templates/`.
    markdown: Escaping text for Markdown.
    result_folder: Saving a result to a folder, and loading it again.
"""
