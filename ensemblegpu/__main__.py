"""The command `ensemblegpu`, and `python -m ensemblegpu`."""

import sys

from .commands import main

if __name__ == "__main__":
    sys.exit(main())
