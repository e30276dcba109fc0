"""The base of every block of settings, and the field types they share."""

import functools
import os
from collections.abc import Collection, Mapping
from typing import Annotated, Any, ClassVar, Literal, Self, get_args, get_origin

import numpy as np
from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    GetJsonSchemaHandler,
    PlainValidator,
    TypeAdapter,
    model_validator,
)
from pydantic.json_schema import JsonSchemaValue
from pydantic_core import CoreSchema

from simkit.compiling.properties import cached_property
from simkit.core.config import limits
from simkit.core.config.docstrings import field_docstrings
from simkit.core.config.errors import InputError, suggest

# What textbooks and other tools call some of the keys.
USUAL_SYNONYMS = {
    "Q": "process_noise",
    "R": "measurement_noise",
    "Ts": "dt",
    "x0": "initial_mean",
    "num": "numerator",
    "den": "denominator",
    "lambda": "forgetting",
    "order": "q",
    "plant": "environment",
}


class Settings(BaseModel):
    """A block of scenario keys, which are declared once for validation, the JSON Schema and the manual.

    A docstring under a field documents it.
    """

    model_config = ConfigDict(
        ignored_types=(cached_property,),
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        defer_build=True,
        coerce_numbers_to_str=True,
    )

    # Keys that act only beside another, each with that other. It counts as there even at 0, as in a sweep.
    needs: ClassVar[dict[str, str]] = {}

    def inert_keys(self, supplied: Collection[str]) -> dict[str, str]:
        """The keys that the other settings leave without effect, each with words that follow "has no effect".

        `supplied` are the keys that the scenario gives to each agent that leaves them out.
        """
        return {
            key: f"without `{needed}`; give that too, or remove this"
            for key, needed in self.needs.items()
            if needed not in self.model_fields_set or getattr(self, needed) is None
        }

    @classmethod
    def __get_pydantic_json_schema__(cls, core_schema: CoreSchema, handler: GetJsonSchemaHandler) -> JsonSchemaValue:
        """Describe each field by its docstring. Pydantic's own option would read the source at every import."""
        schema = handler(core_schema)
        properties = handler.resolve_ref_schema(schema).get("properties", {})
        for name, docstring in field_docstrings(cls).items():
            key = cls.model_fields[name].alias or name
            if key in properties:
                properties[key]["description"] = docstring
        return schema

    def __deepcopy__(self, memo: dict[int, object] | None = None) -> Self:
        return self  # it is frozen

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, given: Any) -> Any:
        if isinstance(given, Mapping):
            for key, value in given.items():
                if key not in cls.model_fields:
                    synonym = USUAL_SYNONYMS.get(key, "")
                    meant = synonym if synonym in cls.model_fields else key
                    raise InputError(f"is not a known key; {suggest(meant, cls.model_fields)}", str(key))
                if isinstance(value, bool) and cls.model_fields[key].annotation is not bool:
                    raise InputError(f"is {str(value).lower()}; this key is not a switch.", key)
            for key, choices in _required_choices(cls).items():
                if key not in given:
                    raise InputError(f"is missing; add it, as {' or '.join(choices)}.", key)
        return given


@functools.cache
def _required_choices(settings: type[Settings]) -> dict[str, tuple[str, ...]]:
    """The keys that have no default and take one of a few words, each with those words."""
    return {
        key: get_args(field.annotation)
        for key, field in settings.model_fields.items()
        if field.is_required() and get_origin(field.annotation) is Literal
    }


def _factor(value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float | np.number) or not 0 < value <= 1:
        raise InputError(f"is {value!r}; it must be in (0, 1].")
    return float(value)


def as_list(value: object) -> list[Any]:
    """Let one item stand for a list of one."""
    if isinstance(value, np.ndarray):
        value = value.tolist()
    return list(value) if isinstance(value, list | tuple | range) else [value]


def as_rows(value: object, most: int = limits.MODEL_STATES) -> list[list[object]]:
    """Let a number or one row stand for a matrix."""
    if max(value.shape if isinstance(value, np.ndarray) else [len(as_list(value))], default=0) > most:
        raise InputError(f"is past the limit of {most:,} states; reduce the model first.")
    rows = as_list(value)
    if not rows or not all(isinstance(row, list | tuple | np.ndarray) for row in rows):
        rows = [rows]
    if not len(rows[0]) or any(len(row) != len(rows[0]) for row in rows):
        raise InputError("must be a matrix: a list of rows, all of one length.")
    return [as_list(row) for row in rows]


def one_or_many(item: Any) -> BeforeValidator:
    """Annotates a list field that also takes a single item."""
    return BeforeValidator(as_list, json_schema_input_type=item | list[item])


def number_or_named(item: Any) -> PlainValidator:
    """Annotates a field that takes one number for all, or a mapping from names to numbers."""

    @functools.cache  # making an adapter is slow, so it waits for the first use
    def adapter(is_named: bool) -> TypeAdapter[float | dict[str, float]]:
        return TypeAdapter(dict[str, item] if is_named else item, config=ConfigDict(allow_inf_nan=False))

    def validate(given: object) -> float | dict[str, float]:
        return adapter(isinstance(given, Mapping)).validate_python(given)

    return PlainValidator(validate, json_schema_input_type=item | dict[str, item])


Factor = Annotated[float, PlainValidator(_factor, json_schema_input_type=Annotated[float, Field(gt=0, le=1)])]
Probability = Annotated[float, Field(ge=0, le=1)]
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
Numbers = Annotated[list[float], one_or_many(float)]
Matrix = Annotated[
    list[list[float]], BeforeValidator(as_rows, json_schema_input_type=float | list[float] | list[list[float]])
]


class Typed(Settings):
    """Settings that are chosen by their `type` key."""

    type: str = ""

    def written(self) -> dict[str, Any]:
        """As a scenario would give them."""
        return self.model_dump(mode="json", exclude_none=True)


PathText = Annotated[str, BeforeValidator(lambda given: os.fspath(given) if isinstance(given, os.PathLike) else given)]
