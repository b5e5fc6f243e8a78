"""Small tools that the other packages share.

- `device` chooses the CPU or a GPU, and the floating-point precision.
- `lazy` gives dataclasses fields that are computed on first use.
- `memory` refuses work that cannot fit in memory.
- `progress` shows progress bars.
- `shell` quotes the commands that messages suggest.
- `words` reads the table of texts and colours in which results are presented.
"""
