"""`xaidiff app` under the real `spaces` package, less the two calls that need a real GPU.

It notes each piece of work that depends on the models alone in the file that WORK_LOG names.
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
log_calls(explainer.Explainer, "__init__")
log_calls(classifier, "folded")
sys.exit(main(["app", "--no-browser", *sys.argv[1:]]))
