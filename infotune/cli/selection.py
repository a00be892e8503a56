"""The tasks that `--task`, or `--data` and its companions, choose."""

from argparse import Namespace

from infotune.errors import UsageError
from infotune.tasks.spec import DataSpec

_COMPANIONS = ("text", "text_pair", "label", "split_column", "kind", "skip_unlabelled")


def chosen_tasks(options: Namespace) -> list[str | DataSpec]:
    given = {name: value for name in _COMPANIONS if (value := getattr(options, name))}
    if options.data:
        return [DataSpec(data=options.data, **given)]
    if not options.task:
        raise UsageError("--data is empty. Give it a file, a folder or hf:NAME.")
    if given:
        flag = next(iter(given)).replace("_", "-")
        raise UsageError(f"--{flag} goes with --data. With --task, put it in a task file.")
    return list(options.task)
