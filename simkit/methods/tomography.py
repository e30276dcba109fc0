"""Origin-destination flows from link loads. Loads are (ticks, links), NaN where missing; flows are (ticks, flows)."""

import re
from collections.abc import Sequence

import numpy as np

from simkit.compiling.fields import Floats
from simkit.methods.ems import em_step, fixed_point, quotient

SMOOTHING = 0.25  # the share of a flow that passes to each neighbouring tick
ROUNDING = 1e-5  # of a tick's largest load


def ends_of(name: str) -> tuple[str, str] | None:
    parts = re.split(r"\s*(?:-+>|→|=>|\sto\s)\s*", name.strip().casefold())
    return (parts[0], parts[1]) if len(parts) == 2 else None


class Tomography:
    """`routing` is (links, flows). Flows named `origin->destination` allow the gravity model.

    Any origin's or destination's total that the links imply is added as a link. EM treats links alike only when no
    such total is left out.
    """

    def __init__(self, routing: Floats, names: Sequence[str]) -> None:
        self.links, ends = len(routing), [ends_of(name) for name in names]
        self.totals: list[tuple[Floats, Floats]] = []  # for origins, then destinations: who belongs, and the recipe
        rows, recipes = [routing], [np.eye(self.links)]
        for side in range(2 if all(ends) else 0):
            nodes = np.array([end[side] for end in ends if end])
            members = (np.unique(nodes)[:, None] == nodes).astype(float)
            recipe = np.linalg.lstsq(routing.T, members.T)[0].T
            for own, row in zip(recipe, members):
                if (same := np.flatnonzero((routing == row).all(axis=1))).size:
                    own[:] = np.arange(self.links) == same[0]
            recipe[np.abs(recipe) < 1e-9] = 0.0
            implied = np.abs(recipe @ routing - members).max(axis=1) < 1e-8
            fresh = implied & (np.count_nonzero(recipe, axis=1) > 1)
            rows, recipes = [*rows, members[fresh]], [*recipes, recipe[fresh]]
            if implied.all():
                self.totals.append((members, recipe))
        self.routing, self.recipes = np.vstack(rows), np.vstack(recipes)

    @property
    def has_gravity(self) -> bool:
        return len(self.totals) == 2

    @staticmethod
    def _combined(loads: Floats, recipes: Floats) -> Floats:
        unknown = np.isnan(loads) @ (recipes.T != 0)
        return np.where(unknown, np.nan, np.maximum(np.nan_to_num(loads) @ recipes.T, 0.0))

    def gravity(self, loads: Floats) -> Floats:
        """Each origin's total, shared among its destinations in proportion to theirs."""
        (origins, sent), (destinations, received) = ((who, self._combined(loads, how)) for who, how in self.totals)
        pull = received @ destinations
        with np.errstate(invalid="ignore"):
            return sent @ origins * pull / np.maximum(pull @ origins.T @ origins, 1e-300)

    def em(self, loads: Floats, start: Floats | None = None, smoothing: float = 0.0, most: int = 1000) -> Floats:
        """EM at each tick, or with `smoothing` EMS along each flow's path in time. A missing load is left out."""
        counts = self._combined(loads, self.recipes).T
        known, counts = ~np.isnan(counts), np.nan_to_num(counts)
        weight = self.routing.T @ known  # the row sums (3), which differ by tick where loads are missing

        def step(theta: Floats) -> Floats:
            theta = np.where(weight > 0, quotient(em_step(self.routing.T, counts, theta), weight), theta)
            passed = smoothing * np.diff(theta, axis=1)
            theta[:, :-1] += passed
            theta[:, 1:] -= passed
            return theta

        first = np.full(weight.shape, counts.sum() / max(weight.sum(), 1.0)) if start is None else start.T
        return fixed_point(step, first * self.routing.T.any(axis=1, keepdims=True), 1e-7, most)[0].T

    def ems(self, loads: Floats) -> Floats:
        """EMS, which borrows from neighbouring ticks, then plain EM, which makes the flows add up to the loads."""
        return self.em(loads, self.em(loads, smoothing=SMOOTHING, most=3000))

    def bounds(self, loads: Floats, flows: Floats) -> tuple[Floats, Floats]:
        """The range that the loads leave each flow: no more than any of its links carries, and no less than what the
        link's other flows cannot. `flows` is a fit, whose misfit shows how far the loads contradict each other."""
        misfit = np.nan_to_num(np.abs(flows @ self.routing[: self.links].T - loads)).max(axis=1, keepdims=True)
        doubt = misfit + ROUNDING * np.nan_to_num(loads).max(axis=1, keepdims=True) + 0.5 * (loads % 1 == 0).all()
        counts, slack = self._combined(loads, self.recipes), doubt * np.abs(self.recipes).sum(axis=1)
        low, high = np.zeros(flows.shape), np.full(flows.shape, np.inf)
        with np.errstate(invalid="ignore"):
            for _ in range(4):
                for shares, count, margin in zip(self.routing, counts.T[..., None], slack.T[..., None]):
                    on = shares > 0
                    least = low[:, on] * shares[on]
                    high[:, on] = np.fmin(
                        high[:, on], (count + margin - least.sum(axis=1, keepdims=True) + least) / shares[on]
                    )
                    most = high[:, on] * shares[on]
                    low[:, on] = np.fmax(
                        low[:, on], (count - margin - most.sum(axis=1, keepdims=True) + most) / shares[on]
                    )
        return np.minimum(low, flows), np.maximum(high, flows)


def relative_error(estimate: Floats, truth: Floats) -> float:
    """The relative L1 error, where both are known."""
    known = ~np.isnan(estimate + truth)
    return float(np.abs(estimate - truth)[known].sum() / max(truth[known].sum(), 1e-300))
