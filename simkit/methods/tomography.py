"""Origin-destination flows from link loads. Loads are (ticks, links), NaN where missing; flows are (ticks, flows)."""

import functools
import re
from collections.abc import Sequence

import numpy as np
from scipy import special

from simkit.compiling.fields import Floats
from simkit.methods.ems import em_step, fixed_point, quotient

SMOOTHING = 0.25  # the share of a flow that passes to each neighbouring tick
# The share of the way to the gravity estimate that an EMS step goes, in logarithms. The heaviest is tried first.
GRAVITY_WEIGHTS = (0.1, 0.01, 0.003, 0.001, 0.0003, 0.0)
TRIAL_ROWS = 300  # the newest, on which the weight is chosen
TRIAL_STEPS = 300  # for each weight, going on from the last
TRIAL_FIT_STEPS = 30
CONFIDENCE = 0.9  # one-sided, that the prior helps; a wrong prior can double the error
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
        self.names = names
        self.links = len(routing)
        ends = [ends_of(name) for name in names]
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

    def _node_totals(self, loads: Floats) -> list[Floats]:
        """What each origin sends, and what each destination receives."""
        return [self._combined(loads, recipe) for _, recipe in self.totals]

    def _shared_by_gravity(self, sent: Floats, received: Floats) -> Floats:
        (origins, _), (destinations, _) = self.totals
        pull = received @ destinations
        with np.errstate(invalid="ignore"):
            return (sent / np.maximum(pull @ origins.T, 1e-300)) @ origins * pull

    def gravity(self, loads: Floats) -> Floats:
        """Each origin's total, shared among its destinations in proportion to theirs."""
        return self._shared_by_gravity(*self._node_totals(loads))

    def _gravity_of(self, flows: Floats) -> Floats:
        """The same, from the totals of these flows, which are known even where a load is missing."""
        return self._shared_by_gravity(*(flows @ members.T for members, _ in self.totals))

    def tomogravity(self, loads: Floats) -> Floats:
        """The flows that explain the loads and are nearest to gravity's (Zhang, Roughan, Duffield and Greenberg, 2003).

        The distance is that of least squares, with each flow's variance in proportion to its size. EM then restores the
        loads where a flow had to be raised to zero.
        """
        prior = self.gravity(loads)
        if (lacks_totals := np.isnan(prior).any(axis=1)).any():
            prior[lacks_totals] = self._gravity_of(self.em(loads[lacks_totals], most=TRIAL_STEPS))
        counts = self._combined(loads, self.recipes)
        flows = prior.copy()
        for row, (expected, measured) in enumerate(zip(prior, counts)):
            known = ~np.isnan(measured)
            routing = self.routing[known]
            covariance = expected[:, None] * routing.T
            multipliers = np.linalg.lstsq(routing @ covariance, measured[known] - routing @ expected)[0]
            flows[row] += covariance @ multipliers
        return self.em(loads, np.maximum(flows, ROUNDING * prior), most=TRIAL_STEPS)

    def em(
        self,
        loads: Floats,
        start: Floats | None = None,
        smoothing: float = 0.0,
        most: int = 1000,
        gravity_weight: float = 0.0,
    ) -> Floats:
        """EM at each tick, or with `smoothing` EMS along each flow's path in time. A missing load is left out.

        With a `gravity_weight`, each step also takes a geometric mixture with the gravity estimate, as a prior.
        """
        counts = self._combined(loads, self.recipes).T
        row_sums = self.routing.T @ ~np.isnan(counts)  # (3), which differ by tick where loads are missing
        counts = np.nan_to_num(counts)

        def step(theta: Floats) -> Floats:
            theta = np.where(row_sums > 0, quotient(em_step(self.routing.T, counts, theta), row_sums), theta)
            passed = smoothing * np.diff(theta, axis=1)
            theta[:, :-1] += passed
            theta[:, 1:] -= passed
            if gravity_weight:
                theta *= quotient(self._gravity_of(theta.T).T, theta) ** gravity_weight
            return theta

        first = np.full(row_sums.shape, counts.sum() / max(row_sums.sum(), 1.0)) if start is None else start.T
        is_counted = self.routing.T.any(axis=1, keepdims=True)
        return fixed_point(step, first * is_counted, 1e-7, most)[0].T

    def ems(self, loads: Floats, gravity_weight: float = 0.0) -> Floats:
        """EMS, which borrows from neighbouring ticks, then plain EM, which makes the flows add up to the loads."""
        return self.em(loads, self.em(loads, smoothing=SMOOTHING, most=3000, gravity_weight=gravity_weight))

    @functools.cached_property
    def _inner_rank(self) -> int:
        """How many independent things the links tell beyond the nodes' totals."""
        return int(np.linalg.matrix_rank(self.routing) - np.linalg.matrix_rank(self._totals_routing))

    @property
    def can_test_gravity(self) -> bool:
        return self.has_gravity and self._inner_rank > 1

    @property
    def _totals_routing(self) -> Floats:
        return np.vstack([members for members, _ in self.totals])

    def gravity_weight(self, loads: Floats) -> float:
        """Choose the weight of the gravity prior by validation, from the loads alone.

        The flows are estimated from the nodes' totals, with every other link held out. The weight that best predicts
        those links is taken, if a paired t test over the links shows that it beats no prior at all. Otherwise it is 0.
        """
        if not self.can_test_gravity:
            return 0.0
        loads = loads[-TRIAL_ROWS:]
        totals = np.hstack(self._node_totals(loads))
        from_totals = Tomography(self._totals_routing, self.names)
        links = self.routing[: self.links]
        is_inner = (
            np.abs(links - links @ np.linalg.pinv(self._totals_routing) @ self._totals_routing).max(axis=1) > 1e-6
        )
        smooth = None
        errors = {}
        for weight in GRAVITY_WEIGHTS:
            smooth = from_totals.em(totals, smooth, SMOOTHING, TRIAL_STEPS, weight)
            flows = from_totals.em(totals, smooth, most=TRIAL_FIT_STEPS)
            errors[weight] = np.nansum(np.abs(flows @ links.T - loads), axis=0)[is_inner]
        best = min(errors, key=lambda weight: errors[weight].sum())
        gains = errors[0.0] - errors[best]
        standard_error = gains.std(ddof=1) / np.sqrt(self._inner_rank)  # links that others imply add no evidence
        return best if gains.mean() > special.stdtrit(self._inner_rank - 1, CONFIDENCE) * standard_error else 0.0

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
