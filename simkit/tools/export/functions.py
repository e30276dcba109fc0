"""Kernels as C functions. Each is written once for each set of blocks and array shapes that it is called with."""

import ast
import dataclasses
import functools
import inspect
import itertools
import re
import textwrap
import typing
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from simkit.compiling.kernels import implementation
from simkit.tools.export.arithmetic import HELPERS, REAL_FUNCTIONS, binary, converted
from simkit.tools.export.expressions import Expressions
from simkit.tools.export.values import (
    BOOL,
    FLOAT,
    INT,
    ZERO,
    Bundle,
    Memory,
    NotConstant,
    Number,
    View,
    constant,
    literal,
    plus,
    times,
    widest,
)

_KINDS = {bool: BOOL, int: INT, float: FLOAT}
_KEYWORDS = (
    "agent auto case char const default do double enum extern float goto inline int long register restrict "
    "short signed "
    "sizeof static struct switch typedef union unsigned void volatile fabs pow isnan isfinite isinf y0 y1 j0 j1 gamma "
    "round remainder nan NAN INFINITY OVERFLOW UNDERFLOW DOMAIN HUGE SING"
)
_RESERVED = {*_KEYWORDS.split(), *HELPERS, *REAL_FUNCTIONS.values()}


@functools.cache
def _tree(function: Any) -> ast.FunctionDef:
    source = getattr(function, "source", None) or textwrap.dedent(inspect.getsource(function))
    return typing.cast(ast.FunctionDef, ast.parse(source).body[0])


def _results(function: Any) -> list[str] | None:
    """The types that it returns, or None if it returns a view."""
    returned = function.__annotations__.get("return")
    parts = (
        () if returned is None else typing.get_args(returned) if typing.get_origin(returned) is tuple else (returned,)
    )
    return [_KINDS[own] for own in parts] if all(own in _KINDS for own in parts) else None


class Written(NamedTuple):
    name: str
    results: list[str]
    writes: bool
    empty: bool


class Program:
    """The functions, in an order in which each comes before its callers."""

    def __init__(self, memory: Memory, taken: Iterable[str]) -> None:
        self.memory = memory
        self.sources: dict[str, str] = dict.fromkeys(taken, "")
        self.constants: dict[str, Any] = {}
        self._written: dict[Any, Written] = {}

    def named(self, name: str, value: Any) -> str:
        """The macro for a module's constant, or nothing."""
        name = name.lstrip("_")
        usable = name.isupper() and name not in _RESERVED and self.constants.setdefault(name, value) == value
        return name if usable else ""

    def function(self, function: Any, arguments: Sequence[Any], parameters: dict[str, str]) -> Written:
        if (key := (function, *arguments, *parameters.items())) not in self._written:
            types: dict[str, str] = {}
            while True:  # until no variable needs a wider type
                body = Body(function, arguments, self, types)
                body.types |= {name: kind for name, kind in parameters.items() if name not in body.types}
                body.run(_tree(function).body)
                if body.variables() == types:
                    break
                types = body.variables()
            self._written[key] = self._write(function, body, parameters)
        return self._written[key]

    def _write(self, function: Any, body: "Body", parameters: dict[str, str]) -> Written:
        results, text = _results(function) or [], "\n".join(f"    {line}" for line in body.lines)
        outputs = {f"result{i}": f"{kind} *" for i, kind in enumerate(results)} if len(results) > 1 else {}
        listed = {"agent": "Agent *", **{name: body.types[name] for name in parameters}, **outputs}
        used = Counter(re.findall(r"(?<![>\w])[A-Za-z_]\w*", text))
        read = Counter(re.findall(r"(?<![>\w])[A-Za-z_]\w*", re.sub(r"(?m)^\s*\w+ [-+*|&]?= ", "", text)))
        own = {name: kind for name, kind in body.types.items() if name not in listed and used[name]}
        lines = []
        for kind in dict.fromkeys(own.values()):
            names = ", ".join(f"{'*' * kind.endswith('*')}{name} = 0" for name in own if own[name] == kind)
            lines += textwrap.wrap(f"{kind.rstrip(' *')} {names.replace(' = ', '=')};", 112, subsequent_indent="    ")
        lines = [line.replace("=", " = ") for line in lines] + [
            f"(void){name};" for name in (*listed, *own) if not read[name]
        ]
        signature = ", ".join(f"{kind} {name}".replace("* ", "*") for name, kind in listed.items())
        note = (inspect.getdoc(function) or "").replace("\n", "\n   ").replace("@", "")
        stem = f"{function.__module__.rpartition('.')[2]}_{function.__name__.lstrip('_')}"
        source = f"/* {note} */\n" * (bool(note) and note.isascii())
        source += f"static {results[0] if len(results) == 1 else 'void'} @({signature})\n{{\n"
        source += "".join(f"    {line}\n" for line in lines) + text + "\n}"
        choices = (stem + f"_{count}" * (count > 1) for count in itertools.count(1))
        name = next(
            own for own in choices if self.sources.setdefault(own, source.replace("@", own)) == source.replace("@", own)
        )
        return Written(name, results, body.writes, not body.lines)


class Body(Expressions):
    def __init__(self, function: Any, arguments: Sequence[Any], program: Program, types: dict[str, str]) -> None:
        super().__init__(function.__globals__, program)
        self.results, self.types, tree = _results(function) or [], dict(types), _tree(function)
        stores = [node for node in ast.walk(tree) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)]
        self.assigned = Counter(node.id for node in stores)
        self.assigned.update(
            node.target.id
            for node in ast.walk(tree)
            if isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name)
        )
        self.names = {own.arg: value for own, value in zip(tree.args.args, arguments)}
        self.assigned.update(self.names.keys())
        self._variables: set[str] = set(types)

    def variables(self) -> dict[str, str]:
        return {name: self.types[name] for name in self._variables}

    def _variable(self, name: str, kind: str) -> Number:
        own = name + "_" * (name in _RESERVED)
        self._variables.add(own)
        self.types[own] = widest(self.types.get(own, BOOL), kind)
        self.names[name] = Number(own, self.types[own])
        return typing.cast(Number, self.names[name])

    def _passed(self, value: Any, name: str, parameters: dict[str, str], texts: list[str], inner: bool) -> Any:
        """The value as the callee sees it. What it cannot name by itself becomes a parameter."""
        if isinstance(value, Bundle):
            labels = getattr(value.kind, "_fields", range(len(value.parts)))
            return Bundle(
                value.kind,
                tuple(
                    self._passed(own, f"{name}_{label}", parameters, texts, True)
                    for label, own in zip(labels, value.parts)
                ),
            )
        if inner and (value.is_fixed if isinstance(value, View) else value.value is not None):
            return value
        name += "_" * (name in _RESERVED)
        parameters[name] = f"{value.stored} *" if isinstance(value, View) else value.kind
        texts.append(value.pointer if isinstance(value, View) else value.text)
        if isinstance(value, Number):
            return Number(name, value.kind)
        shape = (
            self._passed(own, f"{name}_size{axis}", parameters, texts, True) for axis, own in enumerate(value.shape)
        )
        return View(name, value.stored, tuple(shape), value.strides)

    def call_kernel(self, function: Any, arguments: list[Any]) -> Any:
        if hasattr(function, "__wrapped__") and not hasattr(function, "py_func"):
            function = implementation(function, arguments[0].kind)
        function = getattr(function, "py_func", function)
        if _results(function) is None:
            return self._inline(function, arguments)
        try:
            return self._call_written(function, arguments, False)
        except NotConstant:
            return self._call_written(function, arguments, True)

    def _inline(self, function: Any, arguments: list[Any]) -> Any:
        """One that only picks out views."""
        outer = self.names, self.namespace
        self.names, self.namespace = (
            {own.arg: self.held(value) for own, value in zip(_tree(function).args.args, arguments)},
            function.__globals__,
        )
        *steps, last = [own for own in _tree(function).body if not isinstance(own, ast.Expr)]
        for step in typing.cast(list[ast.Assign], steps):
            self.names[ast.unparse(step.targets[0])] = self.held(self.evaluate(step.value))
        result = self.evaluate(last.value)  # type: ignore[attr-defined]
        self.names, self.namespace = outer
        return result

    def _call_written(self, function: Any, arguments: list[Any], constants: bool) -> Any:
        parameters: dict[str, str] = {}
        texts, seen = ["agent"], []
        for own, value in zip(_tree(function).args.args, arguments):
            if isinstance(value, Number) and (kind := _KINDS.get(function.__annotations__.get(own.arg))):
                value = (
                    value
                    if value.kind == widest(kind, value.kind)
                    else dataclasses.replace(value, kind=kind)
                    if value.value is None
                    else converted(value, kind)
                )
            seen.append(self._passed(value, own.arg, parameters, texts, constants and isinstance(value, Number)))
        name, results, writes, empty = self.program.function(function, seen, parameters)
        self.writes |= writes
        outputs = [Number(self.temporary(kind), kind) for kind in results] if len(results) > 1 else []
        text = f"{name}({', '.join([*texts, *(f'&{own.text}' for own in outputs)])})"
        if len(results) == 1:
            return self.held(Number(text, results[0])) if writes else Number(text, results[0])
        self.lines += [] if empty else [f"{text};"]
        return Bundle(tuple, tuple(outputs))

    def run(self, statements: Sequence[ast.stmt]) -> bool:
        """Returns whether they always end by leaving."""
        return any(getattr(self, f"_do_{type(own).__name__.lower()}")(own) for own in statements)

    def _store(self, target: ast.expr, value: Any) -> None:
        if isinstance(target, ast.Tuple):
            self._unpack(target.elts, value.parts)
        elif isinstance(target, ast.Name):
            if not isinstance(value, Number) or (value.value is not None and self.assigned[target.id] == 1):
                self.names[target.id] = self.held(value, target.id)
            elif target.id != "_" and (name := self._variable(target.id, value.kind).text) != value.text:
                self.lines.append(f"{name} = {value.text};")
        else:
            place, self.writes = self.evaluate(target), True
            self.lines.append(
                f"{place.text} = {(converted(value, INT) if (place.kind, value.kind) == (INT, FLOAT) else value).text};"
            )

    def _unpack(self, targets: Sequence[ast.expr], values: Sequence[Any]) -> None:
        """A value is set aside first if an earlier target might change it."""
        safe, changed, stored = [], set[str](), False
        for target, value in zip(targets, values):
            words = set(re.findall(r"\w+", repr(value)))
            risky = bool(words & changed) or (
                stored and isinstance(value, Number) and ("[" in value.text or "agent" in words)
            )
            safe.append(self.held(value) if risky or isinstance(value, Bundle) else value)
            changed |= {
                node.id + end
                for node in ast.walk(target)
                if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)
                for end in ("", "_")
            }
            stored |= any(isinstance(node, ast.Subscript) for node in ast.walk(target))
        for target, value in zip(targets, safe):
            self._store(target, value)

    def _do_assign(self, node: ast.Assign) -> None:
        value = self.evaluate(node.value)
        value = self.held(value) if len(node.targets) > 1 else value
        for target in node.targets:
            self._store(target, value)

    def _do_augassign(self, node: ast.AugAssign) -> None:
        before, change = self.evaluate_all([node.target, node.value])
        self._store(node.target, binary(node.op, before, change))

    def _do_expr(self, node: ast.Expr) -> None:
        self.evaluate(node.value)

    def _do_pass(self, node: ast.Pass) -> None:
        pass

    def _do_return(self, node: ast.Return) -> bool:
        value = node.value and self.evaluate(node.value)
        if isinstance(value, Bundle):
            self.lines += [f"*result{i} = {own.text};" for i, own in enumerate(value.parts)]
        self.lines.append(
            f"return {converted(value, self.results[0]).text};" if isinstance(value, Number) else "return;"
        )
        return True

    def _do_break(self, node: ast.stmt) -> bool:
        self.lines.append(f"{type(node).__name__.lower()};")
        return True

    _do_continue = _do_break

    def _do_raise(self, node: ast.Raise) -> None:
        """A device has nobody to tell. Kernels raise only about a reading that they then take as missing."""

    def _do_if(self, node: ast.If) -> bool:
        if (condition := self.evaluate(node.test)).value is not None:
            return self.run(node.body if condition.value else node.orelse)
        with self.captured() as first:
            leaves = self.run(node.body)
        with self.captured() as second:
            leaves &= self.run(node.orelse)
        self.block(f"if ({condition.truth})", first, "" if second else "}")
        if second:
            self.block("} else", second)
        return leaves

    def _do_while(self, node: ast.While) -> bool:
        with self.captured() as lines:
            condition = self.evaluate(node.test)
            head = "for (;;)" if lines or condition.value else f"while ({condition.truth})"
            lines += [f"if (!({condition.truth})) break;"] if lines else []
            self.run(node.body)
        self.block(head, lines)
        return False

    def _items(self, node: ast.expr) -> tuple[Number, Number, Number, Any]:
        """A loop's start, stop and step, and its item for a count."""
        name = ast.unparse(node.func) if isinstance(node, ast.Call) else ""
        if name == "range":
            ends = self.evaluate_all(node.args)  # type: ignore[attr-defined]
            return (
                *(ends[:2] if len(ends) > 1 else (ZERO, ends[0])),
                ends[2] if len(ends) > 2 else constant(1),
                lambda count: count,
            )  # type: ignore[return-value]
        if name == "enumerate":
            *ends, item = self._items(node.args[0])  # type: ignore[attr-defined]
            return *ends, lambda count: Bundle(tuple, (count, item(count)))  # type: ignore[return-value]
        if isinstance(owner := self.held(self.evaluate(node)), Bundle):
            return ZERO, constant(len(owner.parts)), constant(1), functools.partial(_part, owner)
        return ZERO, owner.shape[0], constant(1), functools.partial(_element, owner)

    def _do_for(self, node: ast.For) -> None:
        start, stop, stride, item = self._items(node.iter)
        step, stride = stride.value, self.held(stride, "step")  # one that is not constant is positive
        counts = range(start.value, stop.value, step) if None not in (start.value, stop.value, step) else None
        if counts is not None and not counts:
            return
        plain = isinstance(node.target, ast.Name) and node.target.id != "_" and item.__class__ is not functools.partial
        stop, names = self.held(stop, "end"), dict(self.names)
        count = self._variable(node.target.id, INT) if plain else Number(self.temporary(INT, "i"), INT)  # type: ignore[attr-defined]
        try:
            with self.captured() as lines:
                self._store(node.target, item(count))
                self.run(node.body)
        except NotConstant:
            if counts is None:
                raise
            self.names = names
            self._unroll(node, [item(constant(own)) for own in counts])
            return
        change = "++" if step == 1 else "--" if step == -1 else f" += {stride.text}"
        if lines:
            self.block(
                f"for ({count.text} = {start.text}; {count.text} {'<' if step is None or step > 0 else '>'} "
                f"{stop.within(3)}; {count.text}{change})",
                lines,
            )

    def _unroll(self, node: ast.For, items: Sequence[Any]) -> None:
        """Over the parts of a block, each of which has its own fields."""
        for item in items:
            pairs = zip(node.target.elts, item.parts) if isinstance(node.target, ast.Tuple) else [(node.target, item)]
            self.names |= {ast.unparse(target): value for target, value in pairs}
            self.run(node.body)


def _part(owner: Bundle, count: Number) -> Any:
    if count.value is None:
        raise NotConstant
    return owner.parts[count.value]


def _element(owner: View, count: Number) -> Any:
    offset = plus(owner.offset, times(count, owner.strides[0]))
    if len(owner.shape) > 1:
        return View(owner.base, owner.stored, owner.shape[1:], owner.strides[1:], offset)
    return Number(f"{owner.base}[{offset.text}]", FLOAT if owner.stored == FLOAT else INT)


def translated(calls: Mapping[str, tuple[Any, list[Any]]], memory: Memory) -> tuple[str, dict[str, str]]:
    """The C of all that some calls need, and the calls themselves. Each is keyed by the name of the function in which
    it will stand, and is a kernel with its arguments."""
    program, texts = Program(memory, calls), {}
    for name, (function, arguments) in calls.items():
        caller = Body(function, [], program, {})
        caller.call_kernel(function, arguments)
        texts[name] = "\n".join(caller.lines)
    needed, kept = "\n".join(texts.values()), list[str]()
    for name, source in [*HELPERS.items(), *program.sources.items()][::-1]:
        if re.search(rf"\b{name}\(", needed):
            needed, kept = needed + source, [source, *kept]
    macros = [
        f"#define {name} ({literal(value)})"
        for name, value in program.constants.items()
        if re.search(rf"\b{name}\b", needed)
    ]
    return "\n\n".join(["\n".join(macros), *kept]), texts
