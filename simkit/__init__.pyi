"""The public names. `__init__.py` reads this file, and imports each when it is first used."""

from .core.config.errors import InputError as InputError
from .core.config.registry import register as register
from .core.simulation.agent import Agent as Agent
from .core.simulation.controller import Controller as Controller
from .core.simulation.detector import ChangeWatcher as ChangeWatcher
from .interfaces.alarms import Change as Change
from .interfaces.forecast import Forecast as Forecast
from .methods.bayesian_regression import BayesianRegression as BayesianRegression
from .methods.ems import ems as ems
from .methods.exponomial import exponomial as exponomial
from .methods.mixture import GaussianMixture as GaussianMixture
from .workflows.audit import Audit as Audit
from .workflows.audit import audit as audit
from .workflows.changes import Changes as Changes
from .workflows.changes import changes as changes
from .workflows.checks import check_agent as check_agent
from .workflows.compare import compare as compare
from .workflows.deploy import load_agent as load_agent
from .workflows.deploy import make_agent as make_agent
from .workflows.export import Export as Export
from .workflows.export import export as export
from .workflows.fit import Fit as Fit
from .workflows.flows import Flows as Flows
from .workflows.flows import flows as flows
from .workflows.forecast import Forecasts as Forecasts
from .workflows.forecast import forecast as forecast
from .workflows.identify import identify as identify
from .workflows.reduce import Reduction as Reduction
from .workflows.reduce import q_cover as q_cover
from .workflows.reduce import q_cover_from_data as q_cover_from_data
from .workflows.reduce import reduce as reduce
from .workflows.result import WorkflowResult as WorkflowResult
from .workflows.result import plot as plot
from .workflows.result import save_result as save_result
from .workflows.run import check as check
from .workflows.run import run as run
from .workflows.staff import Plan as Plan
from .workflows.staff import staff as staff
from .workflows.study_result import Result as Result
from .workflows.study_result import load_result as load_result
from .workflows.study_result import redraw as redraw
from .workflows.sweep import Sweep as Sweep
from .workflows.sweep import sweep as sweep
from .workflows.tune import tune as tune

__version__: str
