"""`python search/run.py ARGS` is `infotune search ARGS`."""

import sys
from pathlib import Path

if __name__ == "__main__":
    sys.path[0] = str(Path(__file__).resolve().parent.parent)
    import infotune  # noqa: F401

    sys.path.append(sys.path.pop(0))  # or a user's file in the clone could hide a library
    from infotune.cli import run

    sys.argv.insert(1, "search")
    sys.exit(run())
