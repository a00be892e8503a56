"""The types of value that flags take. Each accepts the typed text and the Python value alike."""

import os
import re
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Annotated, Any
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field

from infotune.config import Value

_UNITS = {"d": 86400, "h": 3600, "m": 60, "s": 1}


def listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def split(value: Any) -> list[Any]:
    """Split texts at their commas, except the name of a file or folder that exists."""
    parts: list[Any] = []
    for each in listed(value):
        whole = not isinstance(each, str) or ("," in each and os.access(each, os.F_OK))
        parts += [each] if whole else [part.strip() for part in each.split(",")]
    if not parts:
        raise ValueError("the list is empty")
    return parts


def seconds_in(text: str) -> float:
    """Read a time such as `1h30m`. A bare number has no clear unit, and is refused."""
    part = r"(\d+(?:\.\d+)?)([dhms])"
    if text != "0" and not re.fullmatch(f"(?:{part})+", text):
        raise ValueError(f"'{text}' is not a time such as 45m, 2h or 1h30m")
    return sum(float(count) * _UNITS[unit] for count, unit in re.findall(part, text))


def _time(text: str) -> str:
    seconds_in(text)
    return text


def _some_time(text: str) -> str:
    if not seconds_in(text):
        raise ValueError(f"'{text}' is no time at all")
    return text


def by_name(value: Any) -> dict[str, list[Any]]:
    """Read settings from words such as `beta=0.1,1`, or from a mapping."""
    if isinstance(value, Mapping):
        pairs = list(value.items())
    else:
        pairs = [str(word).partition("=")[::2] for word in listed(value)]
    found: dict[str, list[Any]] = {}
    for key, values in pairs:
        if (name := str(key).strip().replace("-", "_")) in found:
            raise ValueError(f"it names {name} twice. Give its values once, as in {name}=1,2")
        found[name] = [] if values in ("", [], None) else split(values)
        if not all(isinstance(each, Value) for each in found[name]):
            raise ValueError(f"give {name} a number, a word or a list of them")
    return found


def _assignments(value: Any) -> dict[str, list[Any]]:
    found = by_name(value)
    for name, values in found.items():
        if not (name and values):
            raise ValueError(f"'{name}' is not NAME=VALUE, as in beta=0.1")
    return found


def _endpoint(text: str) -> str:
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


def _encoding(name: str) -> str:
    try:
        "a".encode(name)
    except LookupError:
        raise ValueError(f"'{name}' is no encoding, as utf-8 and cp1251 are") from None
    return name


def _time_format(text: str) -> str:
    try:
        datetime.strptime(datetime.now(UTC).strftime(text), text)
    except (ValueError, re.error):
        text = ""
    if "%" not in text:
        raise ValueError("it is no strftime format, as '%d/%m/%Y %H:%M' is")
    return text


def _character(mark: str) -> str:
    mark = {"tab": "\t", "\\t": "\t", "space": " "}.get(mark, mark)
    if len(mark) != 1 or mark in '"\r\n':
        raise ValueError(f"'{mark}' cannot separate. Give one character, tab or space")
    return mark


def _share_or_count(size: float) -> float:
    if not (0 < size < 1 or (size >= 2 and size.is_integer())):
        raise ValueError(f"{size:g} is no share, such as 0.2, and no number of rows")
    return size


def _markers(value: Any) -> list[str]:
    marks = ",".join(map(str, value if isinstance(value, list | tuple) else [value])).split(",")
    if [len(each.split()) for each in marks] != [1, 1]:
        raise ValueError("give two marks without spaces, such as '<e>,</e>'")
    return [each.strip() for each in marks]


Count = Annotated[int, Field(ge=1)]
Repeats = Annotated[int, Field(ge=1, le=1000)]
Seed = Annotated[int, Field(ge=0, lt=2**31)]
Size = Annotated[float, AfterValidator(_share_or_count)]
SizeOrZero = Annotated[float, AfterValidator(lambda size: size and _share_or_count(size))]
Names = Annotated[list[str], BeforeValidator(split)]
# A column's name may hold a comma, so these are split only once the table's header is known.
ColumnNames = Annotated[list[str], BeforeValidator(listed), Field(min_length=1)]
Markers = Annotated[list[str], BeforeValidator(_markers)]
Duration = Annotated[str, AfterValidator(_some_time)]
Interval = Annotated[str, AfterValidator(_time)]
Assignments = Annotated[dict[str, list[Value]], BeforeValidator(_assignments)]
Url = Annotated[str, AfterValidator(_endpoint)]
Encoding = Annotated[str, AfterValidator(_encoding)]
TimeFormat = Annotated[str, AfterValidator(_time_format)]
Character = Annotated[str, AfterValidator(_character)]
