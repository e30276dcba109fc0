"""How often 90% intervals cover, 200 ticks ahead: on simulated drift, and on real plant signals with no inputs."""

import numpy as np
import pandas as pd
from identification import records_in_service

import simkit

HORIZON = 200
AGENTS = ("auto", "mean_learner", "q_cover", "exponential_forgetting", "partial_forgetting", "persistence")
DRIFTING_OFFSET = {
    "type": "arx",
    "parameters": {"y_lag1": 1.2, "y_lag2": -0.4, "u_lag1": 0.5, "u_lag2": 0.2, "offset": {"walk_sd": 0.03}},
    "noise_sd": 0.3,
}


def plant_signals(folder):
    """The measurement of each refinery record and each stiction loop, a pump rig's sensors, a flow, and a dryer."""
    signals = [measured for _, _, (_, measured, _) in records_in_service(folder)]
    signals += [
        pd.read_csv(path).filter(like=".PV").iloc[:, 0] for path in sorted((folder / "isdb").glob("[A-Z]*.csv"))
    ]
    signals += list(pd.read_csv(folder / "loops" / "rotor_imbalance.csv", sep=";").iloc[:, 1:9].to_numpy().T)
    signals += [pd.read_csv(folder / "loops" / "flow_week.csv")["FT_211"][::-1]]
    signals += list(np.loadtxt(folder / "sysid" / "dryer2.dat")[:, 4:].T)
    return [np.asarray(signal, dtype=float) for signal in signals if len(signal) > 3 * HORIZON]


def coverages(environment, **keys):
    agents = {name: name for name in AGENTS} | {"q_cover": {"type": "q_cover", "q": 4}}
    result = simkit.run({"environment": environment, "horizons": [HORIZON], "agents": agents, **keys}, workers=1)
    return [result.score(name, "coverage_90").mean for name in AGENTS]


def table():
    yield ["A drifting offset", *(f"{share:.1%}" for share in coverages(DRIFTING_OFFSET, steps=5000, replications=12))]


def real_signals(folder):
    logs = [{"type": "log", "file": pd.DataFrame({"y": signal}), "target": "y"} for signal in plant_signals(folder)]
    shares = np.array([coverages(log) for log in logs])
    yield [f"Mean of {len(logs)} real signals", *(f"{share:.1%}" for share in shares.mean(axis=0))]
    yield ["The worst of them", *(f"{share:.1%}" for share in shares.min(axis=0))]
