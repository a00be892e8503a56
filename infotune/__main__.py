import sys

from infotune.cli import run

sys.exit(run())
