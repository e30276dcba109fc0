"""Python's operators and numerical functions in C, with Python's meaning. Constants are folded."""

import ast
import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from simkit.compiling import simd
from simkit.tools.export.values import ATOM, BOOL, FLOAT, INT, LOOSE, PRODUCT, SUM, UNARY, Number, constant, widest

# A comparison with NaN is false, so each of these keeps its first argument then, as Python's do.
HELPERS = {
    "max_real": "static double max_real(double a, double b) { return b > a ? b : a; }",
    "min_real": "static double min_real(double a, double b) { return b < a ? b : a; }",
    "max_int": "static int64_t max_int(int64_t a, int64_t b) { return b > a ? b : a; }",
    "min_int": "static int64_t min_int(int64_t a, int64_t b) { return b < a ? b : a; }",
    "abs_int": "static int64_t abs_int(int64_t a) { return a < 0 ? -a : a; }",
    "divide_int": (
        "static int64_t divide_int(int64_t a, int64_t b) { return b ? a / b - (a % b != 0 && (a < 0) != (b < 0)) : 0; }"
    ),
    "modulo_int": "static int64_t modulo_int(int64_t a, int64_t b) { return b ? (a % b + b) % b : 0; }",
    "modulo_real": "static double modulo_real(double a, double b) { return a - b * floor(a / b); }",
    "to_int": "static int64_t to_int(double a) { return fabs(a) < 9e18 ? (int64_t)a : 0; }",
    "square": "static double square(double a) { return a * a; }",
    "sign_of": "static double sign_of(double a) { return a > 0 ? 1 : a < 0 ? -1 : a; }",
}
_CASTS = {bool: BOOL, int: INT, np.int64: INT, np.uint64: INT, float: FLOAT, np.float64: FLOAT}
_ROUNDINGS = {math.floor: "floor", math.ceil: "ceil", round: "rint"}
_CLASSIFIERS = (np.isnan, np.isfinite, np.isinf, math.isnan, math.isfinite, math.isinf)
_EXTREMES = {min: min, np.minimum: min, max: max, np.maximum: max}


class _Operator(NamedTuple):
    symbol: str  # empty if C needs a function for it
    binding: int
    fold: Callable[[float, float], float]


# As in compiled code, a division by zero raises nothing.
_OPERATORS: dict[type, _Operator] = {
    ast.Add: _Operator("+", SUM, operator.add),
    ast.Sub: _Operator("-", SUM, operator.sub),
    ast.Mult: _Operator("*", PRODUCT, operator.mul),
    ast.Div: _Operator("/", PRODUCT, np.true_divide),
    ast.FloorDiv: _Operator("", ATOM, lambda a, b: b and a // b),
    ast.Mod: _Operator("", ATOM, lambda a, b: b and a % b),
    ast.Pow: _Operator("", ATOM, operator.pow),
    ast.BitAnd: _Operator("&", LOOSE, operator.and_),
    ast.BitOr: _Operator("|", LOOSE, operator.or_),
    ast.LShift: _Operator("<<", LOOSE, operator.lshift),
    ast.RShift: _Operator(">>", LOOSE, operator.rshift),
}
_COMPARISONS: dict[type, tuple[str, Callable[[float, float], bool]]] = {
    ast.Eq: ("==", operator.eq),
    ast.NotEq: ("!=", operator.ne),
    ast.Lt: ("<", operator.lt),
    ast.LtE: ("<=", operator.le),
    ast.Gt: (">", operator.gt),
    ast.GtE: (">=", operator.ge),
}


def _real_functions() -> dict[object, str]:
    """The functions of `math` and NumPy that C has, with their names there."""
    names: dict[object, str] = {}
    for name in ("sqrt", "exp", "expm1", "log", "log1p", "log10", "log2", "hypot", "copysign"):
        names[getattr(math, name)] = names[getattr(np, name)] = name
    for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh"):
        names[getattr(math, name)] = names[getattr(np, name)] = name
    for name in ("sin", "cos", "tan", "tan2"):
        names[getattr(math, f"a{name}")] = names[getattr(np, f"arc{name}")] = f"a{name}"
    names |= {math.erf: "erf", math.erfc: "erfc", math.lgamma: "lgamma", math.pow: "pow"}
    names |= {np.floor: "floor", np.ceil: "ceil", np.rint: "rint", np.abs: "fabs", np.power: "pow", np.sign: "sign_of"}
    return names


REAL_FUNCTIONS = _real_functions()


def _call(name: str, kind: str, *arguments: Number) -> Number:
    texts = ", ".join(argument.text for argument in arguments)
    return Number(f"{name}({texts})", kind)


def converted(number: Number, kind: str) -> Number:
    """The number as another type."""
    if number.kind == kind:
        return number
    if number.is_constant:
        return constant({BOOL: bool, INT: int, FLOAT: float}[kind](number.value))
    if kind == BOOL:
        return Number(number.truth, BOOL, LOOSE)
    if number.kind == FLOAT:
        return _call("to_int", INT, number)  # C's own cast is undefined for NaN and for large numbers
    return Number(f"({kind}){number.within(UNARY)}", kind, UNARY)


def binary(operation: ast.operator, a: Number, b: Number) -> Number:
    """An arithmetic or bitwise operation."""
    symbol, binding, fold = _OPERATORS[type(operation)]
    kind = widest(a.kind, b.kind, INT)
    if a.is_constant and b.is_constant:
        with np.errstate(all="ignore"):
            return constant(fold(a.value, b.value))
    if isinstance(operation, ast.Pow):
        power = _call("square", FLOAT, a) if b.value == 2 else _call("pow", FLOAT, a, b)
        return converted(power, kind)
    if isinstance(operation, ast.Mod):
        return _call("modulo_real" if kind == FLOAT else "modulo_int", kind, a, b)
    if isinstance(operation, ast.FloorDiv):
        return _call("floor", FLOAT, binary(ast.Div(), a, b)) if kind == FLOAT else _call("divide_int", INT, a, b)
    if binding == LOOSE:
        return Number(f"{a.within(UNARY)} {symbol} {b.within(UNARY)}", widest(a.kind, b.kind), LOOSE)
    if isinstance(operation, ast.Div):
        b = converted(b, FLOAT)
        kind = FLOAT
    return Number(f"{a.within(binding)} {symbol} {b.within(binding - 1)}", kind, binding)


def compared(operation: ast.cmpop, a: Number, b: Number) -> Number:
    """A comparison. That of an integer with itself is folded, since compilers warn of it."""
    symbol, fold = _COMPARISONS[type(operation)]
    if a.is_constant and b.is_constant:
        return constant(bool(fold(a.value, b.value)))
    if a.text == b.text and a.kind != FLOAT:
        return constant(bool(fold(0, 0)))
    return Number(f"{a.within(SUM)} {symbol} {b.within(SUM)}", BOOL, LOOSE)


def negated(a: Number) -> Number:
    """Python's `not`."""
    if a.is_constant:
        return constant(not a.value)
    if a.kind == BOOL:
        return Number(f"!{a.within(ATOM)}", BOOL, SUM)
    return Number(f"{a.within(UNARY)} == 0", BOOL, LOOSE)


def chosen(condition: Number, a: Number, b: Number) -> Number:
    """Python's `a if condition else b`."""
    if condition.is_constant:
        return a if condition.value else b
    test = converted(condition, BOOL).within(SUM)
    return Number(f"{test} ? {a.within(SUM)} : {b.within(SUM)}", widest(a.kind, b.kind), LOOSE)


def _extreme(function: Callable[..., float], arguments: list[Number]) -> Number:
    """Python's `min` or `max`."""
    kind = widest(INT, *(argument.kind for argument in arguments))
    if all(argument.is_constant for argument in arguments):
        return converted(constant(function(argument.value for argument in arguments)), kind)
    helper = f"{function.__name__}_{'real' if kind == FLOAT else 'int'}"
    result = arguments[0]
    for argument in arguments[1:]:
        result = _call(helper, kind, result, argument)
    return result


def built_in(function: Any, arguments: list[Number]) -> Number | None:
    """A call of a function that C has, or None if it is not one of those."""
    first = arguments[0]
    if function in REAL_FUNCTIONS:
        return _call(REAL_FUNCTIONS[function], FLOAT, *arguments)
    if function in _CASTS:
        return converted(first, _CASTS[function])
    if function in _EXTREMES:
        return _extreme(_EXTREMES[function], arguments)
    if function is abs:
        return _call("fabs", FLOAT, first) if first.kind == FLOAT else _call("abs_int", INT, first)
    if function in _ROUNDINGS:
        return converted(_call(_ROUNDINGS[function], FLOAT, first), INT)
    if function in _CLASSIFIERS:
        return Number(f"{function.__name__}({converted(first, FLOAT).text}) != 0", BOOL, LOOSE)
    if function is simd.fma:
        return binary(ast.Add(), binary(ast.Mult(), *arguments[:2]), arguments[2])
    if function is simd.where:
        return chosen(*arguments)
    if function in (simd.rare, simd.lane_sum):  # in C, a SIMD vector is one number
        return first
    return None
