# The documentation site. `python scripts/run.py docs` builds it into out/docs.
site_name: xaidiff
site_description: Explain an image classifier with counterfactual examples.
site_dir: out/docs
use_directory_urls: false # so that the built pages also open as plain files
hooks:
  - scripts/docs_hooks.py # generated tables, model cards, and equations as MathML

nav:
  - Home: index.md
  - Tutorial: tutorial.md
  - How-to guides:
      - Install: how-to/install.md
      - Use the app: how-to/use-the-app.md
      - Explain an image: how-to/explain.md
      - Restrict an edit with a mask: how-to/masks.md
      - Edit a face: how-to/edit-a-face.md
      - Examine your model in the app: how-to/your-model.md
      - Load your own model: how-to/load-a-model.md
      - Explain labels in words: how-to/labels-in-words.md
      - Check a model: how-to/check.md
      - Audit a model: how-to/audit.md
      - Repair a model: how-to/repair.md
      - Score many counterfactuals: how-to/evaluate.md
      - Fit an editor: how-to/fit.md
      - Train a prior or a classifier: how-to/train.md
      - Publish a site or a gallery: how-to/publish-a-site.md
      - Deploy to Hugging Face: how-to/deploy.md
      - Run your own server: how-to/serve.md
      - Teach a class: how-to/teach.md
      - Add a method, a prior or a data set: how-to/extend.md
  - The method:
      - Overview: method/index.md
      - The paper's sampler: method/paper-sampler.md
      - Face features: method/features.md
      - The editor: method/editor.md
      - Guided diffusion: method/diffusion.md
      - The adversarial example: method/adversarial.md
      - Metrics and evidence: method/metrics.md
      - The verdict: method/verdict.md
      - Full-size pictures: method/enlarging.md
      - Audit and repair: method/audit.md
      - Face features in an audit: method/face-effects.md
  - Reference:
      - Python API: reference/api.md
      - Command line: reference/cli.md
      - Built-in models: reference/models.md
      - Face features: reference/face-features.md
      - Image files: reference/images.md
      - Label files: reference/labels.md
      - Priors and their settings: reference/priors.md
      - Stored formats: reference/formats.md
      - Glossary: glossary.md
  - Benchmarks:
      - Overview: benchmarks/index.md
      - Faces: benchmarks/faces.md
      - Labels in words: benchmarks/labels.md
      - Other images: benchmarks/other-images.md
      - Fidelity and the verdict: benchmarks/verdict.md
      - Audit and repair: benchmarks/audit.md
      - Bias in an audit: benchmarks/bias.md
      - Speed and memory: benchmarks/speed.md
      - The paper's experiments: benchmarks/paper.md
      - The paper's tables in full: benchmarks/paper-tables.md
  - Limits: limits.md
  - Contributing: contributing.md

# With --strict, each of these warnings fails the build.
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false # the default fonts would be fetched from another site
  features:
    - content.code.copy
    - navigation.footer
    - navigation.tabs
    - navigation.top
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
extra_css:
  - style.css

markdown_extensions:
  - tables
  - toc:
      permalink: true
  - pymdownx.arithmatex:
      generic: true
  - pymdownx.highlight
  - pymdownx.superfences

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: google
            extensions: [scripts/docs_hooks.py:ExamplesAsCode]
            heading_level: 3
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_root_heading: true
            show_source: false
