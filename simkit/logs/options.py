"""What a user may say about a file, where the file alone does not settle it."""

import codecs
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator

from simkit.core.config.errors import InputError
from simkit.core.config.settings import Settings, as_list
from simkit.logs.units import TIME_UNITS, UNKNOWN, time_unit_in


def _encoding(name: str) -> str:
    try:
        "".encode(name)
        return "utf-8-sig" if codecs.lookup(name).name == "utf-8" else name
    except (LookupError, ValueError):
        raise InputError(f"is {name!r}, which is not an encoding; try utf-8, cp1252 or utf-16.") from None


def _separator(name: str | None) -> str | None:
    name = {"tab": "\t", "\\t": "\t", "space": " "}.get(name or "", name)
    if name is not None and (len(name) != 1 or name in '"\r\n'):
        raise InputError(f"is {name!r}; give one character, or the word tab or space.")
    return name


def _time_unit(name: str | None) -> str | None:
    if name is None or name == UNKNOWN:
        return name
    unit = time_unit_in(name)
    if unit is None:
        raise InputError(f"is {name!r}; choose from {', '.join(TIME_UNITS)}.")
    return unit.name


Encoding = Annotated[str, AfterValidator(_encoding)]


class Reading(Settings):
    missing: Annotated[list[str], BeforeValidator(as_list, json_schema_input_type=Any)] = []
    """Numbers that stand for a missing value. An empty cell always does, and so does a word among numbers."""
    time_unit: Annotated[str | None, AfterValidator(_time_unit)] = None
    """Of times that are bare numbers: `ms`, `s`, `min`, `h`, `day`, `epoch-s`, `epoch-ms` or `excel`. By default, the
    one in the header or in a row of units. `unknown` leaves the numbers as they are."""
    encoding: Encoding = "utf-8-sig"
    """Of a text file."""
    separator: Annotated[str | None, AfterValidator(_separator)] = None
    """Between the columns of a text file. By default it is found."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark, where numbers such as 1,234 leave it open."""
    date_order: Literal["dmy", "mdy", "ymd"] | None = None
    """The order of day, month and year, where dates such as 01/02/2024 leave it open."""
    timezone: str | None = None
    """Of stamps in local time, such as Europe/Paris. It undoes daylight saving."""
    sheet: str | None = None
    """Of a workbook. By default, the one that has the named columns."""

    def given(self) -> dict[str, object]:
        """The options for reading that are not at their defaults."""
        values = {key: getattr(self, key) for key in Reading.model_fields}
        return {key: value for key, value in values.items() if value != Reading.model_fields[key].default}
