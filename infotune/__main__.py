import sys

from infotune.cli import main

sys.exit(main())
