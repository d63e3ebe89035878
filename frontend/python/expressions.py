"""Evaluates expressions, and assigns to the targets that are written as expressions."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import pairwise, takewhile
from types import ModuleType
from typing import Any

from anyshape.dialect import dims
from anyshape.dialect.access import Source
from anyshape.dialect.dims import Condition
from anyshape.frontend import lists
from anyshape.frontend.emitter import current
from anyshape.frontend.flow.joins import branch, resolving
from anyshape.frontend.memory import usable
from anyshape.frontend.operators import ARITHMETIC, COMPARISONS, UNARY, Operator
from anyshape.frontend.python import attributes, blockers, calls, containers, objects, plain, texts
from anyshape.frontend.python.iteration import Generator, items, iterate, unpack
from anyshape.frontend.python.scopes import Globals, Scope
from anyshape.frontend.python.source import folded_set
from anyshape.frontend.python.syntax import Definition, FunctionNode, as_function, assigned
from anyshape.frontend.registry import Entry, unlisted
from anyshape.frontend.signals import Refusal, unsupported
from anyshape.frontend.values import (
    Array,
    Choice,
    Symbolic,
    Unusable,
    boolean,
    constant,
    is_traced,
    python_type,
)

Comprehension = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp

BINARY: dict[type, Operator] = {
    ast.Add: ARITHMETIC["add"],
    ast.Sub: ARITHMETIC["sub"],
    ast.Mult: ARITHMETIC["mul"],
    ast.Div: ARITHMETIC["truediv"],
    ast.FloorDiv: ARITHMETIC["floordiv"],
    ast.Mod: ARITHMETIC["mod"],
    ast.Pow: ARITHMETIC["pow"],
    ast.MatMult: ARITHMETIC["matmul"],
    ast.LShift: ARITHMETIC["lshift"],
    ast.RShift: ARITHMETIC["rshift"],
    ast.BitAnd: ARITHMETIC["and"],
    ast.BitOr: ARITHMETIC["or"],
    ast.BitXor: ARITHMETIC["xor"],
}
_UNARY = {ast.USub: UNARY["neg"], ast.UAdd: UNARY["pos"], ast.Invert: UNARY["invert"]}
_COMPARISONS = {
    ast.Lt: COMPARISONS["lt"],
    ast.LtE: COMPARISONS["le"],
    ast.Gt: COMPARISONS["gt"],
    ast.GtE: COMPARISONS["ge"],
    ast.Eq: COMPARISONS["eq"],
    ast.NotEq: COMPARISONS["ne"],
}
_CONVERSIONS: dict[int, Callable[[Any], Any]] = {ord("s"): str, ord("r"): repr, ord("a"): ascii}


class Evaluator:
    """The library's own code is not `located`: its ops keep the line of the user's call."""

    def __init__(self, definition: Definition, scope: Scope, located: bool) -> None:
        self.definition, self.scope, self.located = definition, scope, located
        self.emitter = current()

    def at(self, node: ast.expr | ast.stmt | ast.pattern) -> None:
        if self.located:
            self.emitter.move_to(Source(self.definition.file, node.lineno))

    def value(self, node: ast.expr) -> Any:
        found = self.passed(node)
        self.emitter.heap.usage.use(found)
        return found

    def walked(self, node: ast.expr) -> Any:
        """As `value`, after `for ... in`."""
        folded = folded_set(self.scope.function, node) if isinstance(node, ast.Set) else None
        return self.value(node) if folded is None else self.emitter.heap.adopt(folded)

    def holder(self, node: ast.expr) -> Any:
        """As `value`, where a record is only named, or asked for one part."""
        return self._unless_record(self.passed(node))

    def _unless_record(self, found: Any) -> Any:
        if not self.located or not attributes.is_record(found):
            self.emitter.heap.usage.use(found)
        return found

    def passed(self, node: ast.expr) -> Any:
        """As `value`, for one that does not yet count as used."""
        method = getattr(self, f"_{type(node).__name__}", None)
        if method is None:
            self.at(node)
            unsupported(f"this kind of expression ({type(node).__name__})")
        found = method(node)
        self.emitter.heap.usage.meet(found)
        return found

    def condition(self, node: ast.expr) -> Condition:
        """The truth of an expression, whose own value is not needed."""
        if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
            return dims.negation(self.condition(node.operand))
        if isinstance(node, ast.BoolOp):
            return self._joined(node.values, isinstance(node.op, ast.And))
        if isinstance(node, ast.Compare):
            return self._chain(node, 0, self._compared_value(node, node.left))
        value = self.callback(node)
        self.at(node)
        return objects.truth(value)

    def callback(self, node: ast.expr) -> Any:
        """As `value`, where any result will do. A function that was passed in, and that cannot be
        compiled, is then called in Python."""
        if not isinstance(node, ast.Call) or not self.located:
            return self.value(node)
        emitter, function = self.emitter, self.passed(node.func)
        instance = emitter.state.instance(function)
        place = emitter.state.places.get(id(function), (None, instance and (type(function), "()")))[
            1
        ]
        if place in emitter.findings.boxed:
            function = emitter.state.box_for(function, True)
        try:
            found = self._call(node, function)
        except Refusal as refusal:
            if place is None or place in emitter.findings.boxed or node not in dict(refusal.calls):
                raise
            emitter.findings.restart_with(emitter.findings.boxed, place)
        emitter.heap.usage.use(found)
        return found

    def _joined(self, nodes: Sequence[ast.expr], both: bool) -> Condition:
        first = self.condition(nodes[0])
        if len(nodes) == 1:
            return first
        return short_circuit(first, partial(self._joined, nodes[1:], both), both)

    def assign(self, target: ast.expr, value: Any) -> None:
        if isinstance(target, ast.Name):
            self.scope.store(target.id, value)
        elif isinstance(target, ast.Subscript):
            container, key = self.value(target.value), self.value(target.slice)
            self.at(target)
            objects.set_item(container, key, value)
        elif isinstance(target, ast.Attribute):
            owner = self.value(target.value)
            self.at(target)
            attributes.set_attribute(owner, self.mangled(target.attr), value)
        elif isinstance(target, (ast.Tuple, ast.List)):
            self.at(target)
            for part, item in zip(target.elts, self._unpacked(target.elts, value), strict=True):
                self.assign(part.value if isinstance(part, ast.Starred) else part, item)

    def _unpacked(self, targets: list[ast.expr], value: Any) -> Sequence[Any]:
        stars = [at for at, target in enumerate(targets) if isinstance(target, ast.Starred)]
        if not stars:
            return unpack(value, len(targets))
        listed = list(items(value))
        if len(listed) < len(targets) - 1:
            raise ValueError(f"not enough values to unpack (expected at least {len(targets) - 1})")
        first, last = stars[0], len(listed) - (len(targets) - stars[0] - 1)
        return [*listed[:first], self.emitter.heap.adopt(listed[first:last]), *listed[last:]]

    def mangled(self, name: str) -> str:
        if not name.startswith("__") or name.endswith("__"):
            return name
        path = self.scope.function.__code__.co_qualname.split(".")
        classes = [a for a, b in pairwise(path) if "<locals>" not in (a, b)]
        return f"_{classes[-1].lstrip('_')}{name}" if classes else name

    def closure(self, node: FunctionNode) -> Any:
        defaults = [self.value(default) for default in node.args.defaults]
        pairs = zip(node.args.kwonlyargs, node.args.kw_defaults, strict=True)
        named = {arg.arg: self.value(default) for arg, default in pairs if default is not None}
        inner = self.definition.inner(node)
        return calls.Closure(inner, self.scope.function, self.scope, defaults, named)

    def _Constant(self, node: ast.Constant) -> Any:
        return node.value

    def _Name(self, node: ast.Name) -> Any:
        self.at(node)
        return self.scope.load(node.id)

    def _NamedExpr(self, node: ast.NamedExpr) -> Any:
        value = self.value(node.value)
        self.assign(node.target, value)
        return value

    def _Lambda(self, node: ast.Lambda) -> Any:
        return self.closure(node)

    def _Attribute(self, node: ast.Attribute) -> Any:
        owner = self.holder(node.value)
        self.at(node)
        if not self.located and isinstance(owner, ModuleType):
            return getattr(owner, node.attr)  # what the library reads needs no check at each call
        return attributes.get_attribute(owner, self.mangled(node.attr))

    def _Subscript(self, node: ast.Subscript) -> Any:
        container, key = self.holder(node.value), self.value(node.slice)
        if type(container) is not dict or isinstance(key, Symbolic):
            self.emitter.heap.usage.use(container)
        self.at(node)
        return objects.get_item(container, key)

    def _Slice(self, node: ast.Slice) -> slice:
        return slice(*(part and self.value(part) for part in (node.lower, node.upper, node.step)))

    def _UnaryOp(self, node: ast.UnaryOp) -> Any:
        if isinstance(node.op, ast.Not):
            return boolean(self.condition(node))
        operand = self.value(node.operand)
        self.at(node)
        return objects.unary(_UNARY[type(node.op)], operand)

    def _BinOp(self, node: ast.BinOp) -> Any:
        chain = [node]
        while isinstance(chain[-1].left, ast.BinOp):  # a long sum is as deep as it is long
            chain.append(chain[-1].left)
        total = self.value(chain[-1].left)
        for link in reversed(chain):
            right = self.value(link.right)
            self.at(link)
            total = objects.binary(BINARY[type(link.op)], total, right)
        return total

    def _BoolOp(self, node: ast.BoolOp, first: int = 0) -> Any:
        value = self.value(node.values[first])
        if first == len(node.values) - 1:
            return value
        self.at(node)
        holds = objects.truth(value)
        goes_on = holds if isinstance(node.op, ast.And) else dims.negation(holds)
        rest = partial(self._BoolOp, node, first + 1)
        return branch(goes_on, rest, lambda: usable(value))

    def _IfExp(self, node: ast.IfExp) -> Any:
        arms = (partial(self.value, arm) for arm in (node.body, node.orelse))
        return branch(self.condition(node.test), next(arms), next(arms))

    def _Compare(self, node: ast.Compare) -> Any:
        return self._comparison(node, 0, self._compared_value(node, node.left))

    def _compared_value(self, node: ast.Compare, operand: ast.expr) -> Any:
        is_identity = all(isinstance(op, (ast.Is, ast.IsNot)) for op in node.ops)
        if is_identity and isinstance(node.comparators[0], ast.Constant):
            found = self.passed(operand)
            return found if isinstance(found, Array) else self._unless_record(found)
        return self.value(operand)

    def _right_of(self, node: ast.Compare, index: int) -> Any:
        found = self.passed(node.comparators[index])
        asks_for_key = len(node.ops) == 1 and isinstance(node.ops[0], (ast.In, ast.NotIn))
        if not asks_for_key or type(found) is not dict:
            self.emitter.heap.usage.use(found)
        return found

    def _comparison(self, node: ast.Compare, index: int, left: Any) -> Any:
        right = self._right_of(node, index)
        result = self._compared(node, index, left, right)
        if index == len(node.ops) - 1:
            return result
        rest = partial(self._comparison, node, index + 1, right)
        return branch(objects.truth(result), rest, lambda: result)

    def _chain(self, node: ast.Compare, index: int, left: Any) -> Condition:
        right = self._right_of(node, index)
        holds = objects.truth(self._compared(node, index, left, right))
        if index == len(node.ops) - 1:
            return holds
        return short_circuit(holds, partial(self._chain, node, index + 1, right), both=True)

    def _compared(self, node: ast.Compare, index: int, left: Any, right: Any) -> Any:
        op = type(node.ops[index])
        self.at(node)
        if op in _COMPARISONS:
            return objects.binary(_COMPARISONS[op], left, right)
        is_identity = op in (ast.Is, ast.IsNot)
        holds = objects.identical(left, right) if is_identity else objects.contains(right, left)
        return boolean(holds if op in (ast.Is, ast.In) else dims.negation(holds))

    def _listed(self, nodes: Sequence[ast.expr], are_passed: bool = False) -> list[Any]:
        found: list[Any] = []
        for node in nodes:
            if isinstance(node, ast.Starred):
                found += items(self.value(node.value))
            else:
                found.append(self.passed(node) if are_passed else self.value(node))
        return found

    def _Tuple(self, node: ast.Tuple) -> Any:
        return tuple(self._listed(node.elts))

    def _List(self, node: ast.List) -> Any:
        known = list(takewhile(lambda each: not isinstance(each, ast.Starred), node.elts))
        found = lists.new_list(node, self._listed(known))
        for each in node.elts[len(known) :]:
            if isinstance(each, ast.Starred):
                objects.extend(found, self.value(each.value))
            else:
                lists.append(found, self.value(each))
        return found

    def _Set(self, node: ast.Set) -> Any:
        folded = folded_set(self.scope.function, node)
        listed = folded or tuple(self._listed(node.elts))
        return containers.new_container(
            set, node, lambda: set(folded or map(_key, listed)), lambda new: new(listed)
        )

    def _Dict(self, node: ast.Dict) -> Any:
        pairs: list[tuple[Any, Any]] = []
        for key, value in zip(node.keys, node.values, strict=True):
            pairs += (
                self._mapping(value).items()
                if key is None
                else [(self.value(key), self.value(value))]
            )

        def natively() -> dict[Any, Any]:
            return {_key(key): value for key, value in pairs}

        return containers.new_container(dict, node, natively, lambda new: new(tuple(pairs)))

    def _mapping(self, node: ast.expr) -> dict[Any, Any]:
        mapping = self.value(node)
        if (pairs := objects.entries(mapping)) is None:
            raise TypeError(f"'{python_type(mapping).__name__}' object is not a mapping")
        return dict(pairs)

    def _JoinedStr(self, node: ast.JoinedStr) -> Any:
        parts = [self.value(part) for part in node.values]
        chosen = [part for part in parts if isinstance(part, Choice)]
        if len(chosen) == 1 and sum(map(is_traced, parts)) == 1:
            return resolving("".join, parts, depth=1)
        return texts.joined(*parts) if is_traced(parts) else "".join(parts)

    def _FormattedValue(self, node: ast.FormattedValue) -> Any:
        value = self.value(node.value)
        spec = self.value(node.format_spec) if node.format_spec else ""
        if node.conversion in _CONVERSIONS:
            value = calls.call(_CONVERSIONS[node.conversion], (value,), {})
        return calls.call(format, (value, spec), {})

    def _Call(self, node: ast.Call) -> Any:
        return self._call(node, self.passed(node.func))

    def _call(self, node: ast.Call, function: Any) -> Any:
        if function is zip and len(node.args) == 1 and isinstance(node.args[0], ast.Starred):
            rows = self.value(node.args[0].value)
            if isinstance(rows, lists.RecordList):
                return branch(dims.lt(0, rows.length), rows.columns, lambda: ())
            arguments = list(items(rows))
        elif function is print and any(isinstance(each, ast.Starred) for each in node.args):
            function = Entry("print", unlisted("output.print_parts", "").function, settles=False)
            arguments = [
                calls.call(list, [self.value(each.value)], {})
                if isinstance(each, ast.Starred)
                else (self.value(each),)
                for each in node.args
            ]
        else:
            arguments = self._listed(node.args, are_passed=True)
        keywords: dict[str, Any] = {}
        for word in node.keywords:
            given = {word.arg: self.passed(word.value)} if word.arg else self._mapping(word.value)
            if repeated := given.keys() & keywords.keys():
                raise TypeError(f"got multiple values for keyword argument '{repeated.pop()}'")
            keywords |= given
        if function is globals and not arguments:
            return Globals(self.scope.function)
        if function is super and not arguments:
            first = self.definition.node.args.posonlyargs + self.definition.node.args.args
            return super(self.scope.load("__class__"), self.scope.load(first[0].arg))
        self.at(node)
        self.emitter.calls.append(node)
        try:
            result = calls.call(function, arguments, keywords)
        except Refusal as refusal:
            if self.located and not refusal.calls and not isinstance(function, Symbolic):
                blockers.as_written(refusal, function, node)
            refusal.calls += [(node, Source(self.definition.file, node.lineno))] * self.located
            raise
        finally:
            self.emitter.calls.pop()
        return usable(result) if isinstance(result, Unusable) else result

    def _inner(self, node: Comprehension) -> Evaluator:
        names = frozenset[str]().union(*(assigned(clause.target) for clause in node.generators))
        return Evaluator(
            self.definition, Scope(names, self.scope, self.scope.function), self.located
        )

    def _push(
        self, node: Comprehension, level: int, source: Any, emit: Callable[[], None], unroll: bool
    ) -> None:
        """Traces the clauses of a comprehension from one level on."""
        clause = node.generators[level]

        def passed() -> None:
            if level + 1 == len(node.generators):
                emit()
            else:
                self._push(
                    node, level + 1, self.walked(node.generators[level + 1].iter), emit, unroll
                )

        def visit(item: Any, _: Any) -> None:
            self.assign(clause.target, item)
            branch(not clause.ifs or self._joined(clause.ifs, both=True), passed)

        outer = frozenset[str]().union(*(assigned(c.target) for c in node.generators[:level]))
        self.at(node)
        iterate(source, visit, (self.scope.variables, outer), unroll=unroll)

    def _pull(self, node: ast.GeneratorExp, level: int, source: Any) -> Iterator[Any]:
        clause = node.generators[level]
        for item in items(source):
            self.assign(clause.target, item)
            kept = boolean(not clause.ifs or self._joined(clause.ifs, both=True))
            if not constant(kept, "which items this generator keeps"):
                continue
            if level + 1 == len(node.generators):
                yield self.value(node.elt)
            else:
                yield from self._pull(node, level + 1, self.walked(node.generators[level + 1].iter))

    def _GeneratorExp(self, node: ast.GeneratorExp) -> Generator:
        source = self.walked(node.generators[0].iter)

        def push(visit: Callable[[Any], None]) -> None:
            inner = self._inner(node)
            inner._push(node, 0, source, lambda: visit(inner.value(node.elt)), unroll=False)

        found = Generator(push, lambda: self._inner(node)._pull(node, 0, source))
        if (function := as_function(node)) is None:
            return found
        return found.or_else(node, lambda: self.closure(function)(calls.call(iter, (source,), {})))

    def _each(self, node: Comprehension, visit: Callable[[Evaluator], Any], unroll: bool) -> None:
        source, inner = self.walked(node.generators[0].iter), self._inner(node)
        inner._push(node, 0, source, lambda: visit(inner), unroll)

    def _ListComp(self, node: ast.ListComp) -> Any:
        found = lists.new_list(node, [])
        self._each(node, lambda inner: lists.append(found, inner.value(node.elt)), unroll=True)
        return found

    def _hashed(self, kind: type, node: Comprehension, element: Callable[[Evaluator], Any]) -> Any:
        def natively() -> Any:
            found, site = list[Any](), (*self.emitter.site(node), kind)
            self.emitter.heap.sites[id(self.emitter.heap.adopt(found))] = site
            self._each(node, lambda inner: lists.append(found, element(inner)), unroll=True)
            return set(map(_key, found)) if kind is set else {_key(k): v for k, v in found}

        def filled(new: Any) -> Any:
            found = new()
            add = attributes.get_attribute(found, "add" if kind is set else "__setitem__")
            spread = (lambda item: (item,)) if kind is set else tuple
            self._each(
                node, lambda inner: calls.call(add, spread(element(inner)), {}), unroll=False
            )
            return found

        return containers.new_container(kind, node, natively, filled)

    def _SetComp(self, node: ast.SetComp) -> Any:
        return self._hashed(set, node, lambda inner: inner.value(node.elt))

    def _DictComp(self, node: ast.DictComp) -> Any:
        return self._hashed(
            dict, node, lambda inner: (inner.value(node.key), inner.value(node.value))
        )


def _key(value: Any) -> Any:
    is_data = isinstance(value, Symbolic) and not isinstance(value, calls.Closure)
    return plain.as_key(constant(value, "a key of a dict or set") if is_data else value)


def short_circuit(first: Condition, second: Callable[[], Condition], both: bool) -> Condition:
    """`first and second`, or `first or second`. Tests of sizes stay tests, to become facts."""
    since, found = current().algebra.tick(), list[Condition]()

    def evaluate() -> Any:
        found.append(second())
        return boolean(found[0])

    merged = branch(first if both else dims.negation(first), evaluate, lambda: not both)
    if found and dims.newest(found[0]) < since:
        return (dims.all_of if both else dims.any_of)(first, found[0])
    return objects.truth(merged)
