"""From the cells of `--time` to numbers that have their order."""

import warnings

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.tseries.api import guess_datetime_format

from infotune.data.custom.labels import LabelColumn, as_number

# pandas guesses none of these. The first would pass for numbers, in another order.
_LIKE_NUMBERS = ("%m.%Y", "%Y.%m", "%d%m%Y", "%m%d%Y", "%m%Y")
_MONTHS, _CLOCKS = ("%m/%Y", "%m-%Y", "%b %Y", "%B %Y"), ("%I:%M %p", "%I:%M:%S %p")
_YEARS = (1900, 2100)  # that a guessed format must give
_CELLS_TO_GUESS_FROM = 20


def read_times(column: LabelColumn, asked: str | None) -> NDArray:
    places, distinct = pd.factorize(np.array(column.cells, object))
    cells = distinct.tolist()
    if not asked:
        return np.asarray(_guessed(cells, column)[places])
    if (times := _parsed(cells, asked)).hasnans:
        problem = f"does not fit --time-format '{asked}'. Correct one of them."
        raise column.refuse(cells[times.isna().argmax()], problem)
    return np.asarray(times.asi8[places])


def _guessed(cells: list[str], column: LabelColumn) -> NDArray:
    """All formats that fit the whole column must give it the same order."""
    some = cells[:: 1 + len(cells) // _CELLS_TO_GUESS_FROM]
    are_numbers = None not in map(as_number, some)
    if not (are_numbers or (times := _parsed(cells, "ISO8601")).hasnans):
        return np.asarray(times.asi8)
    formats = _LIKE_NUMBERS if are_numbers else _formats_for(some)
    likely = (each for each in formats if _are_plausible(_parsed(some, each)).mean() > 0.5)
    readings = {each: _parsed(cells, each) for each in likely}
    fitting = {name: times.asi8 for name, times in readings.items() if _are_plausible(times).all()}
    if len({np.argsort(times, kind="stable").tobytes() for times in fitting.values()}) > 1:
        either = " or ".join(f"'{name}'" for name in fitting)
        raise column.refuse(cells[0], f"may be {either}. Name one with --time-format.")
    if fitting:
        return np.asarray(next(iter(fitting.values())))
    numbers = np.array([*map(as_number, cells)], float)
    read = max(map(_are_plausible, readings.values()), key=np.sum, default=~np.isnan(numbers))
    if not read.all():
        cure = "Write all alike, and pass a --time-format such as '%d/%m/%y %H:%M'."
        raise column.refuse(cells[read.argmin()], f"is no clear time. {cure}")
    return numbers


def _formats_for(cells: list[str]) -> list[str]:
    def guesses(texts: list[str]) -> list[str]:
        with warnings.catch_warnings(action="ignore"):  # that a text has the other order
            found = [guess_datetime_format(text, day) for day in (True, False) for text in texts]
        # Nobody writes the year, the day and then the month.
        return [each for each in found if each and not (each[:2] == "%Y" and "%d" in each[:5])]

    dates = guesses([cell.rsplit(maxsplit=2)[0] for cell in cells])
    with_clocks = (f"{date} {clock}" for date in dates for clock in _CLOCKS)
    return [*dict.fromkeys(["ISO8601", *guesses(cells), *with_clocks, *_MONTHS])]


def _parsed(cells: list[str], format: str) -> pd.DatetimeIndex:
    return pd.to_datetime(cells, format=format, utc=True, errors="coerce")


def _are_plausible(times: pd.DatetimeIndex) -> NDArray:
    return np.asarray((_YEARS[0] <= times.year) & (times.year <= _YEARS[1]))
