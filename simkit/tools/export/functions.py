"""Kernels as C functions. Each is written once for each set of blocks and array shapes that it is called with."""

import inspect
import itertools
import re
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from simkit.tools.export.arithmetic import HELPERS
from simkit.tools.export.sources import RESERVED, Kernel, result_types, tree_of
from simkit.tools.export.statements import Body
from simkit.tools.export.values import Memory, Value, literal

DECLARATION_WIDTH = 112  # characters, before spaces are put round each =
_NAME = re.compile(r"(?<![>\w])[A-Za-z_]\w*")  # of a variable, and not of a field after ->
_ASSIGNED_NAME = re.compile(r"(?m)^\s*\w+ [-+*|&]?= ")
_OWN_NAME = "@"  # stands for a function's name in its source, until that is chosen


class Written(NamedTuple):
    """A C function that has been written."""

    name: str
    results: list[str]  # their types; several come back through pointers
    writes: bool  # into any array
    is_empty: bool


def _declarations(variables: Mapping[str, str]) -> list[str]:
    """Declare these variables, those of one type together, each starting at 0."""
    lines = []
    for kind in dict.fromkeys(variables.values()):
        star = "*" if kind.endswith("*") else ""
        # A line may break at any space, so the spaces round each = come afterwards.
        names = ", ".join(f"{star}{name}=0" for name in variables if variables[name] == kind)
        lines += textwrap.wrap(f"{kind.rstrip(' *')} {names};", DECLARATION_WIDTH, subsequent_indent="    ")
    return [line.replace("=", " = ") for line in lines]


def _comment(function: Kernel) -> str:
    """The kernel's docstring, if it is plain ASCII."""
    text = (inspect.getdoc(function) or "").replace("\n", "\n   ").replace(_OWN_NAME, "")
    return f"/* {text} */\n" if text and text.isascii() else ""


def _definition(body: Body, parameter_names: Iterable[str], results: list[str]) -> str:
    parameters = {"agent": "Agent *"}
    parameters |= {name: body.types[name] for name in parameter_names}
    if len(results) > 1:
        parameters |= {f"result{number}": f"{kind} *" for number, kind in enumerate(results)}
    statements = "\n".join(f"    {line}" for line in body.lines)
    used = set(_NAME.findall(statements))
    read = set(_NAME.findall(_ASSIGNED_NAME.sub("", statements)))
    variables = {name: kind for name, kind in body.types.items() if name in used and name not in parameters}

    opening = _declarations(variables)
    opening += [f"(void){name};" for name in (*parameters, *variables) if name not in read]  # or compilers would warn
    signature = ", ".join(f"{kind} {name}".replace("* ", "*") for name, kind in parameters.items())
    returned = results[0] if len(results) == 1 else "void"
    head = f"static {returned} {_OWN_NAME}({signature})\n{{\n"
    return head + "".join(f"    {line}\n" for line in opening) + statements + "\n}"


class Program:
    """The functions, in an order in which each comes before its callers, and the macros for their constants."""

    def __init__(self, memory: Memory, taken: Iterable[str]) -> None:
        self.memory = memory
        self.sources: dict[str, str] = dict.fromkeys(taken, "")
        self.constants: dict[str, float] = {}
        self._written: dict[tuple[object, ...], Written] = {}

    def macro(self, name: str, value: float) -> str:
        """The macro for a module's constant. It is empty if the name is not in capitals, or means something else."""
        name = name.lstrip("_")
        if not name.isupper() or name in RESERVED:
            return ""
        return name if self.constants.setdefault(name, value) == value else ""

    def function(self, function: Kernel, arguments: Sequence[Value], parameters: dict[str, str]) -> Written:
        """Write a kernel for these arguments, unless that has been done. `parameters` has the C types by name."""
        key = (function, *arguments, *parameters.items())
        if key not in self._written:
            body = self._translate(function, arguments, parameters)
            results = result_types(function) or []
            name = self._add(function, _comment(function) + _definition(body, parameters, results))
            self._written[key] = Written(name, results, body.writes, is_empty=not body.lines)
        return self._written[key]

    def _translate(self, function: Kernel, arguments: Sequence[Value], parameters: dict[str, str]) -> Body:
        """Translate again and again, until no variable needs a wider type."""
        types: dict[str, str] = {}
        while True:
            body = Body(function, arguments, self, types)
            for name, kind in parameters.items():
                body.types.setdefault(name, kind)
            body.run(tree_of(function).body)
            if body.variables() == types:
                return body
            types = body.variables()

    def _add(self, function: Kernel, source: str) -> str:
        """Keep a function's source, and return its name. Forms that come out the same share one."""
        module = function.__module__.rpartition(".")[2]
        stem = f"{module}_{function.__name__.lstrip('_')}"
        name = stem
        numbers = itertools.count(2)
        while True:
            named_source = source.replace(_OWN_NAME, name)
            if self.sources.setdefault(name, named_source) == named_source:
                return name
            name = f"{stem}_{next(numbers)}"

    def source_for(self, calls: str) -> str:
        """The macros and the functions that these calls need."""
        needed = calls
        functions: list[str] = []
        for name, source in reversed([*HELPERS.items(), *self.sources.items()]):
            if re.search(rf"\b{name}\(", needed):
                needed += source
                functions.insert(0, source)
        macros = [
            f"#define {name} ({literal(value)})"
            for name, value in self.constants.items()
            if re.search(rf"\b{name}\b", needed)
        ]
        return "\n\n".join(["\n".join(macros), *functions])


def translated(calls: Mapping[str, tuple[Kernel, list[Value]]], memory: Memory) -> tuple[str, dict[str, str]]:
    """Translate some calls of kernels, with all that they need.

    Parameters
    ----------
    calls
        Each kernel with its arguments, keyed by the name of the C function in which the call will stand.
    memory
        The struct that holds the arguments' arrays.

    Returns
    -------
    The C of the functions and macros, and that of each call.
    """
    program = Program(memory, calls)
    texts = {}
    for name, (function, arguments) in calls.items():
        caller = Body(function, [], program, {})
        caller.call_kernel(function, arguments)
        texts[name] = "\n".join(caller.lines)
    return program.source_for("\n".join(texts.values())), texts
