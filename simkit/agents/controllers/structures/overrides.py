"""Tuning the PID of an override, whose set point is a limit that must not be passed.

Under external reset, a loop that is not selected behaves as if it were selected and had a set point on the safe side
of its own. Its signal is then the closed loop's response to a set point that never passes the limit. So the signal
stays within the limit, whatever the other loops do, if the closed loop's step response never turns back.
"""

import numpy as np

from simkit.agents.controllers.design.pid import Design, pid_matrices
from simkit.methods.linear import LinearModel
from simkit.methods.reaction_curve import step_responses

MOST_OVERSHOOT = 0.02  # of a step; it leaves room for noise and a model's errors within 5% of the limit
GAIN_FACTORS = (1.0, 0.85, 0.7, 0.55, 0.4, 0.25, 0.15, 0.08, 0.04)  # on the gain that rejects loads best
LEAST_RESET = 0.001  # of the reset that rejects loads best
BISECTIONS = 8


def _overshoot(plant: LinearModel, design: Design) -> float:
    """How far the closed loop's response to a unit step of the set point ever falls back. Infinite if unstable."""
    A, B, C, _ = plant.matrices
    F, G, H, J = pid_matrices(design, 1).matrices
    transition = np.block([[A + B @ J[:, :1] @ C, B @ H], [G[:, :1] @ C, F]])
    if np.abs(np.linalg.eigvals(transition)).max() > 1 + 1e-8:
        return np.inf
    closed = LinearModel(
        A=transition,
        B=np.vstack([B @ J[:, 1:], G[:, 1:]]),
        C=np.pad(C, ((0, 0), (0, len(F)))),
        D=np.zeros((1, 1)),
    )
    response = step_responses(closed)[1].ravel()
    # An inverse response falls at first, which takes the signal away from its limit.
    peaks = np.maximum.accumulate(response)
    return float((peaks - response)[peaks > MOST_OVERSHOOT].max(initial=0.0))


def _with_most_reset(plant: LinearModel, design: Design) -> Design | None:
    """The design with as much of its integral action as causes no overshoot, or None if even a little does."""
    allowed = design._replace(resets=LEAST_RESET * design.resets)
    if _overshoot(plant, allowed) > MOST_OVERSHOOT:
        return None
    too_much = design.resets
    for _ in range(BISECTIONS):
        trial = design._replace(resets=np.sqrt(allowed.resets * too_much))
        if _overshoot(plant, trial) <= MOST_OVERSHOOT:
            allowed = trial
        else:
            too_much = trial.resets
    return allowed


def without_overshoot(plant: LinearModel, design: Design) -> Design:
    """Detune a single loop's PID until it does not overshoot, keeping as much integral gain as possible.

    Parameters
    ----------
    plant
        From the loop's command to its reading.
    design
        The tuning for loads. It is returned as it is if it does not overshoot, or if every tuning does, as on an
        unstable plant.
    """
    if _overshoot(plant, design) <= MOST_OVERSHOOT:
        return design
    candidates = [_with_most_reset(plant, design._replace(gains=factor * design.gains)) for factor in GAIN_FACTORS]
    return max(filter(None, candidates), key=lambda found: abs(found.gains[0] * found.resets[0]), default=design)
