"""The statements of one kernel, as the body of a C function."""

import ast
import functools
import re
import typing
from collections import Counter
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from simkit.compiling.kernels import implementation
from simkit.tools.export.arithmetic import binary, converted
from simkit.tools.export.calls import Call
from simkit.tools.export.expressions import Expressions
from simkit.tools.export.sources import Kernel, c_name, parameter_names, result_types, tree_of
from simkit.tools.export.values import (
    BOOL,
    FLOAT,
    INT,
    ONE,
    SUM,
    ZERO,
    Bundle,
    NotConstant,
    Number,
    Value,
    View,
    constant,
    plus,
    times,
    widest,
)

if TYPE_CHECKING:
    from simkit.tools.export.functions import Program


class Iteration(NamedTuple):
    """What a `for` loop runs over, as a count."""

    start: Number
    stop: Number
    step: Number  # one that is not constant is positive
    item: Callable[[Number], Value]  # for a count
    is_range: bool = False  # the item is the count itself

    def known_counts(self) -> range | None:
        if self.start.is_constant and self.stop.is_constant and self.step.is_constant:
            return range(self.start.value, self.stop.value, self.step.value)
        return None


def _stored_names(tree: ast.AST) -> list[str]:
    return [node.id for node in ast.walk(tree) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)]


def _part(owner: Bundle, count: Number) -> Value:
    if not count.is_constant:
        raise NotConstant
    return owner.parts[count.value]


def _row(owner: View, count: Number) -> View | Number:
    offset = plus(owner.offset, times(count, owner.strides[0]))
    if len(owner.shape) > 1:
        return View(owner.base, owner.stored, owner.shape[1:], owner.strides[1:], offset)
    return owner.element(offset)


def _loop_head(count: Number, start: Number, stop: Number, step: Number) -> str:
    comparison = ">" if step.is_constant and step.value < 0 else "<"
    change = {1: "++", -1: "--"}.get(step.value, f" += {step.text}")
    return f"for ({count.text} = {start.text}; {count.text} {comparison} {stop.within(SUM)}; {count.text}{change})"


class Body(Expressions):
    """Translates statements. `run` calls the method `_do_…` that is named after the type of each.

    Such a method returns True if its statement always leaves the block, so that what follows is never reached.
    """

    def __init__(self, function: Kernel, arguments: Sequence[Value], program: "Program", types: dict[str, str]) -> None:
        """`types` has the variables' types as far as an earlier translation found them."""
        super().__init__(function.__globals__, program)
        self.results = result_types(function) or []
        self.types = dict(types)
        self.names = dict(zip(parameter_names(function), arguments))
        self._variables = set(types)
        self._assignment_counts = Counter([*self.names, *_stored_names(tree_of(function))])

    def variables(self) -> dict[str, str]:
        """The C type of each of the kernel's own variables."""
        return {name: self.types[name] for name in self._variables}

    def _variable(self, name: str, kind: str) -> Number:
        """Make a Python variable a C one, wide enough for this type too."""
        variable = c_name(name)
        self._variables.add(variable)
        self.types[variable] = widest(self.types.get(variable, BOOL), kind)
        number = Number(variable, self.types[variable])
        self.names[name] = number
        return number

    def call_kernel(self, function: Kernel, arguments: Sequence[Value]) -> Value | None:
        is_port = hasattr(function, "__wrapped__") and not hasattr(function, "py_func")
        if is_port:
            state = arguments[0]
            assert isinstance(state, Bundle)
            function = implementation(function, state.kind)
        function = getattr(function, "py_func", function)
        if result_types(function) is None:
            return self._inline(function, arguments)
        try:
            return self._write_call(function, Call(function, arguments, keeps_constants=False))
        except NotConstant:  # it chooses a block by one of its arguments
            return self._write_call(function, Call(function, arguments, keeps_constants=True))

    def _inline(self, function: Kernel, arguments: Sequence[Value]) -> Value | None:
        """A kernel that only picks out views has no C function. It is some assignments and a `return`."""
        callee_names = {name: self.held(value) for name, value in zip(parameter_names(function), arguments)}
        caller_names = self.names
        caller_namespace = self.namespace
        self.names = callee_names
        self.namespace = function.__globals__
        result = None
        for statement in tree_of(function).body:
            if isinstance(statement, ast.Assign):
                self.names[ast.unparse(statement.targets[0])] = self.held(self.evaluate(statement.value))
            elif isinstance(statement, ast.Return) and statement.value:
                result = self.evaluate(statement.value)
            elif not isinstance(statement, ast.Expr):
                raise NotImplementedError(f"{function.__name__} returns a view, so it may only assign and return.")
        self.names = caller_names
        self.namespace = caller_namespace
        return result

    def _write_call(self, function: Kernel, call: Call) -> Number | Bundle:
        callee = self.program.function(function, call.arguments, call.parameters)
        self.writes |= callee.writes
        if len(callee.results) == 1:
            result = Number(f"{callee.name}({', '.join(call.texts)})", callee.results[0])
            return self.held(result) if callee.writes else result
        outputs = [Number(self.temporary(kind), kind) for kind in callee.results]
        texts = call.texts + [f"&{output.text}" for output in outputs]
        if not callee.is_empty:
            self.lines.append(f"{callee.name}({', '.join(texts)});")
        return Bundle(tuple, tuple(outputs))

    def run(self, statements: Sequence[ast.stmt]) -> bool:
        """Translate statements. Returns whether they always end by leaving the block."""
        return any(getattr(self, f"_do_{type(statement).__name__.lower()}")(statement) for statement in statements)

    def _store(self, target: ast.expr, value: Any) -> None:
        if isinstance(target, ast.Tuple):
            self._unpack(target.elts, value.parts)
        elif isinstance(target, ast.Name):
            self._store_variable(target.id, value)
        else:
            element = self.evaluate(target)
            if element.kind == INT and value.kind == FLOAT:
                value = converted(value, INT)
            self.writes = True
            self.lines.append(f"{element.text} = {value.text};")

    def _store_variable(self, name: str, value: object) -> None:
        """A view, a tuple, or a constant that is never replaced needs no C variable."""
        if not isinstance(value, Number) or (value.is_constant and self._assignment_counts[name] == 1):
            self.names[name] = self.held(value, name)
        elif name != "_":
            variable = self._variable(name, value.kind)
            if variable.text != value.text:
                self.lines.append(f"{variable.text} = {value.text};")

    def _unpack(self, targets: Sequence[ast.expr], values: Sequence[object]) -> None:
        """Assign several values at once. A value is set aside first if an earlier target might change it."""
        safe_values = []
        changed_names: set[str] = set()
        has_changed_array = False
        for target, value in zip(targets, values):
            words = set(re.findall(r"\w+", repr(value)))
            reads_array = isinstance(value, Number) and ("[" in value.text or "agent" in words)
            may_change = bool(words & changed_names) or (has_changed_array and reads_array)
            safe_values.append(self.held(value) if may_change or isinstance(value, Bundle) else value)
            changed_names.update(map(c_name, _stored_names(target)))
            has_changed_array |= any(isinstance(node, ast.Subscript) for node in ast.walk(target))
        for target, value in zip(targets, safe_values):
            self._store(target, value)

    def _do_assign(self, node: ast.Assign) -> None:
        value = self.evaluate(node.value)
        if len(node.targets) > 1:
            value = self.held(value)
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
        value = self.evaluate(node.value) if node.value else None
        if isinstance(value, Number):
            self.lines.append(f"return {converted(value, self.results[0]).text};")
            return True
        if isinstance(value, Bundle):
            self.lines += [f"*result{number} = {part.text};" for number, part in enumerate(value.parts)]
        self.lines.append("return;")
        return True

    def _do_break(self, node: ast.Break) -> bool:
        self.lines.append("break;")
        return True

    def _do_continue(self, node: ast.Continue) -> bool:
        self.lines.append("continue;")
        return True

    def _do_raise(self, node: ast.Raise) -> None:
        """A device has nobody to tell. Kernels raise only about a reading that they then take as missing."""

    def _do_if(self, node: ast.If) -> bool:
        condition = self.evaluate(node.test)
        if condition.is_constant:
            return self.run(node.body if condition.value else node.orelse)
        with self.captured() as first_lines:
            first_leaves = self.run(node.body)
        with self.captured() as second_lines:
            second_leaves = self.run(node.orelse)
        self.block(f"if ({condition.truth})", first_lines, otherwise=second_lines or None)
        return first_leaves and second_leaves

    def _do_while(self, node: ast.While) -> None:
        with self.captured() as lines:
            condition = self.evaluate(node.test)
            needs_statements = bool(lines)
            if needs_statements:
                lines.append(f"if (!({condition.truth})) break;")
            self.run(node.body)
        is_endless = needs_statements or condition.value
        self.block("for (;;)" if is_endless else f"while ({condition.truth})", lines)

    def _iteration(self, node: ast.expr) -> Iteration:
        if isinstance(node, ast.Call) and ast.unparse(node.func) == "range":
            bounds = self.evaluate_all(node.args)
            start, stop = bounds[:2] if len(bounds) > 1 else (ZERO, bounds[0])
            step = bounds[2] if len(bounds) > 2 else ONE
            return Iteration(start, stop, step, item=lambda count: count, is_range=True)
        if isinstance(node, ast.Call) and ast.unparse(node.func) == "enumerate":
            inner = self._iteration(node.args[0])
            return inner._replace(item=lambda count: Bundle(tuple, (count, inner.item(count))), is_range=False)
        owner = self.held(self.evaluate(node))
        if isinstance(owner, Bundle):
            return Iteration(ZERO, constant(len(owner.parts)), ONE, functools.partial(_part, owner))
        return Iteration(ZERO, owner.shape[0], ONE, functools.partial(_row, owner))

    def _do_for(self, node: ast.For) -> None:
        iteration = self._iteration(node.iter)
        step = self.held(iteration.step, "step")
        counts = iteration.known_counts()
        if counts is not None and not counts:
            return
        stop = self.held(iteration.stop, "end")
        names_before = dict(self.names)
        if iteration.is_range and isinstance(node.target, ast.Name) and node.target.id != "_":
            count = self._variable(node.target.id, INT)
        else:
            count = Number(self.temporary(INT, "i"), INT)
        try:
            with self.captured() as lines:
                self._store(node.target, iteration.item(count))
                self.run(node.body)
        except NotConstant:
            if counts is None:
                raise
            self.names = names_before
            self._unroll(node, [iteration.item(constant(number)) for number in counts])
            return
        if lines:
            self.block(_loop_head(count, iteration.start, stop, step), lines)

    def _unroll(self, node: ast.For, items: Sequence[Value]) -> None:
        """Write the body once for each part of a block, since each has its own fields."""
        for item in items:
            if isinstance(node.target, ast.Tuple):
                assert isinstance(item, Bundle)
                self.names |= dict(zip(map(ast.unparse, node.target.elts), item.parts))
            else:
                self.names[typing.cast(ast.Name, node.target).id] = item
            self.run(node.body)
