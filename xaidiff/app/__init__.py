"""The server side of xaidiff's web page, and the ways to publish that page.

On the page, a visitor picks an image classifier, a photo and a *target*: the label that the
classifier should give. The page then shows a counterfactual: a realistic image, close to the photo,
that gets the target label. The page's scripts are in `xaidiff/web/page`. A *model* is a classifier
with the generative networks that edit images for it. The scripts run in three settings:

- The *app* is a Gradio server, which computes each result on request.
- A *gallery* is a folder of static files, with results that were computed beforehand.
- A *site* is a gallery that also holds the models, and runs them in the visitor's browser.

What the page is made of:
    assets          Its HTML, CSS and JavaScript, as texts.
    offered_models  The models that it offers.
    typed_labels    The models that a visitor makes by typing labels.
    model_download  Downloads the pretrained model that those need.
    catalogue       The data that it starts with.
    tour            The steps of its guided tour.
    paper_results   Precomputed counterfactuals from the slow diffusion sampler of Vaeth et al.
                    (2024), Generative Example-Based Explanations, which xaidiff implements.

Answering a visitor, from the HTTP routes down to the helpers:
    page            The Gradio server and its routes.
    request         What the browser sends, checked.
    uploads         The check on the path of an uploaded photo.
    actions         What each route does.
    jobs            Computes counterfactuals in the background.
    zero_gpu        Computes them on ZeroGPU, Hugging Face's service of shared GPUs.
    messages        Turns results into the JSON that the browser gets.
    playground      Draws the face edits that a visitor sets with sliders.
    downloads       Makes the files that a visitor can save.
    expiring_cache  A small cache whose entries expire.
    workshop/       The "Your model" tab, which runs commands on the user's own files.

Publishing:
    gallery         Decides what goes into a gallery or a site.
    static_page     Collects and writes the files of a gallery or a site.
    stored_runs     Computes the results that those files hold.
    deploy          Writes the files of a Hugging Face Space (a hosted web app).
    publishing      Uploads those files.

This file imports neither torch nor Gradio, because ZeroGPU's library must be imported before torch.
The command line calls `on_zero_gpu` to learn whether it needs that library.
"""

import os


def on_zero_gpu() -> bool:
    """Return whether this process runs in a Space on ZeroGPU, which sets this variable."""
    return os.environ.get("SPACES_ZERO_GPU", "").lower() in ("1", "t", "true")
