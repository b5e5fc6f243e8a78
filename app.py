"""The entry point for Hugging Face Spaces, and for `python app.py`."""

import sys

from xaidiff._cli import main

if __name__ == "__main__":
    raise SystemExit(main(["app", *sys.argv[1:]]))
