"""Write reference.md from the requests and the settings. `make docs` runs it."""

import inspect
import re
from collections.abc import Iterator
from pathlib import Path

from infotune.cli.parser import REQUESTS
from infotune.config import Settings, show, show_choices
from infotune.spaces.grids import load_grid
from infotune.trainables.objectives import OBJECTIVES

PAGE = Path(__file__).with_suffix(".md")
_START = """<!-- `make docs` writes this page. -->
# Flags and settings

A flag is also a key of `--config` and, for `search` and `train`, a keyword of `infotune.tune`.
A flag that takes a list may be repeated, and any other is refused if it is.
"""


def flags() -> Iterator[str]:
    """List each flag once, under the commands that take it."""
    commands: dict[str, list[str]] = {}
    for command, request in REQUESTS.items():
        for name, how in request.flags().items():
            if how.only in ("", command):
                typed = f"{request.spelled(name)} {'' if how.positional else how.value}".strip()
                row = f"- `{typed}`: {request.model_fields[name].description}"
                commands.setdefault(row, []).append(command)
    for names in dict.fromkeys(map(tuple, commands.values())):
        yield f"\n### {', '.join(names)}\n"
        yield from (row for row, takers in commands.items() if tuple(takers) == names)


def settings() -> Iterator[str]:
    listed = (inspect.getdoc(Settings) or "").partition("Attributes:")[2].partition("Example:")[0]
    meanings = dict(re.findall(r"^    (\w+): (.*(?:\n        .*)*)", listed, re.MULTILINE))
    yield "\n## Settings\n\n`--set` takes these. The defaults in brackets are the papers' protocol,"
    yield "which a [preset](usage.md#presets) may change.\n"
    for name, value in Settings():
        yield f"- `{name}` ({show(value)}): {' '.join(meanings[name].split())}"
    yield "\nThe [objectives](method.md#objectives) add these,"
    yield "here with their `paper` space for classes.\n"
    for name, objective in OBJECTIVES.items():
        grid = load_grid("paper", name, "classification", Settings().learning_rate)
        own = [
            (n, value) for n, value in objective.settings_type() if n not in Settings.model_fields
        ]
        if own:
            shown = (f"`{n}={show_choices(grid[n])}` ({show(value)})" for n, value in own)
            yield f"- **{name}:** {', '.join(shown)}"


def text() -> str:
    return "\n".join([_START, "## Flags", *flags(), *settings(), ""])


if __name__ == "__main__":
    PAGE.write_text(text(), "utf-8")
