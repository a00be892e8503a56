"""Turn the readers of options into argparse's types."""

import argparse
from collections.abc import Callable
from typing import Any

from infotune.search.options import READERS


def checked(read: Callable[[str], Any]) -> Callable[[str], Any]:
    """Wrap a reader, since argparse would replace the text of its `ValueError`."""

    def wrapped(text: str) -> Any:
        try:
            return read(text)
        except ValueError as error:
            raise argparse.ArgumentTypeError(str(error)) from None

    return wrapped


def type_of(option: str) -> Callable[[str], Any]:
    return checked(READERS[option])
