"""Start xaidiff's web page from a checkout: `python app.py` is the same as `xaidiff app`.

Further arguments go to that command. This is not the `app.py` of a Hugging Face Space (a hosted
web app): `xaidiff deploy` writes that one.
"""

import sys

from xaidiff.cli import main

if __name__ == "__main__":
    raise SystemExit(main(["app", *sys.argv[1:]]))
