"""`python -m xaidiff`, which is also what `accelerate launch -m xaidiff` runs."""

from xaidiff.cli import main

raise SystemExit(main())
