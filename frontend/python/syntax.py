"""What the text of a function says about its names: which are local, and which are still needed."""

from __future__ import annotations

import ast
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cache, cached_property
from typing import Any, NamedTuple, TypeAlias

FunctionNode: TypeAlias = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
Names: TypeAlias = frozenset[str]

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
_LOOPS = (ast.For, ast.While)
_SOURCE = "_walked_by_a_generator_expression"
_NOTHING: Names = frozenset()


class LoopFacts(NamedTuple):
    live_at_top: Names
    live_after: Names
    breaks: bool
    continues: bool


class Definition:
    def __init__(self, node: FunctionNode, file: str, outlasting: Collection[str] = ()) -> None:
        """With `outlasting`, it has those locals too, and a later call may read any local."""
        self.node, self.file = node, file
        self.body: list[ast.stmt] = (
            [ast.copy_location(ast.Return(node.body), node.body)]
            if isinstance(node, ast.Lambda)
            else node.body
        )
        own = list(own_nodes(self.body))
        self.globals = {name for n in own if isinstance(n, ast.Global) for name in n.names}
        outer = {name for n in own if isinstance(n, ast.Nonlocal) for name in n.names}
        parameters = [
            arg.arg for arg in ast.iter_child_nodes(node.args) if isinstance(arg, ast.arg)
        ]
        self.locals = frozenset({*parameters, *_bound(own), *outlasting} - self.globals - outer)
        self.returns_early = any(isinstance(n, ast.Return) and n is not self.body[-1] for n in own)
        self.suspends = isinstance(node, ast.AsyncFunctionDef) or any(
            isinstance(n, (ast.Yield, ast.YieldFrom)) for n in own
        )
        # An inner function or a generator may read these at any later time.
        later = (n for n in own if isinstance(n, (*_FUNCTIONS, ast.GeneratorExp)))
        self._captured = self.locals if outlasting else _mentioned(later) & self.locals
        self._inner: dict[FunctionNode, Definition] = {}

    def inner(self, node: FunctionNode) -> Definition:
        if node not in self._inner:
            self._inner[node] = Definition(node, self.file)
        return self._inner[node]

    @cached_property
    def loops(self) -> dict[ast.stmt, LoopFacts]:
        found: dict[ast.stmt, LoopFacts] = {}
        _live(self.body, _NOTHING, _NOTHING, _NOTHING, found)
        return {
            node: LoopFacts(top | self._captured, after | self._captured, breaks, continues)
            for node, (top, after, breaks, continues) in found.items()
        }


def _walk(roots: Iterable[ast.AST], closed: tuple[type, ...]) -> Iterator[ast.AST]:
    """All nodes, but not those inside a node of a closed type."""
    pending = list(roots)
    while pending:
        node = pending.pop()
        yield node
        if isinstance(node, ast.comprehension):
            pending += (node.iter, *node.ifs)
        elif not isinstance(node, closed):
            pending += ast.iter_child_nodes(node)


def own_nodes(roots: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """All nodes but those inside other functions."""
    return _walk(roots, _FUNCTIONS)


def _bound(nodes: Iterable[ast.AST]) -> Iterator[str]:
    for node in nodes:
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            yield node.id
        elif isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)):
            yield node.name
        elif isinstance(node, (ast.ExceptHandler, ast.MatchAs, ast.MatchStar, ast.MatchMapping)):
            yield from filter(
                None, [node.rest if isinstance(node, ast.MatchMapping) else node.name]
            )
        elif isinstance(node, ast.alias):
            yield node.asname or node.name.partition(".")[0]


def leaves_or_yields(statement: ast.stmt) -> bool:
    """Whether control may leave it other than at its end."""
    own = _walk([statement], _FUNCTIONS)
    return any(isinstance(node, (ast.Yield, ast.YieldFrom, ast.Return)) for node in own) or any(
        isinstance(node, (ast.Break, ast.Continue)) for node in _jumps([statement])
    )


def assigned(target: ast.AST) -> Names:
    nodes = ast.walk(target)
    return frozenset(
        n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)
    )


def _mentioned(roots: Iterable[ast.AST]) -> Names:
    return frozenset(n.id for root in roots for n in ast.walk(root) if isinstance(n, ast.Name))


def _before_assigning(targets: Sequence[ast.expr], live: Names) -> Names:
    for target in reversed(targets):
        if isinstance(target, ast.Name):
            live -= {target.id}
        elif isinstance(target, (ast.Tuple, ast.List)):
            live = _before_assigning(target.elts, live)
        else:
            live |= _mentioned([target])
    return live


def _live(
    body: Sequence[ast.stmt],
    live: Names,
    at_break: Names,
    at_continue: Names,
    found: dict[ast.stmt, LoopFacts] | None,
) -> Names:
    """The names that may be read before they are assigned, given those that are afterwards."""
    for node in reversed(body):
        if isinstance(node, (ast.Break, ast.Continue)):
            live = at_break if isinstance(node, ast.Break) else at_continue
        elif isinstance(node, (ast.Return, ast.Raise)):
            live = _mentioned([node])
        elif isinstance(node, ast.Assign):
            live = _before_assigning(node.targets, live) | _mentioned([node.value])
        elif isinstance(node, ast.If):
            arms = (
                _live(arm, live, at_break, at_continue, found) for arm in (node.body, node.orelse)
            )
            live = _mentioned([node.test]).union(*arms)
        elif isinstance(node, ast.Match):
            arms = (_live(case.body, live, at_break, at_continue, found) for case in node.cases)
            tests = [
                node.subject,
                *(part for c in node.cases for part in (c.pattern, c.guard) if part),
            ]
            live = live.union(_mentioned(tests), *arms)
        elif isinstance(node, (ast.With, ast.Try)):
            live = _live_with_errors(node, live, at_break, at_continue, found)
        elif isinstance(node, _LOOPS):
            done = _live(node.orelse, live, at_break, at_continue, found)
            iteration = _live(node.body, _NOTHING, live, _NOTHING, None)
            if isinstance(node, ast.For):
                top = done | _before_assigning([node.target], iteration)
            else:
                top = done | iteration | _mentioned([node.test])
            if found is not None:
                _live(node.body, top, live, top, found)
                jumps = set(map(type, _jumps(node.body)))
                found[node] = LoopFacts(top, live, ast.Break in jumps, ast.Continue in jumps)
            live = top | _mentioned([node.iter]) if isinstance(node, ast.For) else top
        else:
            live |= _mentioned([node])
    return live


def _live_with_errors(
    node: ast.With | ast.Try,
    live: Names,
    at_break: Names,
    at_continue: Names,
    found: dict[ast.stmt, LoopFacts] | None,
) -> Names:
    """An error may leave the body anywhere, so what is read after that is live all through it."""
    inner: dict[ast.stmt, LoopFacts] | None = None if found is None else {}
    if isinstance(node, ast.With):
        bodies, always = [node.body], live | _mentioned(node.items)
    else:
        bodies = [node.body + node.orelse, node.finalbody, *(each.body for each in node.handlers)]
        always = _mentioned([*node.handlers, *node.finalbody]) | live | at_break | at_continue
    before = always.union(*(_live(each, live, at_break, at_continue, inner) for each in bodies))
    if found is not None and inner is not None:
        for loop, (top, after, *jumps) in inner.items():
            found[loop] = LoopFacts(top | always, after | always, *jumps)
    return before


def _jumps(body: Sequence[ast.stmt]) -> Iterator[ast.AST]:
    """The nodes of a loop's body that its own `break` and `continue` are among."""
    for node in _walk(body, (*_FUNCTIONS, *_LOOPS, ast.expr)):
        yield node
        if isinstance(node, _LOOPS):
            yield from _jumps(node.orelse)


@cache
def as_function(node: ast.GeneratorExp) -> ast.FunctionDef | None:
    """An equal generator function, which takes the first iterable. None if it assigns to a name."""
    if any(isinstance(each, ast.NamedExpr) for each in ast.walk(node)):
        return None
    function: Any = ast.parse(f"def genexpr({_SOURCE}): pass").body[0]
    body: ast.stmt = ast.Expr(ast.Yield(node.elt))
    for clause in reversed(node.generators):
        for test in reversed(clause.ifs):
            body = ast.If(test, [body], [])
        walked = ast.Name(_SOURCE, ast.Load()) if clause is node.generators[0] else clause.iter
        body = ast.For(clause.target, walked, [body], [])
    function.body = [body]
    found: ast.FunctionDef = ast.fix_missing_locations(ast.copy_location(function, node))
    return found
