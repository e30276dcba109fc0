"""How each loop of a structure is wired, and the checks of that."""

import difflib
import graphlib
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import (
    Field,
    SerializerFunctionWrapHandler,
    ValidatorFunctionWrapHandler,
    model_serializer,
    model_validator,
)
from pydantic.json_schema import SkipJsonSchema

from simkit.core.config.errors import InputError, suggest, under
from simkit.core.config.registry import AGENTS
from simkit.core.config.settings import Numbers, Settings, one_or_many
from simkit.environments.plants.plant import Limits
from simkit.interfaces.context import Context
from simkit.interfaces.roles import ControllerSettings

Junction = tuple[str, ...]  # what a loop moves


class Loop(Settings):
    """One loop of a structure. It is a `pid` unless it has a `type`, and it also takes the keys of that type."""

    model_config = {"json_schema_extra": {"additionalProperties": True}}

    measures: str
    """An output."""
    moves: Annotated[list[str], one_or_many(str)] = Field(min_length=1)
    """An input, another loop's set point by that loop's name, or several inputs in split range. Those open in turn
    from their lower limits, as far as they act the same way."""
    setpoint: float | None = None
    """Its own, in place of the scenario's for that output."""
    select: Literal["low", "high"] | None = None
    """Where loops move the same thing, whether this one takes over when its command is the lower or the higher."""
    ratio_to: str | None = None
    """A signal. The loop's set point is then a ratio to that."""
    valve_gains: Numbers | None = None
    """In split range, each input's effect on the output. By default, as in the nominal model."""
    limits: Limits = Limits()
    """On the set point that it gives to another loop."""
    controller: SkipJsonSchema[Any] = None

    @model_validator(mode="wrap")
    @classmethod
    def _part_keys(cls, given: object, validate: ValidatorFunctionWrapHandler) -> Any:
        if not isinstance(given, Mapping):
            return validate(given)
        wiring = {key: value for key, value in given.items() if key in cls.model_fields and key != "controller"}
        keys = {key: value for key, value in given.items() if key not in wiring}
        unused_keys = list(cls.model_fields.keys() - {"controller", *wiring})
        for key in keys:
            if close := difflib.get_close_matches(str(key), unused_keys, n=1, cutoff=0.8):
                raise InputError(f"is not a known key; did you mean {close[0]}?", key)
        controller = AGENTS.parse({"type": "pid", **keys})
        if not isinstance(controller, ControllerSettings) or controller.type == "loops":
            raise InputError(
                f"is {controller.type}, which cannot be one loop; use pid, adaptive_pid or predictive.", "type"
            )
        return validate(wiring | {"controller": controller})

    @model_serializer(mode="wrap")
    def _joined_keys(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        wiring = dump(self.model_copy(update={"controller": None}))
        given_keys = self.model_fields_set - {"controller"}
        given_wiring = {key: value for key, value in wiring.items() if key in given_keys}
        return given_wiring | self.controller.written()

    @property
    def junction(self) -> Junction:
        return tuple(self.moves)


def _check_names(loop: Loop, loops: Mapping[str, Loop], context: Context) -> None:
    if loop.measures not in context.targets:
        raise InputError(
            f"is {loop.measures}, which is not an output; {suggest(loop.measures, context.targets)}", "measures"
        )
    movable = [*context.moved, *loops] if len(loop.moves) == 1 else context.moved
    for name in loop.moves:
        if name not in movable or loop.moves.count(name) > 1:
            kind = "an input to move or a loop" if len(loop.moves) == 1 else "a different input to move"
            raise InputError(
                f"has {name}, which is not {kind}; {suggest(name, set(movable) - set(loop.moves))}", "moves"
            )
    if loop.ratio_to not in (None, *context.signals):
        raise InputError(f"is not a signal; {suggest(loop.ratio_to, context.signals)}", "ratio_to")
    if loop.valve_gains and (
        len(loop.valve_gains) != len(loop.moves) or len(loop.moves) < 2 or not all(loop.valve_gains)
    ):
        raise InputError("needs a number that is not 0 for each input of a split range.", "valve_gains")
    if loop.limits != Limits() and inner_of(loop, loops, context) is None:
        raise InputError("is for a loop that moves a set point; give an input's limits to the plant.", "limits")


def inner_of(loop: Loop, loops: Mapping[str, Loop], context: Context) -> str | None:
    """The loop whose set point it moves. An input goes before a loop of the same name."""
    return loop.moves[0] if loop.moves[0] in loops and loop.moves[0] not in context.moved else None


def _check_junction(name: str, loops: Mapping[str, Loop], context: Context) -> None:
    """Check that loops which move the same thing have a selector."""
    loop = loops[name]
    names = list(loops)
    rivals = [other for other in names if other != name and set(loops[other].moves) & set(loop.moves)]
    for rival in rivals:
        if loops[rival].moves != loop.moves:
            raise InputError(f"overlaps with what {rival} moves; give both the same list, or separate ones.", "moves")
        has_selector = loop.select or loops[rival].select
        if not has_selector and names.index(rival) < names.index(name):
            cure = "give the one that overrides `select: low` or `select: high`"
            raise InputError(f"has {', '.join(loop.moves)}, which {rival} moves too; {cure}.", "moves")
    if loop.select and not rivals:
        raise InputError(f"has no effect, since no other loop moves {loop.moves[0]}; remove it.", "select")


def _check_setpoint(name: str, loops: Mapping[str, Loop], context: Context) -> None:
    """Check that a loop's set point has one source."""
    loop = loops[name]
    outer = [other for other in loops if inner_of(loops[other], loops, context) == name]
    if outer and loop.setpoint is not None:
        raise InputError(f"has no effect, since {outer[0]} moves this loop's set point; remove it.", "setpoint")
    if not outer and loop.setpoint is None and loop.measures in context.loop.measured:
        message = f"is missing, and the scenario has none for {loop.measures}; give it here or there."
        raise InputError(message, "setpoint")


def _cascade_depths(loops: Mapping[str, Loop], context: Context) -> dict[str, int]:
    """Return how many loops lie inside each."""
    inside = {}
    for name, loop in loops.items():
        inner = inner_of(loop, loops, context)
        inside[name] = [] if inner is None else [inner]
    try:
        innermost_first = list(graphlib.TopologicalSorter(inside).static_order())
    except graphlib.CycleError as error:
        cycle = error.args[1][::-1]
        message = f"makes a cycle, {' → '.join(cycle)}; the innermost loop must move an input."
        raise InputError(message, "loops", cycle[0], "moves") from None
    depths: dict[str, int] = {}
    for name in innermost_first:
        depths[name] = depths[inside[name][0]] + 1 if inside[name] else 0
    return depths


def outermost_first(loops: Mapping[str, Loop], context: Context) -> list[str]:
    """Check the wiring, and give the order in which the loops act. At a junction, the selectors come last."""
    for name, loop in loops.items():
        with under("loops", name):
            _check_names(loop, loops, context)
    depths = _cascade_depths(loops, context)
    for name in loops:
        with under("loops", name):
            _check_junction(name, loops, context)
            _check_setpoint(name, loops, context)
    return sorted(loops, key=lambda name: (-depths[name], bool(loops[name].select), bool(loops[name].ratio_to)))
