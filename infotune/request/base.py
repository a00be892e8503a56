"""Declare a flag, check the values that were given, and write them as a command again."""

import os
import shlex
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Self, TypeVar

from pydantic import Field, ValidationError

from infotune.config import Code, Frozen, show
from infotune.errors import UsageError, unknown
from infotune.logins import public_form


@dataclass(frozen=True)
class Flag:
    """How a field appears on the command line."""

    value: str  # what the help calls its value; empty for a switch
    name: str = ""  # if not the field's own
    common: bool = False  # the help lists it first
    positional: bool = False
    only: str = ""  # the one command that takes it, of those that share the request


def flag(default: Any, value: str, help: str, **how: Any) -> Any:
    """Declare a field that is also a flag. With the default `...`, it is required."""
    field: Any = Field(default, description=help)
    field.metadata.append(Flag(value, **how))
    return field


Part = TypeVar("Part", bound="Flags")


class Flags(Frozen, coerce_numbers_to_str=True):
    """Some flags. The help lists those that a class declares under its `heading`."""

    heading: ClassVar[str] = "Flags"

    @classmethod
    def flags(cls) -> dict[str, Flag]:
        fields = cls.model_fields.items()
        return {name: e for name, field in fields for e in field.metadata if isinstance(e, Flag)}

    @classmethod
    def spelled(cls, name: str) -> str:
        """Give a field's name as it is typed."""
        how = cls.flags().get(name, Flag(""))
        return how.value if how.positional else "--" + (how.name or name).replace("_", "-")

    @classmethod
    def checked(cls, values: Mapping[str, Any], spell: Callable[[str], str] | None = None) -> Self:
        """Check a user's values, of which None means "not given". Errors `spell` the names."""
        spell, given = spell or cls.spelled, {}
        for name, value in values.items():
            is_switch = cls.model_fields[name].annotation is bool
            if value is None or (is_switch and value is cls.model_fields[name].default):
                continue
            given[name] = value = _plain(value)
            if is_switch != isinstance(value, bool):
                wanted = "true or false" if is_switch else "a value"
                raise UsageError(f"{spell(name)} cannot be {value!r}. Give it {wanted}.")
        try:
            made = cls.model_validate(given)
        except ValidationError as error:
            raise _explained(error.errors()[0], spell) from None
        made.check_together(spell)
        return made

    def check_together(self, spell: Callable[[str], str]) -> None:
        """Refuse flags that contradict each other."""

    def given(self, among: type["Flags"] | None = None) -> dict[str, Any]:
        """Return the values that were given, of all flags or only of that class's."""
        names = (among or type(self)).model_fields
        return {n: value for n, value in self if n in names and n in self.model_fields_set}

    def part(self, kind: type[Part], **more: Any) -> Part:
        return kind(**self.given(kind) | more)


class Request(Flags):
    """All the flags of one command. Its docstring is the command's help."""

    name: ClassVar[str]

    @property
    def subcommand(self) -> str:
        return self.name

    def changed(self, **changes: Any) -> Self:
        """Return a copy with other values, unchecked. None removes a flag."""
        values = self.given() | changes
        return self.model_construct(**{n: v for n, v in values.items() if v is not None})

    def recorded(self) -> dict[str, Any]:
        """Return what was given as JSON, without secrets. `model_construct` reads it back."""
        return {name: _recorded(value) for name, value in self.given().items()}

    def command(self) -> str:
        """Write the command that makes this request."""
        positional, words, flags = list[str](), list[str](), self.flags()
        given = self.recorded()
        for name in (name for name in flags if name in given):
            if flags[name].positional:
                positional += given[name] if isinstance(given[name], list) else [given[name]]
            else:
                words += _words(self.spelled(name), given[name])
        paths = [f"./{word}" if word.startswith("-") else word for word in positional]
        return shlex.join(["infotune", self.subcommand, *paths, *words])


def _plain(value: Any) -> Any:
    """Turn paths, tuples and NumPy's numbers and vectors into Python's own types."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if type(value).__module__ == "numpy":
        return value.tolist()
    if isinstance(value, list | tuple | range):
        return [_plain(each) for each in value]
    if isinstance(value, Mapping):
        return {name: _plain(each) for name, each in value.items()}
    return value


def _explained(fault: Any, spell: Callable[[str], str]) -> UsageError:
    name = spell(str(fault["loc"][0]))
    if fault["type"] == "missing":
        return UsageError(f"{name} is missing.")
    if fault["type"] == "literal_error":
        choices = fault["ctx"]["expected"].split("'")[1::2]
        return unknown("value", str(fault["input"]), choices, owner=name)
    if fault["type"] == "value_error":
        return UsageError(f"{name}: {fault['ctx']['error']}.")
    rule = fault["msg"].replace("Input", "it", 1).partition(", unable")[0]
    return UsageError(f"{name} cannot be {fault['input']!r:.60}: {rule}.")


def _recorded(value: Any) -> Any:
    """What only a program holds gets a placeholder for the file that it would be saved to."""
    if isinstance(value, str | os.PathLike):
        return public_form(str(value))
    if isinstance(value, list):
        return [_recorded(each) for each in value]
    if isinstance(value, dict) and all(isinstance(each, list) for each in value.values()):
        return value
    if isinstance(value, Code):
        return f"YOUR_FILE.py:{value.name}"
    return value if isinstance(value, int | float) else "YOUR_DATA"


def _words(flag: str, value: Any) -> list[str]:
    if isinstance(value, bool):
        return [flag] * value
    if isinstance(value, dict):
        lists = {name: ",".join(map(show, values)) for name, values in value.items()}
        words = [f"{name}={text}" if text else name for name, text in lists.items()]
        return [flag, *words] if words else []
    texts = [show(each) for each in (value if isinstance(value, list) else [value])]
    if not any("," in text for text in texts):
        texts = [",".join(texts)]
    pairs = ([f"{flag}={text}"] if text.startswith("-") else [flag, text] for text in texts)
    return [word for pair in pairs for word in pair]
