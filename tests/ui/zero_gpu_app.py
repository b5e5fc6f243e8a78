"""A script for `test_zero_gpu.py`, which runs `xaidiff app` with the real `spaces` package.

The two calls that need a real GPU are stubbed out. Work that depends only on the models must
happen once, so each such call is logged to the file that the variable WORK_LOG names.
"""

import os
import sys

import spaces.zero.torch

from xaidiff import classifier, explainer
from xaidiff.cli import main


def log_calls(owner, name):
    real = getattr(owner, name)

    def logged(*arguments, **options):
        with open(os.environ["WORK_LOG"], "a") as log:
            print(name, file=log)
        return real(*arguments, **options)

    setattr(owner, name, logged)


spaces.zero.torch.init = spaces.zero.torch.move = lambda *_, **__: None
log_calls(explainer.Explainer, "_set_bundle")
log_calls(classifier, "fold_batch_norm")
sys.exit(main(["app", "--no-browser", *sys.argv[1:]]))
