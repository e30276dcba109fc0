"""From a user's class or object to an agent's settings. Its methods say what kind of agent it is."""

from simkit.agents.forecasters.arx.regressor import RegressionSettings
from simkit.agents.user.compiled_block import compile_object
from simkit.agents.user.controller import PythonControllerBlock, UserLaw, user_law
from simkit.agents.user.entries import controller_entries, regression_entries
from simkit.agents.user.estimator import ReportedWeights, reported_terms
from simkit.agents.user.regression import PythonRegressionBlock, user_regression
from simkit.agents.user.source import is_marked, is_regression
from simkit.compiling.blocks import Block, copy_state
from simkit.compiling.fields import COMPILED
from simkit.core.config.errors import InputError
from simkit.core.simulation.detector import PythonDetector
from simkit.core.simulation.python_agents import PythonForecasterBlock
from simkit.interfaces.context import Context
from simkit.interfaces.forecaster import Forecaster
from simkit.interfaces.python_parts import PythonAgent, first_estimates
from simkit.interfaces.roles import AgentSettings, ControllerSettings, ForecasterSettings


def _is_compiled(agent: object) -> bool:
    return COMPILED and is_marked(type(agent))


class PythonForecaster(PythonAgent, ForecasterSettings):
    def build(self, context: Context, target: str) -> Forecaster:
        if len(context.targets) > 1 and not isinstance(self.source, type):
            raise InputError("is one object for several targets; pass a class whose constructor takes `target`.")
        agent = self.create_agent(context, target=target, inputs=list(context.inputs))
        forecaster = PythonForecasterBlock(agent, context, target)
        if not context.loop.controlling:
            return forecaster
        terms = reported_terms(forecaster, context, target)
        return user_regression(ReportedWeights(forecaster, terms), context, target, terms, "none")


class PythonRegression(PythonAgent, RegressionSettings):
    def build(self, context: Context, target: str) -> Forecaster:
        structure, terms = self.structure(context, target)
        size = len(terms)
        names = [term.name for term in terms]
        agent = self.create_agent(context, size=size, names=names, target=target, inputs=list(context.inputs))
        model: Block
        if _is_compiled(agent):
            model = compile_object(agent, regression_entries(size), size)
        else:
            model = PythonRegressionBlock(agent, size)
        return user_regression(model, context, target, terms, structure.transform)

    def given_options(self) -> dict[str, object]:
        return self.options | ({"model": self.model.model_dump(mode="json")} if self.model else {})


class PythonController(PythonAgent, ControllerSettings):
    """It has the modes of any controller, and is trusted to judge its own readings."""

    screens = False
    needs_setpoints = False

    def view(self, context: Context) -> Context:
        return context

    def build(self, context: Context) -> tuple[UserLaw, list[str]]:
        agent = self.create_agent(context, targets=list(context.targets), inputs=list(context.moved))
        estimates = list(first_estimates(agent, context))
        controller: Block
        if _is_compiled(agent):
            controller = compile_object(agent, controller_entries(agent, context, estimates))
        else:
            controller = PythonControllerBlock(agent, context, estimates)
        return user_law(controller, context), estimates

    def retune(self, law: UserLaw, context: Context) -> None:
        """The user's object starts anew, since its settings cannot be told from its state."""
        fresh, _ = self.build(context)
        copy_state(fresh.controller[0].state, law.controller[0].state)


def adapt_agent(name: str, source: object, options: dict[str, object]) -> AgentSettings:
    if hasattr(source, "act"):
        return PythonController(type=name, source=source, options=options)
    if hasattr(source, "observe") and hasattr(source, "forecast"):
        return PythonForecaster(type=name, source=source, options=options)
    if hasattr(source, "detect"):
        return PythonDetector(type=name, source=source, options=options)
    if is_regression(source):
        others = {key: value for key, value in options.items() if key != "model"}
        return PythonRegression(type=name, source=source, options=others, model=options.get("model"))
    raise InputError(
        f"is {name}, which has neither `observe` and `forecast`, nor `predict` and `update`, nor `act`, nor `detect`; "
        "give it one of them."
    )
