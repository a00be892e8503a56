"""`--config FILE`: a command's flags, as YAML."""

import argparse
import csv
import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from infotune.errors import UsageError, unknown

_IN_PLACE_OF = {"--task": "--data", "--data": "--task"}


def with_config(parser: argparse.ArgumentParser, arguments: Sequence[str]) -> list[str]:
    """Replace `--config FILE` by the file's flags, except those that the command line has too."""
    commands = next(a.choices for a in parser._actions if a.dest == "subcommand")
    if not arguments or arguments[0] not in (commands or {}):
        return list(arguments)
    assert isinstance(commands, dict)
    finder = type(parser)(prog=f"infotune {arguments[0]}", add_help=False)
    finder.add_argument("--config", type=Path, action="append", default=[])
    found, words = finder.parse_known_args(arguments)
    if not found.config:
        return list(arguments)
    if len(found.config) > 1:
        raise UsageError("--config is given twice. Put the flags in one file.")
    [file], given = found.config, {word.partition("=")[0] for word in words}
    actions = commands[arguments[0]]._option_string_actions
    known = [flag[2:] for flag in actions if flag not in ("-h", "--help", "--config")]
    for key, value in _read(file).items():
        if key not in known:
            raise unknown("key", key, known, owner=str(file))
        flag, where = f"--{key}", f"{file}, '{key}'"
        if actions[flag].nargs == "+":
            taken = {name.replace("-", "_") for name in _assigned(words, flag)}
            pairs = ((each.partition("=")[0], each) for each in _assignments(value, where))
            words += [f"{flag}={e}" for name, e in pairs if name.replace("-", "_") not in taken]
        elif flag in given or _IN_PLACE_OF.get(flag) in given or value is None:
            continue
        elif actions[flag].nargs != 0:
            words.append(f"{flag}={_text(value, where, quote=key == 'label')}")
        elif not isinstance(value, bool):
            raise UsageError(f"{where}: this flag takes no value. Give it true or false.")
        elif value:
            words.append(flag)
    return words


def _read(file: Path) -> dict[str, Any]:
    from infotune.config import read_yaml

    content = read_yaml(file.expanduser())
    if not isinstance(content, dict):
        raise UsageError(f"{file} has no flags. Give it lines such as `trials: 8`.")
    flags: dict[str, Any] = {}
    for key, value in content.items():
        name = str(key).removeprefix("--").replace("_", "-")
        name = "set" if name == "settings" else name  # as `tune` calls it
        if name in flags:
            raise UsageError(f"{file} gives '{name}' twice. Keep one.")
        flags[name] = value
    return flags


def _assigned(words: Sequence[str], flag: str) -> list[str]:
    """List the settings that a flag such as `--set` names among the words."""
    names, current = [], ""
    for word in words:
        if word.startswith("--"):
            current, _, word = word.partition("=")
        if current == flag and word:
            names.append(word.partition("=")[0])
    return names


def _assignments(value: Any, where: str) -> list[str]:
    if isinstance(value, dict):
        return [f"{name}={_text(each, where)}" for name, each in value.items()]
    return [_text(each, where) for each in (value if isinstance(value, list) else [value])]


def _text(value: Any, where: str, quote: bool = False) -> str:
    if isinstance(value, dict) or value is None:
        raise UsageError(f"{where}: give it a number, a word or a list of them.")
    if not isinstance(value, list):
        return str(value).lower() if isinstance(value, bool) else str(value)
    parts = [_text(each, where) for each in value]
    if not quote or len(parts) == 1:
        return ",".join(parts)
    line = io.StringIO()
    csv.writer(line, lineterminator="").writerow(parts)  # quotes a column's name that has a comma
    return line.getvalue()
