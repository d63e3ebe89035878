"""Walks a graph, its subgraphs and the functions that it calls."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterator, Mapping, MutableMapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto, FunctionProto, GraphProto, NodeProto, TensorProto, helper
from onnx.defs import OpSchema

from anyshape.dialect.access import Source
from anyshape.frontend.emitter import current
from anyshape.frontend.flow.joins import resolving
from anyshape.frontend.memory import usable
from anyshape.frontend.models import layers
from anyshape.frontend.models.files import ModelFileError
from anyshape.frontend.models.onnx_import import calling, coverage, graphs
from anyshape.frontend.models.onnx_import.generators import Generators
from anyshape.frontend.models.onnx_import.operators.networks import log_of_exponentials
from anyshape.frontend.models.onnx_import.operators.registry import Body, Node, refuse
from anyshape.frontend.models.onnx_import.reading import Reader
from anyshape.frontend.models.onnx_import.spelt_attention import Spelling
from anyshape.frontend.models.onnx_import.values import (
    SIZE_DTYPES,
    is_known,
    numbers_of,
    portable,
    traced,
)
from anyshape.frontend.raising import program_errors
from anyshape.frontend.signals import NeedsConstant, PathEnded, Refusal
from anyshape.frontend.values import Array, Choice, Unusable
from anyshape.runtime.errors import UnsupportedError

_MAX_CALL_DEPTH = 64
_OPTIONAL = OpSchema.FormalParameterOption.Optional


@dataclass(frozen=True)
class _Scope:
    opsets: graphs.Opsets
    values: ChainMap[str, Any] = field(default_factory=ChainMap)
    attributes: Mapping[str, AttributeProto] = field(default_factory=dict)  # of the calling node
    depth: int = 0
    is_listed: bool = True  # not in the standard's own definition of an operator
    destinations: Mapping[str, Array] = field(default_factory=dict)  # only in the main graph


class Evaluator:
    """Errors and `explain` name the lines of `listing`, which has one for each node."""

    def __init__(self, model: onnx.ModelProto, reader: Reader) -> None:
        self._model, self._reader, self._functions = model, reader, graphs.functions_of(model)
        self.file = f"<{reader.path.name if reader.path else 'model'}>"
        self.listing: list[str] = []
        self._lines: dict[str, int] = {}
        self._generators = Generators()

    def run(self, inputs: Mapping[str, Any], destinations: Mapping[str, Array]) -> list[Any]:
        emitter, scope = current(), _Scope(graphs.opsets_of(self._model), destinations=destinations)
        try:
            with self._naming_the_node(), program_errors():
                outputs = self._graph(self._model.graph, scope, inputs)
        except PathEnded:
            assert emitter.failure is not None
            error, text, source = emitter.failure
            raise UnsupportedError(
                f"{self.file}:{source.line}: every call would raise {error.__name__}: {text}\n"
                f"    {self.listing[source.line - 1]}\n  correct the model, or its inputs' specs"
            ) from None
        self._generators.restart_if_new()
        return outputs

    @contextmanager
    def _naming_the_node(self) -> Iterator[None]:
        try:
            yield
        except Refusal as refusal:
            source = current().source
            if source.file == self.file:
                refusal.cause = f"in `{self.listing[source.line - 1]}`, {refusal.cause}"
            if isinstance(refusal, NeedsConstant):
                refusal.advice = (
                    "give constant sizes in inputs={name: spec}, or bind an input with "
                    "inputs={name: anyshape.static(array)}"
                )
            raise

    def _graph(self, graph: graphs.Nodes, outer: _Scope, inputs: Mapping[str, Any]) -> list[Any]:
        values: dict[str, Any] = {}
        if isinstance(graph, GraphProto):
            values = {each.name: each for each in graph.initializer}  # read on first use
            for sparse in graph.sparse_initializer:
                values[sparse.values.name] = self._reader.sparse_array(sparse)
        scope = replace(outer, values=outer.values.new_child(values | dict(inputs)))
        nodes = graphs.needed_nodes(graph)
        norms, folded = _norms_after_convolutions(graph, nodes), set[int]()
        makers = {name: node for node in nodes for name in node.output}
        spelling = Spelling(
            makers, cache(partial(graphs.use_counts, graph)), partial(self._value, scope)
        )
        for node in nodes:
            if id(node) in folded:
                continue
            if scope.is_listed:
                call = f"{graphs.full_name(node)}({', '.join(node.input)})"
                self.move_to(f"{', '.join(node.output)} = {call}")
            given, names = self._inputs(scope, node), node.output
            norm = norms.get(id(node))
            if norm is not None and (weights := self._folded_norm(scope, given[1:], norm)):
                given, names = [given[0], *weights], norm.output
                folded.add(id(norm))
            outputs = (
                self._log_of_sum(node, scope, makers)
                or spelling.attention(node)
                or self._node(node, scope, given)
            )
            if any(names[len(outputs) :]):
                refuse(f"more than {len(outputs)} outputs")
            scope.values.update(zip(names, outputs, strict=False))
        return [self._value(scope, name) for name in graphs.output_names(graph)]

    def move_to(self, text: str) -> None:
        if text not in self._lines:
            self.listing.append(text)
            self._lines[text] = len(self.listing)
        current().move_to(Source(self.file, self._lines[text]))

    def _inputs(self, scope: _Scope, node: NodeProto) -> list[Any]:
        schema, operator = graphs.schema_of(node, scope.opsets), None
        if schema is not None and graphs.function_key(node) not in self._functions:
            operator = coverage.operator_for(schema)
        held = [self._held(scope, name) for name in node.input]
        keeps = operator.keeps if operator else 0
        return [*held[:keeps], *map(numbers_of, held[keeps:])]

    def _value(self, scope: _Scope, name: str) -> Any:
        return numbers_of(self._held(scope, name))

    def _held(self, scope: _Scope, name: str) -> Any:
        if not name:
            return None
        holder: MutableMapping[str, Any] | None
        if (holder := next((each for each in scope.values.maps if name in each), None)) is None:
            raise ModelFileError(f"the model is malformed: nothing defines the value {name!r}")
        if isinstance(value := holder[name], TensorProto):
            array = self._reader.array(value)
            holder[name] = array[()] if not array.ndim and array.dtype in SIZE_DTYPES else array
        return usable(value) if isinstance(value, Choice | Unusable) else holder[name]

    def _folded_norm(self, scope: _Scope, weights: list[Any], norm: NodeProto) -> list[Any]:
        """The weight and bias of a convolution that also does the batch norm after it."""
        options = {each.name: each for each in norm.attribute}
        plain = set(options) <= {"epsilon", "momentum", "training_mode"}
        if not plain or any(each.ref_attr_name or each.i for each in options.values()):
            return []
        if len(norm.input) != 5 or not all(name in scope.values for name in norm.input[1:]):
            return []
        weight, bias = [*weights, None, None][:2]
        lines = [self._value(scope, name) for name in norm.input[1:]]
        given: list[Any] = [weight, *lines, *[bias] * (bias is not None)]
        if not all(map(is_known, given)) or any(e.shape != given[0].shape[:1] for e in given[1:]):
            return []
        epsilon = options["epsilon"].f if "epsilon" in options else 1e-5
        folded = layers.fold_batch_norm(weight, bias, *lines, epsilon=epsilon)  # type: ignore[misc]
        for each in folded:
            each.flags.writeable = False
        return list(folded)

    def _log_of_sum(self, node: NodeProto, scope: _Scope, makers: Mapping[str, NodeProto]) -> Any:
        """`Log(ReduceSum(Exp(x)))`, as exporters spell out log-softmax, with all its digits."""
        chain: list[NodeProto] = []
        step: NodeProto | None = node
        for name in ("Log", "ReduceSum", "Exp"):
            if step is None or graphs.full_name(step) != name or not step.input:
                return None
            chain.append(step)
            step = makers.get(step.input[0])
        x, *axes = (self._value(scope, e) for e in (chain[2].input[0], *chain[1].input[1:]))
        if not isinstance(x, Array | np.ndarray) or x.dtype.kind != "f":
            return None
        found = log_of_exponentials(
            traced(x), lambda terms: self._node(chain[1], scope, [terms, *axes])[0]
        )
        return [traced(found.astype(x.dtype, copy=False))]

    def _node(self, node: NodeProto, scope: _Scope, inputs: list[Any]) -> Sequence[Any]:
        given = _resolved_attributes(node, scope)
        if (function := self._functions.get(graphs.function_key(node))) is not None:
            defaults = {each.name: each for each in function.attribute_proto}
            return self._call(function, scope, inputs, defaults | given, scope.is_listed)
        if any(isinstance(each, Choice) for each in inputs):  # traced once for each rank
            return tuple(
                resolving(lambda e: portable(tuple(self._node(node, scope, e))), inputs, 1)
            )
        schema = graphs.schema_of(node, scope.opsets)
        if schema is None:
            return self._vendor_node(node, scope, inputs, given)
        for place, formal in enumerate(schema.inputs[: schema.min_input]):
            if formal.option != _OPTIONAL and not any(node.input[place : place + 1]):
                raise ValueError(f"the node lacks its input `{formal.name}`")
        defaults = {
            name: each.default_value
            for name, each in schema.attributes.items()
            if each.default_value.type
        }
        if (operator := coverage.operator_for(schema)) is not None:
            taken = {name: each for name, each in defaults.items() if operator.takes(name)} | given
            attributes = {name: self._attribute(each, scope) for name, each in taken.items()}
            about = Node(schema.since_version, node.output, self._generators, scope.destinations)
            found = calling.call(operator, about, inputs, attributes)
            if not any(each is NotImplemented for each in found):
                return found
        body = _standard_body(schema, scope.opsets[schema.domain], node, given, inputs)
        # It lists the outputs that are not wanted too, and may leave them undefined.
        pairs = zip(body.output, node.output, strict=False)
        body.output[:] = [name * bool(wanted) for name, wanted in pairs]
        return self._call(body, scope, inputs, defaults | given, is_listed=False)

    def _vendor_node(
        self, node: NodeProto, scope: _Scope, inputs: list[Any], given: Mapping[str, AttributeProto]
    ) -> Sequence[Any]:
        if (operator := coverage.vendor_operator_for(node, scope.opsets)) is None:
            refuse(f"the operator {graphs.full_name(node)}")
        if (lack := operator.lacking(inputs, given)) is not None:
            raise ValueError(f"the node lacks its {lack}")
        attributes = {name: self._attribute(each, scope) for name, each in given.items()}
        about = Node(1, node.output, self._generators, scope.destinations)
        return calling.call(operator, about, inputs, attributes)

    def _call(
        self,
        function: FunctionProto,
        caller: _Scope,
        inputs: Sequence[Any],
        attributes: Mapping[str, AttributeProto],
        is_listed: bool,
    ) -> list[Any]:
        if caller.depth == _MAX_CALL_DEPTH:
            refuse(f"the function {function.name}, which calls itself or is nested too deeply,")
        opsets = {**caller.opsets, **graphs.opsets_of(function)}
        scope = _Scope(opsets, ChainMap(), attributes, caller.depth + 1, is_listed)
        given = dict.fromkeys(function.input) | dict(zip(function.input, inputs, strict=False))
        return self._graph(function, scope, given)

    def _attribute(self, attribute: AttributeProto, scope: _Scope) -> Any:
        value = helper.get_attribute_value(attribute)
        if isinstance(value, TensorProto):
            return self._reader.array(value)
        if isinstance(value, onnx.SparseTensorProto):
            return self._reader.sparse_array(value)
        if isinstance(value, GraphProto):
            return self._body(value, scope)
        if attribute.type == AttributeProto.STRINGS:
            return [each.decode() for each in value]
        return value.decode() if isinstance(value, bytes) else value

    def _body(self, graph: GraphProto, scope: _Scope) -> Body:
        scope = replace(scope, destinations={})

        def run(*inputs: Any) -> list[Any]:
            source, names = current().source, graphs.input_names(graph)
            if len(inputs) > len(names):
                raise ValueError(f"the body takes {len(names)} inputs, but gets {len(inputs)}")
            outputs = self._graph(graph, scope, dict(zip(names, inputs, strict=False)))
            current().move_to(source)
            return outputs

        return run


def _resolved_attributes(node: NodeProto, scope: _Scope) -> dict[str, AttributeProto]:
    """In a function, an attribute may refer to one of the caller's, which may be absent."""
    return {
        each.name: scope.attributes[each.ref_attr_name] if each.ref_attr_name else each
        for each in node.attribute
        if not each.ref_attr_name or each.ref_attr_name in scope.attributes
    }


def _norms_after_convolutions(graph: graphs.Nodes, nodes: list[NodeProto]) -> dict[int, NodeProto]:
    """By the id of a convolution, the batch norm that alone reads its result."""
    norms = {
        node.input[0]: node
        for node in nodes
        if graphs.full_name(node) == "BatchNormalization" and len(node.output) == 1 and node.input
    }
    uses = graphs.use_counts(graph) if norms else {}
    return {
        id(node): norms[name]
        for node in nodes
        if graphs.full_name(node) == "Conv" and (name := node.output[0]) in norms
        if uses[name] == 1
    }


def _standard_body(
    schema: OpSchema,
    opset: int,
    node: NodeProto,
    attributes: Mapping[str, AttributeProto],
    inputs: Sequence[Any],
) -> FunctionProto:
    if (body := coverage.fixed_body(schema, opset)) is not None:
        return body
    dynamic: Any = schema
    version = coverage.body_version(dynamic.context_dependent_function_opset_versions, opset)
    if version is None:
        refuse(f"the operator {graphs.full_name(node)}")
    # An input that the caller of a function left out is absent here too.
    names = [name * (value is not None) for name, value in zip(node.input, inputs, strict=True)]
    plain = helper.make_node(node.op_type, names, node.output, domain=node.domain)
    for name, attribute in attributes.items():
        plain.attribute.append(attribute)
        plain.attribute[-1].name = name
    types = [_type_of(each).SerializeToString() for each in inputs]
    body = FunctionProto.FromString(
        dynamic.get_context_dependent_function_with_opset_version(
            version, plain.SerializeToString(), types
        )
    )
    if not body.node:
        refuse("this combination of inputs and attributes")
    return body


def _type_of(value: Any) -> onnx.TypeProto:
    if isinstance(value, tuple):
        return helper.make_sequence_type_proto(_type_of(value[0] if value else None))
    if value is None:
        return onnx.TypeProto()
    sizes = value.sizes if isinstance(value, Array) else value.shape
    shape = [size if isinstance(size, int) else None for size in sizes]
    return helper.make_tensor_type_proto(
        helper.np_dtype_to_tensor_dtype(np.dtype(value.dtype)), shape
    )
