"""Origin-destination flows from link loads. Loads are (ticks, links), NaN where missing; flows are (ticks, flows)."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from simkit.compiling.fields import Floats
from simkit.compiling.properties import cached_property
from simkit.methods.dense import TINY
from simkit.methods.ems import em_step, fixed_point, quotient

SMOOTHING = 0.25  # the share of a flow that passes to each neighbouring tick
# The share of the way to the gravity estimate that an EMS step goes, in logarithms. The heaviest is tried first.
GRAVITY_WEIGHTS = (0.1, 0.01, 0.003, 0.001, 0.0003, 0.0)
TRIAL_ROWS = 300  # the newest, on which the weight is chosen
TRIAL_STEPS = 300  # for each weight, going on from the last
TRIAL_FIT_STEPS = 30
CONFIDENCE = 0.9  # one-sided, that the prior helps; a wrong prior can double the error
ROUNDING = 1e-5  # of a tick's largest load


RECIPE_ROUNDING = 1e-9  # a smaller weight of a link in a total is zero
IMPLIED = 1e-8  # the error within which the links add up to a node's total
INDEPENDENT = 1e-6  # the error beyond which the nodes' totals do not add up to a link
EM_TOLERANCE = 1e-7  # the relative change of the flows at which EM stops
EMS_STEPS = 3000  # at most
TIGHTENING_PASSES = 4  # over the links, for the bounds of the flows


class NodeTotals(NamedTuple):
    """The totals of the origins, or of the destinations."""

    members: Floats  # (nodes, flows): 1 where a flow counts towards a node's total
    recipes: Floats  # (nodes, links): the weights with which the loads come nearest to it


def _node_totals_of(nodes: Sequence[str], routing: Floats) -> NodeTotals:
    """`nodes` names each flow's origin, or each flow's destination."""
    members = (np.unique(nodes)[:, None] == np.array(nodes)).astype(float)
    recipes = np.linalg.lstsq(routing.T, members.T)[0].T
    for node, member_flows in enumerate(members):
        # A link that carries just this total is the best recipe, since it needs no other load.
        same_links = np.flatnonzero((routing == member_flows).all(axis=1))
        if same_links.size:
            recipes[node] = 0.0
            recipes[node, same_links[0]] = 1.0
    recipes[np.abs(recipes) < RECIPE_ROUNDING] = 0.0
    return NodeTotals(members, recipes)


def ends_of(name: str) -> tuple[str, str] | None:
    """The origin and the destination in a flow's name, if it has them."""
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
        self.totals: list[NodeTotals] = []  # of the origins and then the destinations, where the links imply them all
        self.routing = routing
        self.recipes = np.eye(self.links)  # for each row of that, the weights of the measured loads

        ends = [pair for pair in map(ends_of, names) if pair]
        if len(ends) < len(names):
            return
        for nodes in zip(*ends):
            totals = _node_totals_of(nodes, routing)
            is_implied = np.abs(totals.recipes @ routing - totals.members).max(axis=1) < IMPLIED
            takes_several_links = np.count_nonzero(totals.recipes, axis=1) > 1
            is_added = is_implied & takes_several_links
            self.routing = np.vstack([self.routing, totals.members[is_added]])
            self.recipes = np.vstack([self.recipes, totals.recipes[is_added]])
            if is_implied.all():
                self.totals.append(totals)

    @property
    def has_gravity(self) -> bool:
        return len(self.totals) == 2

    @staticmethod
    def _combined(loads: Floats, recipes: Floats) -> Floats:
        """Weighted sums of the loads, which are NaN where they need a missing one."""
        is_needed = recipes.T != 0
        is_unknown = np.isnan(loads) @ is_needed
        return np.where(is_unknown, np.nan, np.maximum(np.nan_to_num(loads) @ recipes.T, 0.0))

    def _node_totals(self, loads: Floats) -> list[Floats]:
        """What each origin sends, and what each destination receives."""
        return [self._combined(loads, recipe) for _, recipe in self.totals]

    def _shared_by_gravity(self, sent: Floats, received: Floats) -> Floats:
        origins, destinations = (totals.members for totals in self.totals)
        attraction = received @ destinations
        with np.errstate(invalid="ignore"):
            return (sent / np.maximum(attraction @ origins.T, TINY)) @ origins * attraction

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
        return fixed_point(step, first * is_counted, EM_TOLERANCE, most)[0].T

    def ems(self, loads: Floats, gravity_weight: float = 0.0) -> Floats:
        """EMS, which borrows from neighbouring ticks, then plain EM, which makes the flows add up to the loads."""
        smooth = self.em(loads, smoothing=SMOOTHING, most=EMS_STEPS, gravity_weight=gravity_weight)
        return self.em(loads, start=smooth)

    @cached_property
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
        explained = links @ np.linalg.pinv(self._totals_routing) @ self._totals_routing
        is_inner = np.abs(links - explained).max(axis=1) > INDEPENDENT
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

    def _load_uncertainty(self, loads: Floats, flows: Floats) -> Floats:
        """How far each tick's loads may be wrong: by the misfit of `flows`, and by rounding."""
        misfits = np.abs(flows @ self.routing[: self.links].T - loads)
        uncertainty = np.nan_to_num(misfits).max(axis=1, keepdims=True)
        uncertainty += ROUNDING * np.nan_to_num(loads).max(axis=1, keepdims=True)
        if np.all(loads % 1 == 0):
            uncertainty += 0.5
        return uncertainty

    def bounds(self, loads: Floats, flows: Floats) -> tuple[Floats, Floats]:
        """The range that the loads leave each flow, by interval propagation.

        A flow is no more than any of its links carries, and no less than what the link's other flows cannot. `flows` is
        a fit, whose misfit shows how far the loads contradict each other.
        """
        counts = self._combined(loads, self.recipes)
        margins = self._load_uncertainty(loads, flows) * np.abs(self.recipes).sum(axis=1)
        low = np.zeros(flows.shape)
        high = np.full(flows.shape, np.inf)
        with np.errstate(invalid="ignore"):
            for _ in range(TIGHTENING_PASSES):
                for link, all_shares in enumerate(self.routing):
                    carried = all_shares > 0
                    shares = all_shares[carried]
                    largest_load = counts[:, [link]] + margins[:, [link]]
                    smallest_load = counts[:, [link]] - margins[:, [link]]
                    ceilings = _left_over(largest_load, low[:, carried] * shares) / shares
                    high[:, carried] = np.fmin(high[:, carried], ceilings)
                    floors = _left_over(smallest_load, high[:, carried] * shares) / shares
                    low[:, carried] = np.fmax(low[:, carried], floors)
        return np.minimum(low, flows), np.maximum(high, flows)


def _left_over(load: Floats, parts: Floats) -> Floats:
    """For each part of a load, what is left once all the other parts are taken out."""
    return load - parts.sum(axis=1, keepdims=True) + parts


def relative_error(estimate: Floats, truth: Floats) -> float:
    """The relative L1 error, where both are known."""
    known = ~np.isnan(estimate + truth)
    return float(np.abs(estimate - truth)[known].sum() / max(truth[known].sum(), TINY))
