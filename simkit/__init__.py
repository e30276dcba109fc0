"""simkit tells a control or traffic engineer which adaptive strategy to use, with evidence.

Names are imported when they are first used, so that the command starts quickly.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from simkit.config.errors import InputError as InputError
    from simkit.config.registry import register as register
    from simkit.evaluation.result import Result as Result
    from simkit.interfaces.forecast import Forecast as Forecast
    from simkit.methods.bayesian_regression import BayesianRegression as BayesianRegression
    from simkit.methods.ems import ems as ems
    from simkit.methods.exponomial import exponomial as exponomial
    from simkit.methods.mixture import GaussianMixture as GaussianMixture
    from simkit.report.study_report import plot as plot
    from simkit.workflows.changes import changes as changes
    from simkit.workflows.checks import check_agent as check_agent
    from simkit.workflows.compare import compare as compare
    from simkit.workflows.deploy import load_agent as load_agent
    from simkit.workflows.deploy import make_agent as make_agent
    from simkit.workflows.export import export as export
    from simkit.workflows.flows import flows as flows
    from simkit.workflows.forecast import forecast as forecast
    from simkit.workflows.identify import identify as identify
    from simkit.workflows.reduce import q_cover as q_cover
    from simkit.workflows.reduce import q_cover_from_data as q_cover_from_data
    from simkit.workflows.reduce import reduce as reduce
    from simkit.workflows.results import load_result as load_result
    from simkit.workflows.results import redraw as redraw
    from simkit.workflows.results import save_result as save_result
    from simkit.workflows.run import check as check
    from simkit.workflows.run import run as run
    from simkit.workflows.staff import staff as staff
    from simkit.workflows.sweep import sweep as sweep
    from simkit.workflows.tune import tune as tune

_HOMES = {
    "config.errors": ["InputError"],
    "interfaces.forecast": ["Forecast"],
    "config.registry": ["register"],
    "evaluation.result": ["Result"],
    "methods.bayesian_regression": ["BayesianRegression"],
    "methods.ems": ["ems"],
    "methods.exponomial": ["exponomial"],
    "methods.mixture": ["GaussianMixture"],
    "report.study_report": ["plot"],
    "workflows.changes": ["changes"],
    "workflows.checks": ["check_agent"],
    "workflows.compare": ["compare"],
    "workflows.deploy": ["load_agent", "make_agent"],
    "workflows.identify": ["identify"],
    "workflows.export": ["export"],
    "workflows.flows": ["flows"],
    "workflows.forecast": ["forecast"],
    "workflows.reduce": ["q_cover", "q_cover_from_data", "reduce"],
    "workflows.results": ["load_result", "redraw", "save_result"],
    "workflows.run": ["check", "run"],
    "workflows.staff": ["staff"],
    "workflows.sweep": ["sweep"],
    "workflows.tune": ["tune"],
}


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("simkit-adaptive")
    for module, names in _HOMES.items():
        if name in names:
            globals()[name] = getattr(import_module(f"simkit.{module}"), name)
            return globals()[name]
    raise AttributeError(f"module 'simkit' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(name for names in _HOMES.values() for name in names)
