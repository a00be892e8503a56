import sys

# Python puts the working folder first, where a user's `statistics.py` would hide the real one.
if not sys.flags.safe_path:
    sys.path.append(sys.path.pop(0))

from infotune.cli import run

sys.exit(run())
