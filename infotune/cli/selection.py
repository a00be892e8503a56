"""The tasks that `--task`, or `--data` and its column flags, or `--target` choose."""

from argparse import Namespace
from pathlib import Path

from infotune.data.spec import DataSpec, column_options, from_flags, tasks_or_data
from infotune.errors import UsageError


def chosen_tasks(options: Namespace) -> list[str | DataSpec]:
    return tasks_or_data(options.task, options.data, column_options(vars(options)))


def chosen_targets(options: Namespace) -> list[str | DataSpec]:
    """Read `--target`. A benchmark's name wins over a folder's, so a folder may need `./NAME`."""
    from infotune.data.builtin import catalog

    given, whole = column_options(vars(options)), options.target or ""
    names = [whole] if Path(whole).expanduser().is_file() else whole.split(",")
    known = {"all", *catalog(), *(entry.title.lower() for entry in catalog().values())}
    targets: list[str | DataSpec] = []
    for name in filter(None, map(str.strip, names)):
        is_task = name.lower() in known or name.lower().endswith((".yaml", ".yml"))
        is_data = any(sign in name for sign in "./:") or Path(name).is_dir()
        targets.append(
            from_flags(DataSpec, {"data": name, **given}) if is_data and not is_task else name
        )
    if given and all(isinstance(target, str) for target in targets):
        flag = next(iter(given)).replace("_", "-")
        raise UsageError(f"--{flag} goes with a --target that is your own data. Leave it out.")
    return targets
