"""`python -m xaidiff`, which is also what `accelerate launch -m xaidiff` runs."""

from xaidiff._cli import main

raise SystemExit(main())
