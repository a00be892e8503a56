"""The tasks that `--task`, or `--data` and its companions, or `--target` choose."""

from argparse import Namespace
from pathlib import Path
from typing import Any

from infotune.errors import UsageError
from infotune.tasks.spec import DataSpec

_COMPANIONS = ("text", "text_pair", "label", "split_column", "kind", "skip_unlabelled")


def chosen_tasks(options: Namespace) -> list[str | DataSpec]:
    given = _companions(options)
    if options.data:
        return [DataSpec(data=options.data, **given)]
    if not options.task:
        raise UsageError("--data is empty. Give it a file, a folder or hf:NAME.")
    if given:
        flag = next(iter(given)).replace("_", "-")
        raise UsageError(f"--{flag} goes with --data. With --task, put it in a task file.")
    return list(options.task)


def chosen_targets(options: Namespace) -> list[str | DataSpec]:
    """A bare word is a benchmark, even if a folder has its name; `./NAME` is the folder."""
    from infotune.tasks.builtin import catalog

    given, whole = _companions(options), options.target or ""
    names = [whole] if Path(whole).expanduser().is_file() else whole.split(",")
    known = {"all", *catalog(), *(entry.title.lower() for entry in catalog().values())}
    targets: list[str | DataSpec] = []
    for name in filter(None, map(str.strip, names)):
        is_task = name.lower() in known or name.lower().endswith((".yaml", ".yml"))
        is_data = any(sign in name for sign in "./:") or Path(name).is_dir()
        targets.append(DataSpec(data=name, **given) if is_data and not is_task else name)
    if given and all(isinstance(target, str) for target in targets):
        flag = next(iter(given)).replace("_", "-")
        raise UsageError(f"--{flag} goes with a --target that is your own data. Leave it out.")
    return targets


def _companions(options: Namespace) -> dict[str, Any]:
    return {name: value for name in _COMPANIONS if (value := getattr(options, name))}
