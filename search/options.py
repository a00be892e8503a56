"""Read and check the values of options, for the command line and the Python API alike.

`--help` uses this module, so it imports no library. A bad value raises `ValueError`.
"""

import math
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from infotune.errors import UsageError

CHOICES = {
    "preset": ("auto", "practical", "paper", "cpu", "smoke"),
    "kind": ("classification", "regression", "multilabel"),
    "quoting": ("csv", "none"),
    "sampler": ("tpe", "gp", "random", "grid"),
    "pruner": ("asha", "none"),
    "keep": ("all", "best"),
}

BASELINES = ("tfidf", "frozen", "fasttext", "bilstm", "llm")
DEFAULT_OBJECTIVES = ("ce", "cifm", "spc")


def names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",")]


def baselines(text: str) -> list[str]:
    chosen = [] if text.strip() == "none" else list(dict.fromkeys(names(text)))
    if stray := [name for name in chosen if name not in BASELINES]:
        raise ValueError(
            f"'{stray[0]}' is not a baseline. Give {', '.join(BASELINES)}, or none alone"
        )
    return chosen


def endpoint_url(text: str) -> str:
    """Read a server's address. The error does not repeat it, since it may hold a key."""
    parts = urlsplit(text)
    if parts.scheme not in ("http", "https") or not parts.hostname:
        raise ValueError("it is not an address such as http://localhost:8000/v1")
    if "@" in parts.netloc or parts.query or parts.fragment:
        raise ValueError(
            "it has a login or a query, which the study would record. "
            "Put the key in INFOTUNE_LLM_KEY"
        )
    return text.rstrip("/").removesuffix("/chat/completions")


def duration(text: str) -> float:
    """Read a time such as `1h30m` as seconds. A bare number has no clear unit, and is refused."""
    part = r"(\d+(?:\.\d+)?)([dhms])"
    units = {"d": 86400, "h": 3600, "m": 60, "s": 1}
    seconds = sum(float(count) * units[unit] for count, unit in re.findall(part, text))
    if not re.fullmatch(f"(?:{part})+", text) or not seconds:
        raise ValueError(f"'{text}' is not a time such as 45m, 2h or 1h30m")
    return seconds


def interval(text: str) -> float:
    """Read a time as `duration` does, where `0s` stands for "as often as can be"."""
    return 0.0 if text in ("0", "0s") else duration(text)


def assignment(text: str) -> tuple[str, list[str]]:
    name, _, values = text.partition("=")
    if not name.strip() or not values.strip():
        raise ValueError(f"'{text}' is not NAME=VALUE, as in beta=0.1")
    return name.strip().replace("-", "_"), names(values)


def number(
    kind: Callable[[str], float], least: float, most: float = math.inf
) -> Callable[[str], float]:
    """Make a reader of numbers of that kind, from `least` to `most`."""

    def read(text: str) -> float:
        try:
            if least <= (value := kind(text)) <= most:
                return value
        except ValueError:
            pass  # reported below, with the range
        what = "a whole number" if kind is int else "a number"
        limits = f"of at least {least}" if most == math.inf else f"from {least} to {most}"
        raise ValueError(f"'{text}' is not {what} {limits}")

    return read


def by_name(option: str, assignments: Iterable[tuple[str, list[Any]]]) -> dict[str, list[Any]]:
    found: dict[str, list[Any]] = {}
    for name, values in assignments:
        if name in found:
            raise UsageError(
                f"{option} names {name} twice. Give its values once, as in {name}=1,2."
            )
        found[name] = values
    return found


# An option that is not listed is plain text.
READERS: dict[str, Callable[[str], Any]] = {
    "task": names,
    "objective": names,
    "metric": names,
    "baselines": baselines,
    "trials": number(int, 1),
    "steps": number(int, 1),
    "search_seed": number(int, 0, 2**31 - 1),
    "seeds": number(int, 1, 1000),
    "searches": number(int, 1, 1000),
    "llm_url": endpoint_url,
    "time_limit": duration,
    "checkpoint_every": interval,
    "concurrency": number(int, 1),
    "cpus_per_trial": number(float, 0.01),
    "gpus_per_trial": number(float, 0),
    "validation_size": number(float, 0),
    "test_size": number(float, 0),
    "split_seed": number(int, 0),
    "out": Path,
}
