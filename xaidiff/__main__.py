"""Run the command line as `python -m xaidiff`.

Hugging Face's `accelerate launch -m xaidiff ...` needs this form to start a command in several
processes.
"""

from xaidiff.cli import main

raise SystemExit(main())
