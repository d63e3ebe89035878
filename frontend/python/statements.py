"""Executes statements."""

from __future__ import annotations

import ast
import importlib
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, NoReturn

from anyshape.dialect import dims
from anyshape.frontend.flow.joins import Join, block, branch, resolving
from anyshape.frontend.memory import usable
from anyshape.frontend.python import (
    attributes,
    blockers,
    calls,
    handling,
    matching,
    objects,
    origins,
)
from anyshape.frontend.python.expressions import BINARY, Evaluator
from anyshape.frontend.python.iteration import items, iterate, repeat
from anyshape.frontend.python.syntax import leaves_or_yields
from anyshape.frontend.signals import Refusal, unsupported
from anyshape.frontend.values import UNBOUND, Array, boolean, constant

_ADVICE = {
    "TryStar": ("`except*`", "use `except`, or catch the error around the call"),
    "ClassDef": ("defining a class", "define it outside the function"),
}


class Interpreter(Evaluator):
    _returning: Callable[[Any], NoReturn] | None = None
    exits: tuple[Any, Any] = (None, None)  # where `break` and `continue` go
    give: Callable[[Any], None] | None = None  # traces what follows a `yield`
    cleanups = 0  # the blocks that run code however they are left

    def run(self, returning: Callable[[Any], NoReturn] | None) -> Any:
        """Gives the result of the last line, unless every `return` is to call `returning`."""
        *body, last = self.definition.body
        self._returning = returning
        self.execute(body)
        result = None
        if isinstance(last, ast.Return):
            result = self._traced(last, self._result)
        else:
            self.execute([last])
        return result if returning is None else returning(result)

    def execute(self, body: Sequence[ast.stmt]) -> None:
        for node in body:
            self.at(node)
            name = type(node).__name__
            self._traced(node, getattr(self, f"_{name}", self._refuse))

    def _traced(self, node: Any, method: Callable[[Any], Any]) -> Any:
        if self.emitter.findings.blocked and self.located and blockers.skips(self, node):
            return blockers.LOST
        try:
            return method(node)
        except Refusal as refusal:
            if self.located and not origins.is_installed(self.definition.file):
                refusal.statement = refusal.statement or node
            raise

    def _refuse(self, node: ast.stmt) -> None:
        name = type(node).__name__
        unsupported(*_ADVICE.get(name, (f"this kind of statement ({name})", "")))

    def _result(self, node: ast.Return) -> Any:
        result = node.value and self.value(node.value)
        self.at(node)
        return result

    def generate(self, body: Sequence[ast.stmt]) -> Iterator[Any]:
        """The items of a generator function. Where it yields has to be known when compiling."""
        for node in body:
            self.at(node)
            inner = node.value if isinstance(node, ast.Expr) else None
            if isinstance(inner, ast.Yield):
                yield inner.value and self.value(inner.value)
            elif isinstance(inner, ast.YieldFrom):
                yield from items(self.value(inner.value))
            elif not leaves_or_yields(node):
                self.execute([node])
            elif isinstance(node, ast.If):
                yield from self.generate(
                    node.body if self._is_known_true(node.test) else node.orelse
                )
            elif isinstance(node, ast.While) and not node.orelse:
                while self._is_known_true(node.test):
                    yield from self.generate(node.body)
            elif isinstance(node, ast.For) and not node.orelse:
                for item in items(self.walked(node.iter)):
                    self.assign(node.target, item)
                    yield from self.generate(node.body)
            else:
                unsupported("unpacking this generator", "make a list of it first")

    def _is_known_true(self, test: ast.expr) -> bool:
        return bool(constant(boolean(self.condition(test)), "what a generator yields"))

    def _Pass(self, node: ast.stmt) -> None:
        pass

    _Global = _Nonlocal = _Pass

    def _Expr(self, node: ast.Expr) -> None:
        self.callback(node.value)

    def _Return(self, node: ast.Return) -> None:
        self.leave(self._result(node))

    def leave(self, result: Any) -> None:
        assert self._returning is not None
        self._returning(result)

    def _Assign(self, node: ast.Assign) -> None:
        are_names = all(isinstance(target, ast.Name) for target in node.targets)
        value = self.holder(node.value) if are_names else self.value(node.value)
        for target in node.targets:
            self.assign(target, value)

    def _AnnAssign(self, node: ast.AnnAssign) -> None:
        if node.value is not None:
            self.assign(node.target, self.value(node.value))

    def _AugAssign(self, node: ast.AugAssign) -> None:
        target = node.target

        def update(old: Any, store: Callable[[Any], None]) -> None:
            self.emitter.heap.usage.use(old)
            operand = self.value(node.value)
            self.at(node)
            store(objects.binary(BINARY[type(node.op)], old, operand, in_place=True))

        def update_item(index: ast.expr, container: Any) -> None:
            container, key = usable(container), self.value(index)
            old = objects.get_item(container, key)

            def store(new: Any) -> None:
                if new is not old or not _is_fixed_view(old, container, key):
                    objects.set_item(container, key, new)

            update(old, store)

        if isinstance(target, ast.Subscript):
            resolving(partial(update_item, target.slice), self.value(target.value), depth=0)
        elif isinstance(target, ast.Attribute):
            owner, name = self.value(target.value), self.mangled(target.attr)
            update(
                attributes.get_attribute(owner, name),
                partial(attributes.set_attribute, owner, name),
            )
        else:
            update(self.scope.load(target.id), partial(self.scope.store, target.id))

    def _Delete(self, node: ast.Delete) -> None:
        pending = node.targets[::-1]
        while pending:
            target = pending.pop()
            if isinstance(target, (ast.Tuple, ast.List)):
                pending += target.elts[::-1]
            elif isinstance(target, ast.Name):
                self.scope.load(target.id)
                self.scope.store(target.id, UNBOUND)
            elif isinstance(target, ast.Subscript):
                objects.delete_item(self.value(target.value), self.value(target.slice))
            else:
                unsupported("deleting an attribute", "set it to None")

    def _If(self, node: ast.If) -> None:
        arms = partial(self.execute, node.body), partial(self.execute, node.orelse)
        branch(self.condition(node.test), *arms)

    def _Assert(self, node: ast.Assert) -> None:
        holds = self.condition(node.test)
        if node.msg is None or isinstance(node.msg, ast.Constant):
            self.emitter.require(holds, AssertionError, self.value(node.msg) if node.msg else "")
        else:
            message = partial(self.value, node.msg)
            branch(
                dims.negation(holds),
                lambda: self.emitter.fail(AssertionError, objects.shown(message())),
            )

    def _Raise(self, node: ast.Raise) -> None:
        if node.exc is None and not self.emitter.handled:
            self.emitter.fail(RuntimeError, "No active exception to reraise")
        raised = self.value(node.exc) if node.exc else usable(self.emitter.handled[-1])
        self.at(node)
        resolving(handling.raise_value, raised, depth=0)

    @contextmanager
    def handling(self, error: Any) -> Iterator[None]:
        self.emitter.handled.append(error)
        try:
            yield
        finally:
            self.emitter.handled.pop()

    @contextmanager
    def _jumping_to(self, exits: tuple[Any, Any]) -> Iterator[None]:
        outer, self.exits = self.exits, exits
        try:
            yield
        finally:
            self.exits = outer

    @contextmanager
    def leaving_by(self, exits: tuple[Any, Any], returning: Any) -> Iterator[None]:
        outer, self._returning = self._returning, returning
        self.cleanups += 1
        try:
            with self._jumping_to(exits):
                yield
        finally:
            self._returning = outer
            self.cleanups -= 1

    def _Break(self, node: ast.Break) -> None:
        self.exits[0].jump()

    def _Continue(self, node: ast.Continue) -> None:
        self.exits[1].jump()

    def _Yield(self, node: ast.Yield) -> None:
        assert self.give is not None
        self.give(node.value and self.value(node.value))

    def _YieldFrom(self, node: ast.YieldFrom) -> None:
        give = self.give
        assert give is not None
        iterate(self.value(node.value), lambda item, _: give(item))

    def _Try(self, node: ast.Try) -> None:
        handling.run_try(self, node)

    def _Match(self, node: ast.Match) -> None:
        matching.run_match(self, node)

    def _For(self, node: ast.For) -> None:
        facts, variables = self.definition.loops[node], self.scope.variables

        def whole(end: Join | None) -> None:
            def visit(item: Any, top: Join | None) -> None:
                self.assign(node.target, item)
                with self._jumping_to((end, top)):
                    self.execute(node.body)
                self.at(node)

            source = self.walked(node.iter)
            self.at(node)
            iterate(source, visit, (variables, facts.live_at_top), facts.continues)
            self.execute(node.orelse)

        if facts.breaks:
            block(whole, (variables, facts.live_after))
        else:
            whole(None)

    def _While(self, node: ast.While) -> None:
        facts, variables = self.definition.loops[node], self.scope.variables

        def whole(end: Join | None) -> None:
            def until_done(done: Join) -> None:
                def body(top: Join | None) -> None:
                    with self._jumping_to((end or done, top)):
                        self.execute(node.body)
                    self.at(node)

                test, live = partial(self.condition, node.test), (variables, facts.live_at_top)
                repeat(test, done.jump, body, live, facts.continues)

            block(until_done, (variables, facts.live_at_top if node.orelse else facts.live_after))
            self.execute(node.orelse)

        if facts.breaks and node.orelse:
            block(whole, (variables, facts.live_after))
        else:
            whole(None)

    def _With(self, node: ast.With) -> None:
        handling.run_with(self, node)

    def _FunctionDef(self, node: ast.FunctionDef) -> None:
        decorators = [self.value(decorator) for decorator in node.decorator_list]
        function = self.closure(node)
        for decorator in reversed(decorators):
            function = calls.call(decorator, (function,), {})
        self.scope.store(node.name, function)

    def _import(self, name: str) -> Any:
        try:
            module = importlib.import_module(
                name, self.scope.function.__globals__.get("__package__")
            )
        except ImportError as error:
            raise Refusal(f"`{name}` cannot be imported ({error})", "import it outside") from None
        self.emitter.heap.outside.entry(sys.modules, sys.modules, module.__name__)
        return module

    def _Import(self, node: ast.Import) -> None:
        for alias in node.names:
            module, top = self._import(alias.name), alias.name.partition(".")[0]
            self.scope.store(alias.asname or top, module if alias.asname else self._import(top))

    def _ImportFrom(self, node: ast.ImportFrom) -> None:
        module = self._import("." * node.level + (node.module or ""))
        for alias in node.names:
            if alias.name not in vars(module) and "__getattr__" not in vars(module):
                self._import(f"{module.__name__}.{alias.name}")
            self.scope.store(
                alias.asname or alias.name, attributes.get_attribute(module, alias.name)
            )


def _is_fixed_view(item: Any, container: Any, key: Any) -> bool:
    """Whether `container[key]` is that very memory, and no write can change the key."""
    parts = key if isinstance(key, tuple) else (key,)
    bounds = [x for p in parts if isinstance(p, slice) for x in (p.start, p.stop, p.step)]
    is_view = isinstance(item, Array) and isinstance(container, Array)
    return is_view and item.memory is container.memory and Array not in map(type, bounds)
