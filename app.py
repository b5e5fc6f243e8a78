"""`python app.py` opens the page. For a Space, run `xaidiff deploy`: it writes its own app.py."""

import sys

from xaidiff.cli import main

if __name__ == "__main__":
    raise SystemExit(main(["app", *sys.argv[1:]]))
