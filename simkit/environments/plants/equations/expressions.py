"""From users' expressions to a compiled function.

The text is only parsed. The code is built anew from a whitelist of nodes, with array elements in place of every name
and number. So nothing that a user wrote is ever run, and changing a number changes no code.
"""

import ast
import functools
import graphlib
import keyword
import math
import re
import warnings
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from simkit.compiling.blocks import Block
from simkit.compiling.fields import Floats, Setting
from simkit.compiling.kernels import implements, inlined
from simkit.core.config import limits
from simkit.core.config.errors import InputError, suggest, under
from simkit.interfaces.ports import rates, readings

_OPERATORS: dict[type, str] = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.Mod: "%"}
_COMPARISONS: dict[type, str] = {ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=", ast.Eq: "==", ast.NotEq: "!="}
_SINGLE = ("sqrt", "exp", "log", "log10", "sin", "cos", "tan", "sinh", "cosh", "tanh", "sign", "floor", "ceil", "abs")
FUNCTIONS = {name: f"np.{name}({{}})" for name in _SINGLE} | {
    **{f"a{name}": f"np.arc{name}({{}})" for name in ("sin", "cos", "tan", "sinh")},
    "ln": "np.log({})",
    "atan2": "np.arctan2({}, {})",
    "min": "np.minimum({}, {})",
    "max": "np.maximum({}, {})",
    "clip": "np.minimum(np.maximum({}, {}), {})",
    "where": "({1} if {0} else {2})",
}
Key = tuple[str | int, ...]  # where an expression stands in its scenario


class Translator:
    """`places` gives the code for each name. `constants` collects the numbers, which the code reads from `c`."""

    def __init__(self, places: Mapping[str, str], definitions: Mapping[str, str]) -> None:
        defined = {name: f"d{i}" for i, name in enumerate(definitions)}
        self.places = {"pi": repr(math.pi), **places, **defined}
        self.constants: list[float] = []
        self.size = 0
        self.used: set[str] = set()
        self.definitions = {name: self.translate(text, ("define", name)) for name, text in definitions.items()}
        graph = {name: sorted(used & definitions.keys()) for name, (_, used) in self.definitions.items()}
        try:
            self.order = list(graphlib.TopologicalSorter(graph).static_order())
        except graphlib.CycleError as error:
            cycle = error.args[1]
            path = " → ".join(reversed(cycle))
            raise InputError(f"depends on itself ({path}); make one of these a state.", "define", cycle[0]) from None

    def translate(self, text: str, key: Key) -> tuple[str, set[str]]:
        """The code of an expression, and the names that it uses."""
        self.used = set()
        with under(*key):
            if len(text) > limits.EXPRESSION:
                raise InputError(f"is over {limits.EXPRESSION:,} characters long; name its parts under `define`.")
            # A name such as lambda is reserved in Python alone.
            marked = re.sub(r"\b[^\W\d]\w*", lambda word: self._marked(word[0]), " ".join(text.split()))
            try:
                with warnings.catch_warnings():
                    warnings.simplefilter("ignore")
                    tree = ast.parse(marked.replace("^", "**"), mode="eval").body
            except (SyntaxError, ValueError, RecursionError, MemoryError):
                raise InputError(
                    f"is {text!r:.80}, which is not an expression; check its brackets and signs."
                ) from None
            return self._code(tree, 0), self.used

    def _marked(self, word: str) -> str:
        return f"{word}_" if keyword.iskeyword(word) and self.is_variable(word) else word

    def is_variable(self, word: str) -> bool:
        return word in self.places

    def variable(self, name: str) -> str:
        if name not in self.places:
            raise InputError(f"uses {name}, which is not defined; {suggest(name, self.places)}")
        return self.places[name]

    def choice(self, test: str, chosen: str, otherwise: str) -> str:
        return FUNCTIONS["where"].format(test, chosen, otherwise)

    def comparison(self, operands: Sequence[str], operations: Sequence[ast.cmpop]) -> str:
        first, *others = operands
        chain = "".join(f" {_COMPARISONS[type(operation)]} {other}" for operation, other in zip(operations, others))
        return f"(1.0 * ({first}{chain}))"

    def _number(self, value: float) -> str:
        self.constants.append(float(value) if abs(value) < 1e308 else math.inf)
        return f"c[{len(self.constants) - 1}]"

    def _code(self, node: ast.expr, depth: int) -> str:
        self.size += 1
        if depth > limits.EXPRESSION_DEPTH or self.size > limits.OPERATIONS:
            most = f"{limits.EXPRESSION_DEPTH} levels in one expression, and {limits.OPERATIONS:,} terms in a plant"
            raise InputError(f"passes the limit of {most}; simplify it.")

        def inner(child: ast.expr) -> str:
            return self._code(child, depth + 1)

        match node:
            case ast.Constant(value=int() | float() as value):
                return self._number(value)
            case ast.Name(id=word):
                name = word[:-1] if keyword.iskeyword(word[:-1]) and word[-1] == "_" else word
                self.used.add(name)
                return self.variable(name)
            case ast.BinOp(left, ast.Pow(), right):
                return f"power({inner(left)}, {inner(right)})"
            case ast.BinOp(left, operation, right) if type(operation) in _OPERATORS:
                return f"({inner(left)} {_OPERATORS[type(operation)]} {inner(right)})"
            case ast.UnaryOp(ast.USub() | ast.UAdd() as sign, operand):
                symbol = "-" if isinstance(sign, ast.USub) else ""
                return f"({symbol}{inner(operand)})"
            case ast.UnaryOp(ast.Not(), operand):
                return f"(1.0 * ({inner(operand)} == 0.0))"
            case ast.BoolOp(operation, values):
                symbol = " & " if isinstance(operation, ast.And) else " | "
                conditions = [f"({inner(value)} != 0.0)" for value in values]
                return f"(1.0 * ({symbol.join(conditions)}))"
            case ast.Compare(left, operations, others) if set(map(type, operations)) <= _COMPARISONS.keys():
                return self.comparison([inner(operand) for operand in (left, *others)], operations)
            case ast.IfExp(test, chosen, otherwise) | ast.Call(ast.Name(id="where"), [test, chosen, otherwise], []):
                return self.choice(inner(test), inner(chosen), inner(otherwise))
            case ast.Call(ast.Name(id=name), arguments, []):
                return _call(name, [inner(argument) for argument in arguments])
        raise InputError(
            f"has {ast.unparse(node)!r:.60}, which is not allowed; use arithmetic, comparisons and functions."
        )

    def reaching(self, names: set[str]) -> set[str]:
        """These names, and all that their definitions use."""
        for name in reversed(self.order):
            names = names | (self.definitions[name][1] if name in names else set())
        return names

    def function(self, results: Sequence[tuple[str, set[str]]]) -> str:
        """The source of a function that writes these expressions into `out`."""
        needed = self.reaching(set().union(*(used for _, used in results)))
        lines = [f"{self.places[name]} = {self.definitions[name][0]}" for name in self.order if name in needed]
        lines += [f"out[{i}] = {code}" for i, (code, _) in enumerate(results)]
        head = (
            "def equations(block, given):\n    x, u, p, out, c = given.x, given.u, given.p, given.out, block.constants"
        )
        return "\n    ".join([head, *lines])


def _call(name: str, arguments: list[str]) -> str:
    if name not in FUNCTIONS:
        raise InputError(f"calls {name}, which is not a function; {suggest(name, FUNCTIONS)}")
    if name in ("min", "max") and 2 < len(arguments) <= limits.EXPRESSION_DEPTH:
        return functools.reduce(FUNCTIONS[name].format, arguments)
    if len(arguments) != (count := FUNCTIONS[name].count("{")):
        raise InputError(f"gives {name} {len(arguments)} value(s); it takes {count}.")
    return FUNCTIONS[name].format(*arguments)


@inlined
def power(base: float, exponent: float) -> float:
    return base * base if exponent == 2.0 else np.power(base, exponent)


@functools.cache
def _block_class(sources: tuple[str, str]) -> type:
    class Expressions(NamedTuple):
        constants: Setting[Floats]

    for declared, source in zip((rates, readings), sources):
        namespace = {"np": np, "power": power, "__name__": __name__}
        exec(compile(source, "<equations>", "exec"), namespace)  # built above, from array elements and operators alone
        vars(namespace["equations"])["source"] = source  # for export
        implements(declared, Expressions)(namespace["equations"])  # type: ignore[type-var]
    return Expressions


class CompiledExpressions(Block):
    """A block with the ports `rates` and `readings`. It travels to a worker as its source."""

    def __init__(self, sources: tuple[str, str], constants: Sequence[float]) -> None:
        super().__init__(_block_class(sources)(np.array(constants, dtype=float)))
        self.sources = sources

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return type(self), (self.sources, self.state.constants)
