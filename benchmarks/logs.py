"""`auto`, with no model, against ARX(2,2,1) least squares with the best factor in hindsight, on public logs."""

import numpy as np

import simkit

LOGS = {
    "Heat exchanger": ("sysid/exchanger.dat", 3, [2], []),
    "Hair dryer": ("sysid/dryer.dat", 2, [1], []),
    "Gas furnace": ("sysid/gas-furnace.csv", "CO2", ["InputGasRate"], []),
    "Stirred tank": ("sysid/cstr.dat", 3, [2], []),
    "Glass furnace": ("sysid/glassfurnace.dat", 5, [2, 3, 4], []),
    "Cascaded tanks": ("sysid/dataBenchmark.csv", "yEst", ["uEst"], []),
    "Bank calls": ("traffic/bank_calls.csv", "Calls", [], ["DateTime"]),
    "Metro traffic": ("traffic/Metro_Interstate_Traffic_Volume.csv", "traffic_volume", [], ["date_time"]),
}
FACTORS = [0.8, 0.85, 0.9, 0.95, 0.98, 0.99, 0.995, 0.999, 1.0]


def table(folder):
    rivals = {str(factor): {"type": "exponential_forgetting", "forgetting": factor} for factor in FACTORS}
    ratios = []
    for name, (file, target, inputs, time) in LOGS.items():
        environment = {"type": "log", "file": folder / file, "target": target, "inputs": inputs, "time": time}
        scenario = {"environment": environment, "horizons": [1, 12], "agents": {"auto": "auto", **rivals}}
        scores = simkit.run(scenario).scores
        rmse = scores.query("metric == 'rmse' and horizon == 1").set_index("agent")["mean"]
        auto = rmse["auto"]
        best_rival = rmse.drop("auto").min()
        ratios.append(auto / best_rival)
        coverage = scores.query("metric == 'coverage_90' and agent == 'auto'")["mean"]
        shares = [f"{share:.1%}" for share in coverage]
        yield name, f"{auto:.3g}", f"{best_rival:.3g}", f"{auto / best_rival:.2f}", *shares
    yield "**geometric mean**", "", "", f"**{np.exp(np.log(ratios).mean()):.3f}**", "", ""
