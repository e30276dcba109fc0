"""A scenario as a Gymnasium `Env`, for reinforcement learning."""

from typing import TYPE_CHECKING

from simkit.core.config.errors import InputError
from simkit.studies.control import Control
from simkit.tools.run import Source, document_of, study_of

if TYPE_CHECKING:
    from simkit.studies.scenario_env import ScenarioEnv


def gym_env(scenario: Source) -> "ScenarioEnv":
    """Return a scenario as a Gymnasium `Env`, in which you take the controller's place.

    Parameters
    ----------
    scenario : path or mapping
        Any scenario whose environment has inputs. Its agents are ignored, and may be left out.

    Returns
    -------
    gymnasium.Env
        The outputs are observed, the inputs are the action, and an episode is one run. The reward is the scenario's
        `rank_by`, with its sign turned if lower is better.

    Examples
    --------
    >>> env = simkit.gym_env("example:heat_exchanger")
    >>> observation, info = env.reset(seed=0)
    >>> observation, reward, terminated, truncated, info = env.step(env.action_space.sample())
    """
    try:
        from simkit.studies.scenario_env import ScenarioEnv
    except ImportError:
        raise InputError("gym_env needs Gymnasium; install simkit-adaptive with its `gym` extra.") from None
    document = document_of(scenario)
    content = {key: value for key, value in document.content.items() if key != "baseline"}
    document = document.with_content({**content, "agents": {"learner": "constant"}})
    study = study_of(document)
    assert isinstance(study, Control)
    return ScenarioEnv(study, document)
