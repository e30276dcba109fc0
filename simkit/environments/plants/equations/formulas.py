"""A user's expression on whole arrays, with the same whitelist as a plant's equations."""

import ast
import functools
from collections.abc import Callable, Mapping, Sequence
from types import CodeType

import numpy as np
from numpy.typing import ArrayLike

from simkit.compiling.fields import Floats
from simkit.environments.plants.equations.expressions import Translator

_COMPARISONS = {
    ast.Lt: "np.less",
    ast.LtE: "np.less_equal",
    ast.Gt: "np.greater",
    ast.GtE: "np.greater_equal",
    ast.Eq: "np.equal",
    ast.NotEq: "np.not_equal",
}


class _ArrayTranslator(Translator):
    """Takes any name for a variable, which the code reads from the list `v`."""

    def __init__(self) -> None:
        super().__init__(places={}, definitions={})
        self.variables: list[str] = []

    def is_variable(self, word: str) -> bool:
        return word not in ("if", "else", "and", "or", "not")

    def variable(self, name: str) -> str:
        if name not in self.places:
            self.places[name] = f"v[{len(self.variables)}]"
            self.variables.append(name)
        return self.places[name]

    def choice(self, test: str, chosen: str, otherwise: str) -> str:
        return f"np.where({test}, {chosen}, {otherwise})"

    def comparison(self, operands: Sequence[str], operations: Sequence[ast.cmpop]) -> str:
        tests = ", ".join(_COMPARISONS[type(operation)] for operation in operations)
        return f"chain([{tests}], [{', '.join(operands)}])"


def _chain(tests: Sequence[Callable[[ArrayLike, ArrayLike], Floats]], operands: Sequence[ArrayLike]) -> Floats:
    """1 where every comparison of neighbours holds, 0 where one fails, and NaN where a value is missing."""
    result = np.asarray(1.0)
    for test, left, right in zip(tests, operands, operands[1:]):
        result = result * np.where(np.isnan(left) | np.isnan(right), np.nan, test(left, right))
    return result


@functools.cache
def _compiled(source: str) -> CodeType:
    return compile(source, "<formula>", "eval")


class Formula:
    """`names` are the variables that it uses."""

    def __init__(self, text: str) -> None:
        translator = _ArrayTranslator()
        self.text = text
        self._source, _ = translator.translate(text, key=())
        self._constants = np.array(translator.constants)
        self.names = translator.variables

    def evaluate(self, values: Mapping[str, ArrayLike]) -> Floats:
        variables = [np.asarray(values[name], dtype=float) for name in self.names]
        namespace = {"np": np, "power": np.power, "chain": _chain, "c": self._constants, "v": variables}
        with np.errstate(all="ignore"):
            # The source was built from array elements and operators alone.
            return np.asarray(eval(_compiled(self._source), namespace), dtype=float)
