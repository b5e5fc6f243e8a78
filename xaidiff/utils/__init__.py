"""Small tools that the other packages share.

- `device` chooses the CPU or a GPU, and the floating-point precision.
- `importing` imports large libraries without the garbage collector's delay.
- `lazy` gives dataclasses fields that are computed on first use.
- `memory` refuses work that cannot fit in memory.
- `progress` shows progress bars.
- `shell` quotes the shell commands that xaidiff's messages suggest to the user.
- `words` reads the JSON file of titles, sentences and colours with which xaidiff presents its
  explanations of image classifiers.
"""
