"""The three kinds of agent that users hold."""

from simkit.core.simulation.agent import Agent
from simkit.core.simulation.controller import Controller
from simkit.core.simulation.detector import ChangeWatcher

Streamed = Agent | Controller | ChangeWatcher
