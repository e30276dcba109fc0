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
from .tools.audit.workflow import Audit as Audit
from .tools.audit.workflow import audit as audit
from .tools.changes import Changes as Changes
from .tools.changes import changes as changes
from .tools.checks import check_agent as check_agent
from .tools.compare import compare as compare
from .tools.deploy import load_agent as load_agent
from .tools.deploy import make_agent as make_agent
from .tools.export.workflow import Export as Export
from .tools.export.workflow import export as export
from .tools.flows import Flows as Flows
from .tools.flows import flows as flows
from .tools.forecast import Forecasts as Forecasts
from .tools.forecast import forecast as forecast
from .tools.identify.fit import Fit as Fit
from .tools.identify.workflow import identify as identify
from .tools.reduce import Reduction as Reduction
from .tools.reduce import q_cover as q_cover
from .tools.reduce import q_cover_from_data as q_cover_from_data
from .tools.reduce import reduce as reduce
from .tools.result import WorkflowResult as WorkflowResult
from .tools.result import plot as plot
from .tools.result import save_result as save_result
from .tools.run import check as check
from .tools.run import run as run
from .tools.staff.workflow import Plan as Plan
from .tools.staff.workflow import staff as staff
from .tools.study_result import Result as Result
from .tools.study_result import load_result as load_result
from .tools.study_result import redraw as redraw
from .tools.sweep import Sweep as Sweep
from .tools.sweep import sweep as sweep
from .tools.tune import tune as tune

__version__: str
