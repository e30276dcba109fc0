"""`simkit.compiled` changes the speed and nothing else. The same class in plain Python is the reference."""

import inspect
import linecache
import math
import re

import numpy as np
import pytest
from own_classes import Gradient, Pi, VectorForgetting
from support import PLANT, command, recorded, score

import simkit
from simkit.compiling.blocks import nested
from simkit.core.config.registry import AGENTS
from simkit.studies import workers
from simkit.tools.export.building import host_compiler

STUDY = {"steps": 300, "replications": 4, "environment": PLANT}
LIMIT = 2.0
needs_c = pytest.mark.skipif(not host_compiler(), reason="there is no C compiler")


def clamp(value, limit=LIMIT):
    if value > limit:
        return limit
    if value < -limit:
        return -limit
    return value


class Loops(Gradient):
    """With early returns, indices from the end, and names that C cannot have."""

    def __init__(self, size):
        self.size = size
        self.θ = np.zeros(size)
        self.errors = np.zeros(4)
        self.count = 0
        self.has_begun = False

    def predict(self, row):
        double = 0
        for i in range(self.size):
            double += self.θ[i] * row[i]
        return double

    def first_above(self, row, level):
        for i, value in enumerate(row):
            if value > level:
                return i
        return -1

    def update(self, row, value):
        if not self.has_begun:
            self.has_begun = True
            return
        self.errors[self.count % 4] = error = clamp(value - self.predict(row))
        self.count += 1
        norm = 1.0
        k = 0
        while k < len(row) and not math.isnan(row[k]):
            norm += row[k] ** 2
            k += 1
        for i in range(self.size - 1, -1, -1):
            self.θ[i] += (0.5 if self.count < 20 else 0.1) * error * row[i] / norm
        self.θ[self.first_above(row, 3.0)] += 0.01 * self.errors[self.count % 4 - 1] * 2**-k


class Arrays(Gradient):
    """With views, overlapping assignments, and arrays that outlive their names."""

    def __init__(self, size):
        super().__init__(size)
        self.window = np.zeros((3, size))
        self.matrix = np.arange(size * size).reshape(size, size) / 50
        self.previous = np.zeros(size)
        self.spare = np.ones(size)

    def update(self, row, value):
        before = self.weights
        self.window[1:] = self.window[:-1]
        self.window[0] = row
        self.matrix = 0.5 * self.matrix.T + 0.1 * np.tanh(row[:, None] * row[None, ::-1]) @ np.diag(self.spare)
        step = np.where(np.abs(row) > 0.5, np.sign(row), row) / (1 + np.linalg.norm(self.window))
        step /= 1 + step[0] ** 2
        self.weights = self.weights + 0.2 * np.clip(value - self.weights.dot(row), -1, 1) * step
        self.previous, self.spare = self.spare, np.roll(self.previous, 2) + before - self.weights
        for k in range(3):
            scaled = self.window[k] * (k + 1)
            if k == 0:
                first = scaled
        extra = np.append(first[1:], self.matrix.trace()) + np.concatenate([row[:2], np.ones(row.size - 2)])
        summary = np.array([self.matrix.max(), np.mean(self.spare), float((row > 1).any()), min(row), 1])
        self.weights = self.weights + 1e-3 * np.minimum(extra, 1.0) - 1e-3 * summary


class Aliases(Gradient):
    """It changes an array under another name, solves a system, and gives an integer attribute a real value."""

    def __init__(self, size):
        super().__init__(size)
        self.information = np.eye(size)
        self.bias = 0

    def predict(self, row):
        return self.weights @ row + self.bias

    def update(self, row, value):
        information = self.information
        information += np.outer(row, row)
        self.information = 0.99 * self.information
        error = clamp(np.clip(value - self.predict(row), -1.5, 3.0))
        self.weights += np.linalg.solve(information, row * error)
        self.bias += 0.01 * error


class Leaky(Gradient):
    def update(self, row, value):
        super().update(row, value)
        self.weights *= 0.999


class SecondName(Gradient):
    def update(self, row, value):
        weights = self.weights
        weights += 0.01 * (value - weights @ row) * row
        self.weights = 0.99 * self.weights


def is_in_loops(agent):
    (program,) = [block.program for block in nested(agent.loop) if hasattr(block, "program")]
    return bool(program.loops)


def trained(user_class, rows=60):
    agent = simkit.make_agent(user_class, "y", "u")
    agent.learn(recorded(rows))
    return agent


@pytest.mark.parametrize(
    ("user_class", "in_loops"),
    [
        (Gradient, True),
        (VectorForgetting, True),
        (Loops, True),
        (Leaky, True),
        (Arrays, True),
        pytest.param(Aliases, False, marks=pytest.mark.slow),
        pytest.param(SecondName, False, marks=pytest.mark.slow),
    ],
)
def test_a_compiled_regression_has_the_scores_of_its_python_twin(user_class, in_loops):
    agents = {"plain": user_class, "compiled": simkit.compiled(user_class)}
    result = simkit.run({**STUDY, "horizons": [3, 1], "sensor": {"loss": 0.05}, "agents": agents}, workers=1)
    for metric in ("rmse", "crps", "log_score", "parameter_rmse"):
        assert score(result, "compiled", metric) == pytest.approx(score(result, "plain", metric), rel=1e-9)
    assert result.agent("compiled").compiled
    assert not result.agent("plain").compiled
    assert is_in_loops(result.agent("compiled")) == in_loops


class TwoLoops:
    def __init__(self):
        self.inputs = np.zeros(2)

    def act(self, values, setpoint):
        errors = np.array([setpoint["y1"] - values["y1"], setpoint["y2"] - values["y2"]])
        self.inputs += 0.1 * errors
        if errors[0] > 0.5:
            return {"u2": self.inputs[1], "u1": 1.0}
        return {"u1": self.inputs[0], "u2": self.inputs[1]}


class AnyLoops:
    def __init__(self, targets):
        self.targets = targets
        self.inputs = np.zeros(2)

    def act(self, values, setpoint):
        for k, name in enumerate(self.targets):
            self.inputs[k] += 0.1 * (setpoint[name] - values.get(name, 0.0))
        return self.inputs


SQUARE = {"type": "state_space", "time": "discrete", "A": 0.5 * np.eye(2), "B": np.eye(2), "C": [[1, 0.2], [0, 1]]}


@pytest.mark.parametrize(
    ("user_class", "plant", "setpoint"),
    [
        (Pi, {**PLANT, "limits": {"high": 0.4}}, 1.0),
        (TwoLoops, SQUARE, [1.0, 2.0]),
        pytest.param(AnyLoops, SQUARE, [1.0, 2.0], marks=pytest.mark.slow),
    ],
)
def test_a_compiled_controller_has_the_scores_of_its_python_twin(user_class, plant, setpoint):
    agents = {"plain": user_class, "compiled": simkit.compiled(user_class)}
    result = simkit.run({**STUDY, "environment": plant, "setpoint": setpoint, "agents": agents}, workers=1)
    assert score(result, "compiled", "tracking_mse") == pytest.approx(score(result, "plain", "tracking_mse"), rel=1e-9)
    assert result.agent("compiled").parameters == pytest.approx(result.agent("plain").parameters)
    assert list(result.agent("compiled").parameters) == ["integral"] * (user_class is Pi)
    assert result.agent("compiled").compiled


class Unknown(Gradient):
    def update(self, row, value):
        self.weights[0] = value
        self.weights += np.polyfit(row, row, 4)  # here


class Growing(Gradient):
    def update(self, row, value):
        self.weights = np.append(self.weights, value)  # here


class Undeclared(Gradient):
    def update(self, row, value):
        self.last = value  # here


class WithList(Gradient):
    def __init__(self, size):
        super().__init__(size)
        self.errors = []

    def update(self, row, value):
        self.weights[0] = value
        self.errors.append(value)  # here


class Shared(Gradient):
    def __init__(self, size):
        super().__init__(size)
        self.previous = np.zeros(size)

    def update(self, row, value):
        self.previous = self.weights  # here
        self.weights += 0.1 * row


class Importing(Gradient):
    def update(self, row, value):
        self.weights[0] = value
        import scipy  # noqa: F401  # here


class Misshapen(Gradient):
    def update(self, row, value):
        self.weights += np.outer(row, row)  # here


class Silent(Gradient):
    def predict(self, row):  # here
        self.weights @ row


def marked_place(user_class):
    lines, first = inspect.getsourcelines(user_class)
    line = first + next(place for place, text in enumerate(lines) if text.endswith("# here\n"))
    return re.escape(f"{__file__}, line {line}") + r"\b"


@pytest.mark.parametrize("user_class", [Unknown, Growing, Undeclared, WithList, Shared, Importing, Misshapen, Silent])
def test_code_that_cannot_be_compiled_is_refused_with_its_file_and_line(user_class):
    with pytest.raises(simkit.InputError, match=f"agents.mine cannot be compiled: {marked_place(user_class)}"):
        simkit.run({**STUDY, "agents": {"mine": simkit.compiled(user_class)}})


class PastTheEnd(Gradient):
    def update(self, row, value):
        for i in range(row.size):
            self.weights[i + 1] = value  # here


@pytest.mark.parametrize("decorate", [simkit.compiled, lambda user_class: user_class], ids=["compiled", "plain"])
def test_an_index_out_of_bounds_fails_the_run_with_its_file_and_line(decorate):
    result = simkit.run({**STUDY, "agents": {"mine": decorate(PastTheEnd), "last": "persistence"}}, workers=1)
    assert re.search(f"IndexError.*{marked_place(PastTheEnd)}", result.summary["agents"]["mine"]["error"])


def test_only_a_regression_or_a_controller_can_be_compiled():
    with pytest.raises(simkit.InputError, match="takes a class with `predict` and `update`, or with `act`"):
        simkit.compiled(clamp)


def test_the_decorators_work_in_either_order(monkeypatch):
    monkeypatch.setattr(AGENTS, "added", {})

    @simkit.compiled
    @simkit.register("below")
    class Below(Gradient):
        pass

    simkit.register("plain")(plain := type("Plain", (Gradient,), {}))
    simkit.register("above")(simkit.compiled(plain))
    assert [simkit.make_agent(name).compiled for name in ("below", "above", "plain")] == [True, True, False]


def test_a_retuned_controller_takes_its_new_settings(monkeypatch):
    monkeypatch.setattr(AGENTS, "added", {"registered": Pi})
    commands = []
    for kind in ("registered", Pi, simkit.compiled(Pi)):
        controller = simkit.make_agent(kind).retuned(gain=2.0)
        commands.append(controller.act({"y": 0.0}, 1.0))
    assert commands == pytest.approx([2.4, 2.4, 2.4])


def test_a_compiled_agent_is_saved_and_loaded(tmp_path):
    user_class = simkit.compiled(Loops)
    agent = trained(user_class)
    agent.save(tmp_path / "agent.simkit")
    loaded = simkit.load_agent(tmp_path / "agent.simkit", user_class)
    for twin in (agent, loaded):
        twin.learn(recorded(20, seed=1))
    assert loaded.forecast(2) == agent.forecast(2)
    with pytest.raises(simkit.InputError, match="does not fit your class"):
        simkit.load_agent(tmp_path / "agent.simkit", Loops)


def test_check_agent_compares_a_compiled_class_with_its_twin():
    class Counting(Gradient):
        def __init__(self, size):
            super().__init__(size)
            self.count = 1

        def update(self, row, value):
            self.count *= 2  # it overflows only when it is compiled
            self.weights[-1] = value if self.count > 0 else 0.0

    for user_class, differs in ((Gradient, False), (Counting, True)):
        with pytest.raises(AssertionError) as failure:  # neither passes every other check
            simkit.check_agent(simkit.compiled(user_class))
        assert ("compiling_changes_nothing" in str(failure.value)) == differs


def from_cell(source, monkeypatch):
    """As IPython runs a cell: its source is known to `linecache` alone."""
    name = "/nowhere/ipykernel_1/12345.py"
    monkeypatch.setitem(linecache.cache, name, (len(source), None, source.splitlines(keepends=True), name))
    namespace = {"__name__": "__main__", "np": np, "simkit": simkit}
    exec(compile(source, name, "exec"), namespace)
    return namespace["Mine"]


CELL = """
@simkit.compiled
class Mine:
    def __init__(self, size, {}): self.weights = {}
    def predict(self, row): return self.weights @ row
    def update(self, row, value): self.weights += 0.1 * (value - self.weights @ row) * row / (1 + row @ row)
"""


@pytest.mark.parametrize(
    "process_start", [math.inf, pytest.param(0.0, marks=pytest.mark.slow)], ids=["threads", "processes"]
)
def test_classes_from_a_notebook_have_the_same_scores_on_workers(process_start, monkeypatch):
    monkeypatch.setattr(workers, "PROCESS_START", process_start)
    agents = {"fixed": from_cell(CELL.format("", "np.zeros(size)"), monkeypatch)}
    if not process_start:
        agents["drawn"] = from_cell(CELL.format("random", "random.normal(0, 0.1, size)"), monkeypatch)
    alone, shared = (simkit.run({**STUDY, "replications": 6, "agents": agents}, workers=count) for count in (1, 2))
    assert is_in_loops(alone.winner)
    assert not alone.tables["runs"]["failed"].any()
    assert alone.tables["runs"].equals(shared.tables["runs"])


@pytest.mark.slow
def test_a_class_without_source_still_compiles():
    namespace = {"np": np, "simkit": simkit}
    exec(CELL.format("", "np.zeros(size)"), namespace)
    assert trained(namespace["Mine"]).forecast().mean == pytest.approx(trained(Gradient).forecast().mean, rel=1e-12)


@needs_c
@pytest.mark.slow
def test_a_plugin_is_run_saved_and_exported_by_commands(tmp_path):
    source = CELL.format("", "np.zeros(size)").replace("@simkit", "@simkit.register('mine')\n@simkit")
    (tmp_path / "mine.py").write_text("import numpy as np\nimport simkit\n" + source)
    (tmp_path / "study.yaml").write_text(str({**STUDY, "agents": {"mine": "mine"}}))
    assert command("run", "study.yaml", "--plugin", "mine.py", "--out", "result", cwd=tmp_path).returncode == 0
    refused = command("export", "result", "--out", "c", cwd=tmp_path)
    assert (refused.returncode, "--plugin" in refused.stderr) == (2, True)
    assert command("export", "result", "--plugin", "mine.py", "--out", "c", cwd=tmp_path).returncode == 0


@needs_c
@pytest.mark.parametrize(
    "user_class",
    [Loops, pytest.param(Arrays, marks=pytest.mark.slow), pytest.param(VectorForgetting, marks=pytest.mark.slow)],
)
def test_a_regression_in_c_passes_its_self_test(user_class, tmp_path):
    assert simkit.export(trained(simkit.compiled(user_class)), tmp_path / "c")["self_tested"]


@needs_c
@pytest.mark.slow
def test_controllers_in_c_pass_their_self_tests(tmp_path):
    adaptive = {"type": "minimum_variance", "estimator": simkit.compiled(VectorForgetting), "safe": False}
    for name, settings in {"pi": simkit.compiled(Pi), "adaptive": adaptive}.items():
        result = simkit.run({**STUDY, "setpoint": 1.0, "agents": {name: settings}}, workers=1)
        assert simkit.export(result, tmp_path / name)["self_tested"]


def test_plain_python_is_not_exported(tmp_path):
    with pytest.raises(simkit.InputError, match=r"decorator `simkit\.compiled`"):
        simkit.export(trained(Gradient), tmp_path / "c")


@pytest.mark.slow
def test_what_has_no_form_in_loops_is_not_exported_and_its_line_is_named(tmp_path):
    with pytest.raises(simkit.InputError, match=r"cannot be written as C: .*test_compiled\.py, line \d+"):
        simkit.export(trained(simkit.compiled(Aliases)), tmp_path / "c")
