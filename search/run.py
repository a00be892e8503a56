"""`python search/run.py ARGS` is `infotune search ARGS`."""

import sys
from pathlib import Path

if __name__ == "__main__":
    sys.path[0] = str(Path(__file__).resolve().parent.parent)
    from infotune.cli import run

    sys.argv.insert(1, "search")
    sys.exit(run())
