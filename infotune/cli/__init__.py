"""The command line. Heavy imports wait until a command runs, so that `--help` is quick."""

import os
import shlex
import sys
from collections.abc import Sequence

from infotune.cli.parser import build_parser
from infotune.errors import StudyFailedError, UsageError


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status."""
    arguments = sys.argv[1:] if arguments is None else arguments
    try:
        options = build_parser().parse_args(arguments)
        from infotune.cli.commands import COMMANDS

        COMMANDS[options.subcommand](options, shlex.join(["infotune", *arguments]))
    except (UsageError, StudyFailedError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2 if isinstance(error, UsageError) else 1
    except ModuleNotFoundError as error:
        print(
            f"error: {sys.executable} lacks the package '{error.name}'. "
            "In a clone, run `make setup`, then `source .venv/bin/activate`.",
            file=sys.stderr,
        )
        return 2
    except BrokenPipeError:  # as after `| head`; Python would fail again when it flushes
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        return 130
    return 0
