"""The statements of one call of a user's function. Every call is written out in its caller."""

import ast
import builtins
import inspect
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from types import FunctionType, MethodType
from typing import TYPE_CHECKING

from simkit.agents.user.entries import store_by_name
from simkit.agents.user.loops.expressions import Expressions
from simkit.agents.user.loops.functions import items_of, part, read, with_axes
from simkit.agents.user.loops.values import (
    Array,
    Constant,
    Group,
    NoLoops,
    Scalar,
    Value,
    as_scalar,
    known,
    sequence,
)
from simkit.agents.user.source import is_users_function
from simkit.core.config.errors import InputError

if TYPE_CHECKING:
    from simkit.agents.user.loops.translation import Translation

RESULT = "return"  # the variable that holds a function's result; no user's can have this name
DEEPEST_CALL = 20  # beyond which a function is taken to be recursive


def _returns(node: ast.AST) -> list[ast.Return]:
    return [inner for inner in ast.walk(node) if isinstance(inner, ast.Return)]


class Call(Expressions):
    def __init__(self, translation: "Translation", function: FunctionType, depth: int = 0) -> None:
        super().__init__(translation.writer, function)
        self.translation = translation
        self.depth = depth
        self.tree = translation.tree_of(function)
        self.number = self.writer.name("call")
        self.variables: dict[str, str] = {}  # the generated name of each that holds a number
        self.returned = ""  # the flag of a function that can return early

        targets = [
            node for node in ast.walk(self.tree) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)
        ]
        updates = [node.target for node in ast.walk(self.tree) if isinstance(node, ast.AugAssign)]
        self.updated = {node.id for node in updates if isinstance(node, ast.Name)}
        self.bindings = Counter(node.id for node in targets if node not in updates)
        self.bindings.update(inspect.signature(function).parameters.keys())
        self.bindings[RESULT] = len(_returns(self.tree))

    def result(self, arguments: list[Value], keywords: dict[str, Value]) -> Value:
        """Write the function's body for these arguments."""
        signature = inspect.signature(self.function)
        given = signature.bind(*arguments, **keywords).arguments
        for name, parameter in signature.parameters.items():
            if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
                raise NoLoops("a function with a variable number of arguments has no form in plain loops")
            self.bind(name, given[name] if name in given else self.outside(parameter.default))
        if _returns(self.tree) in ([], self.tree.body[-1:]):
            always_returns = self.run(self.tree.body)
        else:
            self.returned = self.writer.variable("False", bool, "returned").text
            with self.writer.block("while True"):
                always_returns = self.run(self.tree.body)
                self.writer.emit("break")
        if not always_returns:
            self.bindings[RESULT] += 1
            self.bind(RESULT, Constant(None))
        return self.names.get(RESULT, Constant(None))

    def attribute_of(self, owner: object, name: str) -> Value:
        if owner is not self.translation.instance:
            return self.outside(getattr(owner, name))
        if name in self.translation.attributes:
            return self.translation.read_attribute(name)
        declared = getattr(type(owner), name, None)
        if isinstance(declared, property):
            return self.call(declared.fget, [Constant(owner)], {})
        return self.outside(getattr(owner, name))

    def call(self, function: object, arguments: list[Value], keywords: dict[str, Value]) -> Value:
        if function is store_by_name:
            return self._store_by_name(*arguments)
        if function is super and not arguments:
            owner = known(self.evaluate(ast.Name("__class__")))
            return Constant(super(owner, self.translation.instance))
        if isinstance(function, MethodType) and function.__self__ is self.translation.instance:
            arguments = [Constant(function.__self__), *arguments]
            function = function.__func__
        function = getattr(function, "py_func", function)
        if not is_users_function(function) or self.depth > DEEPEST_CALL:
            raise NoLoops(f"this call of `{getattr(function, '__name__', function)}` has no form in plain loops")
        return Call(self.translation, function, self.depth + 1).result(arguments, keywords)

    def _store_by_name(self, target: Value, names: Value, given: Value) -> Value:
        vector = with_axes(target, 1)
        if isinstance(given, Group):
            keys = known(names) if given.is_mapping else given.items
            for place, key in zip(range(vector.shape[0]), keys, strict=True):
                self.writer.fill(part(vector, str(place)), given.items[key])
        else:
            self.writer.fill(vector, given)
        return Constant(None)

    # Variables.

    def bind(self, name: str, value: Value) -> None:
        is_rebound = self.bindings[name] > 1
        self.names[name] = self._bound(name, value, self.names.get(name), is_rebound)

    def _bound(self, name: str, value: Value, before: Value | None, is_rebound: bool) -> Value:
        """What a variable stands for after an assignment. One that is set on several lines keeps one place."""
        is_number = isinstance(value, Constant) and isinstance(value.value, int | float)
        if is_number and (is_rebound or name in self.updated):
            value = as_scalar(value)
        if before is not None and type(before) is not type(value) and is_rebound:
            raise NoLoops(f"`{name}` is given values of different types")
        if isinstance(value, Scalar):
            variable = self.variables.setdefault(name, self.writer.name(name))
            self.writer.emit(f"{variable} = {value.text}")
            return Scalar(variable, self.translation.widen(f"{self.number} {name}", value.kind))
        if isinstance(value, Array):
            return self._bound_array(name, value, before, is_rebound)
        if isinstance(value, Group):
            earlier = before.items if isinstance(before, Group) else dict.fromkeys(value.items)
            if earlier.keys() != value.items.keys():
                raise NoLoops(f"`{name}` changes its length or its keys")
            items = {
                key: self._bound(f"{name}_item{place}", value.items[key], earlier[key], is_rebound)
                for place, key in enumerate(earlier)
            }
            return Group(items, value.is_mapping)
        if before is not None and before != value and is_rebound:
            raise NoLoops(f"`{name}` is given different objects")
        return value

    def _bound_array(self, name: str, value: Array, before: Value | None, is_rebound: bool) -> Array:
        if not is_rebound and value.buffer and value.buffer not in self.translation.overwritten:
            self.writer.unnamed.discard(value.buffer)
            return value
        target = before if is_rebound and isinstance(before, Array) else None
        target = target or self.writer.new_buffer(value.shape, value.kind, name)
        if target.kind is not value.kind:
            raise NoLoops(f"`{name}` changes its type")
        self.translation.overwrite(target, value, is_rebound)
        return target

    def assign(self, target: ast.expr, value: Value) -> None:
        if isinstance(target, ast.Name):
            if self.writer.open_loops and isinstance(value, Array) and self._is_local(value):
                self.translation.overwritten.add(str(value.buffer))  # by the loop's next turn
            self.bind(target.id, value)
        elif isinstance(target, ast.Tuple):
            items = [self._kept(item) for item in items_of(self.writer, value)]
            for inner, item in zip(target.elts, items, strict=True):
                self.assign(inner, item)
        elif isinstance(target, ast.Subscript):
            array = with_axes(self.evaluate(target.value))
            self.writer.change_in_place(self.indexed(array, target.slice), value)
        elif isinstance(target, ast.Attribute) and known(self.evaluate(target.value)) is self.translation.instance:
            self.translation.write_attribute(target.attr, value, self.place)
        else:
            raise NoLoops("this assignment has no form in plain loops")

    def _is_local(self, array: Array) -> bool:
        """Whether it is a view of another variable's own array."""
        buffer = array.buffer or ""
        return buffer.removeprefix("state.") in self.writer.scratch and buffer not in self.writer.unnamed

    def _kept(self, value: Value) -> Value:
        """The value as it is now, although an earlier target of the same statement may be its buffer."""
        return self._bound_array("kept", value, None, False) if isinstance(value, Array) else self.writer.settled(value)

    # Statements.

    def run(self, statements: Sequence[ast.stmt]) -> bool:
        """Write some statements. Returns whether they always end by leaving."""
        for statement in statements:
            self.place = f"{self.function.__code__.co_filename}, line {statement.lineno}"
            place = self.place
            try:
                method = getattr(self, f"_do_{type(statement).__name__.lower()}", None)
                if method is None:
                    raise NoLoops("this statement has no form in plain loops")
                if method(statement):
                    return True
            except InputError:
                raise
            except (NoLoops, TypeError, ValueError, LookupError, AttributeError, ArithmeticError) as error:
                failure = error if isinstance(error, NoLoops) else NoLoops(str(error))
                failure.place = failure.place or place
                raise failure from None
        return False

    def _do_pass(self, node: ast.Pass) -> None:
        pass

    def _do_expr(self, node: ast.Expr) -> None:
        self.evaluate(node.value)

    def _do_assign(self, node: ast.Assign) -> None:
        value = self.evaluate(node.value)
        if len(node.targets) > 1:
            value = self._kept(value)
        for target in node.targets:
            self.assign(target, value)

    def _do_annassign(self, node: ast.AnnAssign) -> None:
        if node.value:
            self.assign(node.target, self.evaluate(node.value))

    def _do_augassign(self, node: ast.AugAssign) -> None:
        if isinstance(node.target, ast.Subscript):
            view = self.indexed(with_axes(self.evaluate(node.target.value)), node.target.slice)
            before = read(self.writer, view)
            self.writer.change_in_place(view, self.operate(node.op, before, self.evaluate(node.value)))
            return
        before = self.evaluate(node.target)
        after = self.operate(node.op, before, self.evaluate(node.value))
        if isinstance(before, Array):
            self.writer.change_in_place(before, after)
        else:
            self.assign(node.target, as_scalar(after))

    def _do_return(self, node: ast.Return) -> bool:
        self.bind(RESULT, self.evaluate(node.value) if node.value else Constant(None))
        if self.returned:
            self.writer.emit(f"{self.returned} = True")
            self.writer.emit("break")
        return True

    def _do_break(self, node: ast.Break) -> bool:
        self.writer.emit("break")
        return True

    def _do_continue(self, node: ast.Continue) -> bool:
        self.writer.emit("continue")
        return True

    def _do_raise(self, node: ast.Raise) -> bool:
        if not isinstance(node.exc, ast.Call) or not hasattr(builtins, name := ast.unparse(node.exc.func)):
            raise NoLoops("only Python's own exceptions can be raised in plain loops")
        message = " ".join(str(known(value)) for value in self.evaluate_all(node.exc.args))
        self.writer.emit(f"raise {name}({f'{message} (at {self.place})'!r})")
        return True

    def _do_assert(self, node: ast.Assert) -> None:
        message = f"{ast.unparse(node.test)} (at {self.place})"
        with self.writer.block(f"if not {as_scalar(self.condition(node.test)).text}"):
            self.writer.emit(f"raise AssertionError({message!r})")

    def _do_if(self, node: ast.If) -> bool:
        truth = self.condition(node.test)
        if isinstance(truth, Constant):
            return self.run(node.body if truth.value else node.orelse)
        with self.writer.block(f"if {truth.text}"):
            first_leaves = self.run(node.body)
        if not node.orelse:
            return False
        with self.writer.block("else"):
            second_leaves = self.run(node.orelse)
        return first_leaves and second_leaves

    @contextmanager
    def _loop(self, head: str, node: ast.For | ast.While) -> Iterator[None]:
        if node.orelse:
            raise NoLoops("a loop's `else` has no form in plain loops")
        first_change = len(self.writer.changed)
        with self.writer.block(head):
            self.writer.open_loops += 1
            yield
            self.run(node.body)
            self.writer.open_loops -= 1
        if self.writer.twins.intersection(self.writer.changed[first_change:]):  # in the loop's next turn
            raise NoLoops("an array that has two names is changed in place")
        if _returns(node):
            with self.writer.block(f"if {self.returned}"):
                self.writer.emit("break")

    def _do_while(self, node: ast.While) -> None:
        with (
            self._loop("while True", node),
            self.writer.block(f"if not {as_scalar(self.condition(node.test)).text}"),
        ):
            self.writer.emit("break")

    def _do_for(self, node: ast.For) -> None:
        function = None
        sources = [node.iter]
        if isinstance(node.iter, ast.Call) and not node.iter.keywords:
            called = known(self.evaluate(node.iter.func))
            if called in (range, zip) or (called is enumerate and len(node.iter.args) == 1):
                function = called
                sources = node.iter.args
        if function is range:
            self._for_range(node, self.evaluate_all(sources))
            return
        arrays = [with_axes(self._kept(value)) for value in self.evaluate_all(sources)]
        counter = self.writer.name("i")
        with self._loop(f"for {counter} in range({min(array.shape[0] for array in arrays)})", node):
            place = self.writer.variable(counter, int, "index")
            items = [read(self.writer, part(array, place.text)) for array in arrays]
            if function is enumerate:
                items.insert(0, place)
            self.assign(node.target, sequence(items) if function else items[0])

    def _for_range(self, node: ast.For, bounds: list[Value]) -> None:
        if len(bounds) == 3:
            known(bounds[2])  # C must know the direction
        counter = self.writer.name("i")
        head = f"for {counter} in range({', '.join(as_scalar(bound).text for bound in bounds)})"
        with self._loop(head, node):
            self.assign(node.target, Scalar(counter, int))
            name = ast.unparse(node.target)
            is_fixed = all(isinstance(bound, Constant) for bound in bounds)
            self.ranges.pop(self.variables[name], None)
            is_set_inside = any(
                isinstance(inner, ast.Name) and inner.id == name and isinstance(inner.ctx, ast.Store)
                for statement in node.body
                for inner in ast.walk(statement)
            )
            if is_fixed and not is_set_inside:
                self.ranges[self.variables[name]] = range(*(known(bound) for bound in bounds))
        self.ranges.pop(self.variables[name], None)
