"""Python's operators and numerical functions in C, with Python's meaning. Constants are folded."""

import ast
import math
import operator
from typing import Any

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
_OPERATORS: dict[type, tuple[str, int, Any]] = {
    ast.Add: ("+", SUM, operator.add),
    ast.Sub: ("-", SUM, operator.sub),
    ast.Mult: ("*", PRODUCT, operator.mul),
    ast.Div: ("/", PRODUCT, lambda a, b: np.float64(a) / b),
    ast.FloorDiv: ("", ATOM, lambda a, b: b and a // b),
    ast.Mod: ("", ATOM, lambda a, b: b and a % b),
    ast.Pow: ("", ATOM, operator.pow),
    ast.BitAnd: ("&", LOOSE, operator.and_),
    ast.BitOr: ("|", LOOSE, operator.or_),
    ast.LShift: ("<<", LOOSE, operator.lshift),
    ast.RShift: (">>", LOOSE, operator.rshift),
}
_COMPARISONS: dict[type, tuple[str, Any]] = {
    ast.Eq: ("==", operator.eq),
    ast.NotEq: ("!=", operator.ne),
    ast.Lt: ("<", operator.lt),
    ast.LtE: ("<=", operator.le),
    ast.Gt: (">", operator.gt),
    ast.GtE: (">=", operator.ge),
}
_SHARED = "sqrt exp expm1 log log1p log10 log2 sin cos tan sinh cosh tanh hypot copysign"
_INVERSES = {"asin": np.arcsin, "acos": np.arccos, "atan": np.arctan, "atan2": np.arctan2}
REAL_FUNCTIONS: dict[Any, str] = {getattr(module, name): name for name in _SHARED.split() for module in (math, np)}
REAL_FUNCTIONS |= {own: name for name, other in _INVERSES.items() for own in (other, getattr(math, name))}
REAL_FUNCTIONS |= {math.erf: "erf", math.erfc: "erfc", math.lgamma: "lgamma", np.floor: "floor", np.ceil: "ceil"}
REAL_FUNCTIONS |= {np.power: "pow", math.pow: "pow", np.sign: "sign_of", np.rint: "rint", np.abs: "fabs"}


def _call(name: str, kind: str, *arguments: Number) -> Number:
    return Number(f"{name}({', '.join(own.text for own in arguments)})", kind)


def converted(number: Number, kind: str) -> Number:
    if number.kind == kind:
        return number
    if number.value is not None:
        return constant({BOOL: bool, INT: int, FLOAT: float}[kind](number.value))
    if kind == BOOL:
        return Number(number.truth, BOOL, LOOSE)
    return (
        _call("to_int", INT, number) if number.kind == FLOAT else Number(f"({kind}){number.within(UNARY)}", kind, UNARY)
    )


def binary(operation: ast.operator, a: Number, b: Number) -> Number:
    (symbol, binding, fold), kind = _OPERATORS[type(operation)], widest(a.kind, b.kind, INT)
    if a.value is not None and b.value is not None:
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
    if symbol == "/" and b.kind != FLOAT:
        b, kind = converted(b, FLOAT), FLOAT
    return Number(f"{a.within(binding)} {symbol} {b.within(binding - 1)}", kind, binding)


def compared(operation: ast.cmpop, a: Number, b: Number) -> Number:
    symbol, fold = _COMPARISONS[type(operation)]
    if a.value is not None and b.value is not None:
        return constant(bool(fold(a.value, b.value)))
    if a.text == b.text and a.kind != FLOAT:
        return constant(bool(fold(0, 0)))
    return Number(f"{a.within(SUM)} {symbol} {b.within(SUM)}", BOOL, LOOSE)


def negated(a: Number) -> Number:
    if a.value is not None:
        return constant(not a.value)
    return Number(f"!{a.within(ATOM)}", BOOL, SUM) if a.kind == BOOL else Number(f"{a.within(UNARY)} == 0", BOOL, LOOSE)


def chosen(condition: Number, a: Number, b: Number) -> Number:
    if condition.value is not None:
        return a if condition.value else b
    return Number(
        f"{converted(condition, BOOL).within(SUM)} ? {a.within(SUM)} : {b.within(SUM)}", widest(a.kind, b.kind), LOOSE
    )


def _extreme(function: Any, arguments: list[Number]) -> Number:
    kind, result = widest(INT, *(own.kind for own in arguments)), arguments[0]
    if all(own.value is not None for own in arguments):
        return converted(constant(function(own.value for own in arguments)), kind)
    for own in arguments[1:]:
        result = _call(f"{function.__name__}_{'real' if kind == FLOAT else 'int'}", kind, result, own)
    return result


def built_in(function: Any, arguments: list[Number]) -> Number | None:
    """None if it is not one of the functions that C has."""
    first, casts = arguments[0], {int: INT, np.int64: INT, np.uint64: INT, float: FLOAT, np.float64: FLOAT, bool: BOOL}
    if function in REAL_FUNCTIONS:
        return _call(REAL_FUNCTIONS[function], FLOAT, *arguments)
    if function in casts:
        return converted(first, casts[function])
    if function in (min, max, np.minimum, np.maximum):
        return _extreme(min if function in (min, np.minimum) else max, arguments)
    if function is abs:
        return _call("fabs", FLOAT, first) if first.kind == FLOAT else _call("abs_int", INT, first)
    if function in (math.floor, math.ceil, round):
        return converted(_call("rint" if function is round else function.__name__, FLOAT, first), INT)
    if function in (np.isnan, np.isfinite, np.isinf, math.isnan, math.isfinite, math.isinf):
        return Number(f"{function.__name__}({converted(first, FLOAT).text}) != 0", BOOL, LOOSE)
    if function is simd.fma:
        return binary(ast.Add(), binary(ast.Mult(), *arguments[:2]), arguments[2])
    if function is simd.where:
        return chosen(*arguments)
    return first if function in (simd.rare, simd.lane_sum) else None
