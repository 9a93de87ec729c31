"""`python -m pyrotensor` is the `pyrotensor` command."""

from pyrotensor.cli import main

raise SystemExit(main())
