"""Print the manual's tables of measurements."""

import argparse
import importlib
import inspect
import os
from pathlib import Path

FAR_AHEAD = ("`auto`", "`mean_learner`", "`q_cover`", "Exponential forgetting", "Partial forgetting", "Persistence")

# Each table's function, and its header.
TABLES = {
    "peers": ("peers.table", "Work | simkit | Peer | Its time | simkit's speed"),
    "padasip": ("peers.whole_run", "Work | simkit | Peer | Its time | simkit's speed"),
    "agents": ("waiting.agents", "Agent | On | Small study | Large study, a tick | Streaming, a tick"),
    "c": ("waiting.exported_c", "Agent | Exporting | A tick in C | Memory"),
    "environments": ("waiting.environments", "Environment | In | Small study | Large study, a tick"),
    "tools": ("waiting.tools", "Tool | Small input | Time | Large input | Time"),
    "commands": ("commands.table", "Command | Time"),
    "equations": ("nonlinear.table", "Work | simkit | Peer | Its time | simkit's speed"),
    "fmu": ("units.table", "Work | simkit | Peer | Its time | simkit's speed"),
    "jobs": ("nonlinear.sizes", "Work | Measured"),
    "scale": ("scale.table", "Work | Measured"),
    "calibration": ("calibration.table", "Losses | 2 agents | 3 | 6 | 20 | Ten times worse, and kept"),
    "drift": ("drift.table", "What changes | `auto` | Worst seed | Oracle"),
    "covers": (
        "covers.table",
        "Plants | What changes | `kalman` | Exponential | `q_cover` | `mean_learner` | Its worst | Its coverage",
    ),
    "covers-ahead": ("covers.further_ahead", "What changes | `auto` | `mean_learner` | Its coverage | At 200 ticks"),
    "covers-loops": ("covers.closed_loops", "Controller | Lost | Tracking error | Worst"),
    "covers-logs": ("covers.real_logs", "Log | `mean_learner` over `auto` | Coverage, 1 ahead | 200 ahead"),
    "covers-cost": ("covers.cost", "Work | simkit | Peer | Its time | simkit's speed"),
    "logs": ("logs.table", "Log | `auto` | Tuned RLS | Ratio | Coverage, 1 ahead | 12 ahead"),
    "selftuning": (
        "selftuning.table",
        "Controller | Plant | Lost | Error | Worst | Whole run | Largest departure | Largest RMS move",
    ),
    "sensors": ("sensor_faults.table", "Sensor | Went safe | After | Back at the set point"),
    "stuck-sensors": ("stuck_sensors.table", "Sensor | Controller | Went safe | Above the set point | Below it"),
    "structures": ("structures.table", "Structure | Plants | Mean absolute error | Worst | RMS error | Worst"),
    "audit": (
        "audit.table",
        "Truth | good | stiction | oscillating | sluggish | saturated | manual | sensor | unknown",
    ),
    "audit-logs": ("audit.in_service", "Records | Right | Sticky valves found | Healthy valves accused"),
    "audit-plants": ("audit.whole_plants", "Of eight exports | Measured"),
    "audit-size": ("audit.sizes", "Work | Measured"),
    "changes": ("changes.table", "Change | Named | Delay | ADWIN | Page-Hinkley | Told | Error in place | ruptures"),
    "close-changes": (
        "changes.close_together",
        "Spacing | Found in white noise | Others | Found with an input | Others",
    ),
    "false-alarms": ("changes.false_alarms", "Signal | Live | With hindsight"),
    "load-logs": ("loads.table", "Series | Set aside | Over Chronos-2 | Over MSTL"),
    "coverage-logs": ("loads.coverage", "Log | Coverage in each three hours"),
    "staff-logs": ("loads.staffing", "Answered in time | Hours over Erlang C on the true counts"),
    "desks": ("desks.table", "For a target of 80% | Measured"),
    "flows": ("flow_networks.table", "Flows | EMS | Without gravity | Tomogravity | Plain EM | Gravity | Worst ratio"),
    "flows-logs": (
        "flow_networks.real_networks",
        "Network | EMS | Without gravity | Tomogravity | Plain EM | Gravity | Weight",
    ),
    "motorways": ("motorways.table", "Roads | Learned target | Target of 33.5 | No meter"),
    "far-ahead": ("far_ahead.table", "Signal | " + " | ".join(FAR_AHEAD)),
    "far-ahead-logs": ("far_ahead.real_signals", "Signal | " + " | ".join(FAR_AHEAD)),
    "stations": ("queue_networks.sizes", "Stations | Whole study | For each visit"),
    "routing": ("queue_networks.routing", "Reports | Over a fixed split | Over the shortest queue | Beats both"),
    "identify": ("identification.table", "Log | Gain within 8% | Interval covers it | PI under 1.9"),
    "open-loop": ("open_loop.table", "Input | Logs | Taken for feedback | Get a model | Interval covers the gain"),
    "long-logs": ("long_logs.table", "Steps | Get a model | Median error | Interval covers the gain | Peak under 2"),
    "untidy": (
        "untidy.table",
        "Log | Logs | No settings | Unstable | Peak sensitivity under 2 | Interval covers the gain",
    ),
    "fitting": ("fitting.table", "Plant | Optimum reached | Intervals cover | Median time | Speed over SciPy's"),
    "fitting-logs": ("fitting.real_logs", "Log | Equations | Black box | Time"),
    "service-logs": ("identification.in_service", "Of the records | Found"),
    "identify-logs": ("identification.public_logs", "Log | Model | Error over SIPPY's | Time"),
}


def print_table(name, data_folder, other_checkout):
    source, header = TABLES[name]
    module, function = source.split(".")
    table = getattr(importlib.import_module(module), function)
    if name == "commands" and other_checkout:
        header += " | The other checkout | Ratio"
        rows = table(other_checkout)
    elif "folder" in inspect.signature(table).parameters:
        rows = table(data_folder)
    else:
        rows = table()
    columns = header.count("|") + 1
    print(f"\n| {header} |\n|{'---|' * columns}")
    for row in rows:
        print(f"| {' | '.join(row)} |", flush=True)


def main():
    os.environ |= dict.fromkeys(("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS"), "1")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", default=["peers", "scale"], help=f"any of {', '.join(TABLES)}")
    parser.add_argument("--data", type=Path, default=Path("data"), help="the folder of public logs")
    parser.add_argument("--against", type=Path, help="another checkout, whose commands are timed beside these")
    arguments = parser.parse_args()
    for name in arguments.tables:
        print_table(name, arguments.data, arguments.against)


if __name__ == "__main__":
    main()
