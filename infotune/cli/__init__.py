"""The command line. Heavy imports wait until a command runs, so that `--help` is quick."""

import atexit
import gc
import io
import os
import sys
from collections.abc import Sequence

from infotune import gpu
from infotune.clock import SYSTEM_CLOCK, Clock
from infotune.errors import StudyFailedError, UsageError, is_disk_full
from infotune.logins import without_secrets
from infotune.messages import messages_on_stderr
from infotune.search.console.redirect import lasting_stream, never_silent


def run() -> int:
    """Call `main` as the program's entry point, with process-wide settings."""
    # Collecting garbage among PyTorch's modules costs seconds, as they load and again at the exit.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    os.environ.update(gpu.ENVIRONMENT | os.environ)
    if isinstance(sys.stdout, io.TextIOWrapper):  # a result must not be lost to an ASCII locale
        sys.stdout.reconfigure(errors="backslashreplace")
    if sys.argv[1:2] in (["search"], ["train"], ["resume"], ["analyze"]):
        sys.stdout = lasting_stream(1, sys.stdout.encoding)
        sys.stderr = lasting_stream(2, sys.stderr.encoding)
        if not {"-h", "--help"} & set(sys.argv):
            with never_silent():
                return main()
    return main()


def main(
    arguments: Sequence[str] | None = None, *, in_process: bool = False, clock: Clock = SYSTEM_CLOCK
) -> int:
    """Run a command, and return its exit status. Tests pass `in_process` to do without Ray."""
    arguments = sys.argv[1:] if arguments is None else arguments
    try:
        from infotune.cli.commands import execute
        from infotune.cli.parser import parse

        if request := parse(arguments):
            with messages_on_stderr():
                execute(request, clock, in_process)
    except (UsageError, StudyFailedError) as error:
        print(f"error: {without_secrets(str(error), arguments)}", file=sys.stderr)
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
    except OSError as error:
        if not is_disk_full(error):
            raise
        print(f"error: the disk is full ({error}). Free some space.", file=sys.stderr)
        return 1
    except KeyboardInterrupt as error:
        print(f"interrupted. {error}" if str(error) else "interrupted", file=sys.stderr)
        return 130
    return 0
