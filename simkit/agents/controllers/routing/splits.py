"""The splits of a network, as the names of its signals give them."""

from typing import NamedTuple

import numpy as np

from simkit.compiling.fields import Ints, Setting
from simkit.core.config.errors import InputError
from simkit.interfaces.context import Context

TO = "_to_"


class Branch(NamedTuple):
    input: int
    station: str


class Splits(NamedTuple):
    """Branches are numbered split by split."""

    first_branches: Setting[Ints]  # of each split, and then the number of branches
    inputs: Setting[Ints]  # of each branch
    present_columns: Setting[Ints]


def find_splits(context: Context) -> dict[str, list[Branch]]:
    """By origin. An input `<origin>_to_<station>` is a branch if there is an output `<station>_present`."""
    outputs = set(context.targets)
    splits: dict[str, list[Branch]] = {}
    for number, name in enumerate(context.moved):
        cuts = [place for place in range(len(name)) if name.startswith(TO, place)]
        ends = [(name[:cut], name[cut + len(TO) :]) for cut in cuts]
        for origin, station in ends:
            if f"{station}_present" in outputs and f"{origin}_departures" in outputs:
                splits.setdefault(origin, []).append(Branch(number, station))
                break
    if not splits:
        cure = "give a station a `split`, in place of its `next`, or give a `network` more `paths`."
        raise InputError(f"has nothing to route; {cure}")
    return splits


def all_branches(splits: dict[str, list[Branch]]) -> list[Branch]:
    return [branch for branches in splits.values() for branch in branches]


def compiled_splits(splits: dict[str, list[Branch]], context: Context) -> Splits:
    branches = all_branches(splits)
    return Splits(
        first_branches=np.cumsum([0, *map(len, splits.values())]),
        inputs=np.array([branch.input for branch in branches]),
        present_columns=np.array(context.columns([f"{branch.station}_present" for branch in branches])),
    )
