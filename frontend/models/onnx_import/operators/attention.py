"""The standard's attention, ONNX Runtime's three kinds, and its rotary embedding."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import TensorProto

from anyshape.dialect import dims
from anyshape.frontend import numbers
from anyshape.frontend.models import layers
from anyshape.frontend.models.onnx_import.operators.indexing import rows_of
from anyshape.frontend.models.onnx_import.operators.products import integer_matmul
from anyshape.frontend.models.onnx_import.operators.quantization import dequantize
from anyshape.frontend.models.onnx_import.operators.registry import (
    AsGiven,
    Integer,
    Node,
    Weight,
    one_of,
    operator,
    refuse,
    refuse_inputs,
)
from anyshape.frontend.models.onnx_import.operators.shapes import parts_of
from anyshape.frontend.models.onnx_import.values import filled, is_same, require, require_shape
from anyshape.frontend.numpy.products import working
from anyshape.frontend.numpy.shortcuts import as_size
from anyshape.frontend.values import integer

_MASK_FILTER_VALUE = -10000.0


def _extended(past_key: Any, past_value: Any, key: Any, value: Any, node: Node) -> list[Any]:
    """They are the node's second and third outputs."""
    if (past_key is None) != (past_value is None):
        raise ValueError("`past_key` and `past_value` must be given together")
    if past_key is None:
        return [key, value]
    pairs = enumerate([(past_key, key), (past_value, value)], 1)
    return [layers.concatenate(pair, 2, node.destination(output)) for output, pair in pairs]


def _for_each_sample(line: Any) -> Any:
    return line[:, None, None, None]


@operator("Attention", folds=False)
def attention(
    query: Any,
    key: Any,
    value: Any,
    mask: Any = None,
    past_key: Any = None,
    past_value: Any = None,
    nonpad_kv_seqlen: Any = None,
    *,
    is_causal: int,
    kv_num_heads: int = 0,
    left_window_size: int = -1,
    q_num_heads: int = 0,
    qk_matmul_output_mode: int,
    right_window_size: int = -1,
    scale: float | None = None,
    softcap: float,
    softmax_precision: int = 0,
    node: Node,
) -> Any:
    """The standard's own steps are kept where they show: in the scores, or by their rounding."""
    is_single = query.dtype == value.dtype == np.float32
    if node.wants(3) or not is_single or softmax_precision not in (0, TensorProto.FLOAT):
        return NotImplemented
    if past_key is not None and nonpad_kv_seqlen is not None:
        raise ValueError("`nonpad_kv_seqlen` cannot be combined with `past_key`")
    if is_merged := query.ndim == 3:
        query = layers.split_heads(query, q_num_heads)
        key, value = (layers.split_heads(each, kv_num_heads) for each in (key, value))
    key, value = _extended(past_key, past_value, key, value, node)
    length, total = query.shape[2], key.shape[2]
    offset, masks = 0 if past_key is None else past_key.shape[2], []
    if nonpad_kv_seqlen is not None:
        offset = _for_each_sample(nonpad_kv_seqlen) - length
        masks.append(layers.positions(total) < offset + length)
    ahead = 0 if is_causal else right_window_size
    if ahead >= 0:
        masks.append(layers.key_distances(length, total, offset) >= -ahead)
    if left_window_size >= 0:
        masks.append(layers.key_distances(length, total, offset) <= left_window_size)
    if mask is not None:
        masks.append(_padded_mask(mask, total))
    found = layers.attention(
        query, key, value, *masks, scale=scale, grouped=True, softcap=max(softcap, 0)
    )
    return [layers.merge_heads(found) if is_merged else found, key, value]


def _padded_mask(mask: Any, keys: Any) -> Any:
    """It hides the keys that it is too short for."""
    if is_same(mask.shape[-1], keys):
        return mask
    bias = layers.score_bias(mask, dtype=np.dtype(np.float32))
    require(mask.shape[-1] <= keys, "the mask is for ", mask.shape[-1], " keys, of only ", keys)
    hidden = filled([*mask.shape[:-1], keys - mask.shape[-1]], -np.inf, bias.dtype)
    return np.concatenate([bias, hidden], -1)


def _kept_keys(mask: Any, batch: Any, length: Any, total: Any) -> Any:
    """A mask of one axis has where each sample's keys end, and then perhaps where they start."""
    if mask.ndim in (2, 3):
        require_shape(mask, "the mask", batch, *[length] * (mask.ndim - 2), total)
        return (mask[:, None] if mask.ndim == 3 else mask[:, None, None]) > 0
    if mask.ndim != 1:
        refuse(f"a mask of {mask.ndim} axes")
    count, keys = mask.shape[0], layers.positions(total)
    fits = (count == batch) | (count == 2 * batch) | (count == 3 * batch + 2)
    require(fits, "a mask of ", count, " indices does not fit a batch of ", batch)
    samples = layers.positions(batch)
    ends, starts = mask[samples], mask[samples + (count - batch)] * (count == 2 * batch)
    return (_for_each_sample(starts) <= keys) & (keys < _for_each_sample(ends))


def _checked_bias(bias: Any, query: Any, total: Any) -> Any:
    if bias is None:
        return None
    require_shape(bias, "`attention_bias`", *bias.shape[:2], query.shape[2], total)
    for size, whole in zip(bias.shape[:2], query.shape, strict=False):
        require((size == 1) | (size == whole), "`attention_bias` does not fit the batch or heads")
    return bias


def _multi_head(
    query: Any,
    key: Any,
    value: Any,
    mask: Any,
    bias: Any,
    past: Any,
    *,
    mask_filter_value: float,
    scale: float,
    unidirectional: int,
) -> Any:
    """Both masks are finite, so a query whose keys are all padding gets a mean of values."""
    batch, heads, length, width = query.shape
    total, dtype = key.shape[2], working(query.dtype)
    require_shape(key, "the keys", batch, heads, total, width)
    require_shape(value, "the values", batch, heads, total, value.shape[3])
    hidden: Any = None
    if mask is not None:
        hidden = np.where(_kept_keys(mask, batch, length, total), 0, dtype.type(mask_filter_value))
    if unidirectional:
        is_last = layers.positions(length)[:, None] == length - 1  # which sees even surplus keys
        is_seen = (layers.key_distances(length, total, past) >= 0) | is_last
        hidden = np.where(is_seen, 0 if hidden is None else hidden, np.finfo(dtype).min)
    masks = hidden, _checked_bias(bias, query, total)
    return layers.merge_heads(layers.attention(query, key, value, *masks, scale=scale or None))


def _self_attention(
    projected: Any,
    widths: Sequence[Any],
    heads: int,
    mask: Any,
    past: Any,
    bias: Any,
    node: Node,
    **options: Any,
) -> Any:
    """`projected` has the queries, the keys and the values side by side."""
    parts = parts_of(projected, 2, list(widths or [projected.shape[2] // 3] * 3))
    query, key, value = (layers.split_heads(each, heads) for each in parts)
    if past is not None:
        require_shape(past, "`past`", 2, *key.shape[:2], past.shape[3], key.shape[3])
        key, value = (layers.concatenate([past[k], e], 2) for k, e in enumerate((key, value)))
    found = _multi_head(
        query, key, value, mask, bias, 0 if past is None else past.shape[3], **options
    )
    return [found, np.stack([key, value])] if node.wants(1) else found


@operator("com.microsoft.Attention", folds=False)
def projected_attention(
    x: Any,
    weights: Weight,
    bias: Any = None,
    mask_index: Any = None,
    past: Any = None,
    attention_bias: Any = None,
    past_sequence_length: AsGiven = None,
    *,
    do_rotary: int = 0,
    mask_filter_value: float = _MASK_FILTER_VALUE,
    num_heads: int,
    past_present_share_buffer: int = 0,
    qkv_hidden_sizes: Sequence[int] = (),
    scale: float = 0.0,
    unidirectional: int = 0,
    node: Node,
) -> Any:
    refuse_inputs(past_sequence_length=past_sequence_length)
    one_of("do_rotary", do_rotary, 0)
    one_of("past_present_share_buffer", past_present_share_buffer, 0)
    projected = layers.linear(x, weights)
    projected = projected if bias is None else projected + bias
    return _self_attention(
        *(projected, qkv_hidden_sizes, num_heads, mask_index, past, attention_bias, node),
        mask_filter_value=mask_filter_value,
        scale=scale,
        unidirectional=unidirectional,
    )


@operator("com.microsoft.QAttention", folds=False)
def quantized_attention(
    x: Any,
    weights: Weight,
    bias: Any,
    x_scale: Any,
    weight_scale: Any,
    mask_index: Any = None,
    x_zero: Any = None,
    weight_zero: Weight = None,
    past: Any = None,
    *,
    do_rotary: int = 0,
    mask_filter_value: float = _MASK_FILTER_VALUE,
    num_heads: int,
    past_present_share_buffer: int = 0,
    scale: float = 0.0,
    unidirectional: int = 0,
    node: Node,
) -> Any:
    one_of("do_rotary", do_rotary, 0)
    one_of("past_present_share_buffer", past_present_share_buffer, 0)
    sums = integer_matmul(x, weights, x_zero, weight_zero)
    projected = dequantize(sums, x_scale * weight_scale, axis=-1) + bias
    return _self_attention(
        *(projected, (), num_heads, mask_index, past, None, node),
        mask_filter_value=mask_filter_value,
        scale=scale,
        unidirectional=unidirectional,
    )


@operator("com.microsoft.MultiHeadAttention", folds=False)
def multi_head_attention(
    query: Any,
    key: Any = None,
    value: Any = None,
    bias: Any = None,
    key_padding_mask: Any = None,
    attention_bias: Any = None,
    past_key: Any = None,
    past_value: Any = None,
    past_sequence_length: AsGiven = None,
    cache_indirection: AsGiven = None,
    *,
    mask_filter_value: float = _MASK_FILTER_VALUE,
    num_heads: int,
    scale: float = 0.0,
    unidirectional: int = 0,
    node: Node,
) -> Any:
    refuse_inputs(past_sequence_length=past_sequence_length, cache_indirection=cache_indirection)
    if key is None or value is None:
        refuse("packing the queries, keys or values into one input")
    if past_key is not None and not (node.wants(1) and node.wants(2)):
        refuse("`past_key` without `present_key`, which ONNX Runtime would ignore,")
    parts, start = [], 0
    for part in (query, key, value):
        if part.ndim == 3:  # keys and values that come as heads have had their bias
            end = start + part.shape[2]
            part = layers.split_heads(part if bias is None else part + bias[start:end], num_heads)
            start = end
        parts.append(part)
    key, value = _extended(past_key, past_value, parts[1], parts[2], node)
    past = 0 if past_key is None else past_key.shape[2]
    found = _multi_head(
        *(parts[0], key, value, key_padding_mask, attention_bias, past),
        mask_filter_value=mask_filter_value,
        scale=scale,
        unidirectional=unidirectional,
    )
    return [found, key, value]


def _rotated(heads: Any, places: Any, cos_cache: Any, sin_cache: Any, interleaved: int) -> Any:
    cos, sin = (rows_of(table, places)[:, None] for table in (cos_cache, sin_cache))
    return layers.rotary_embedding(heads, cos, sin, bool(interleaved))


@operator("com.microsoft.RotaryEmbedding", folds=False)
def rotary_embedding(
    x: Any,
    position_ids: Any,
    cos_cache: Any,
    sin_cache: Any,
    *,
    interleaved: int = 0,
    is_packed_batching: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,
) -> Any:
    one_of("is_packed_batching", is_packed_batching, 0)
    one_of("scale", scale, 1.0)
    turning = 2 * cos_cache.shape[1]
    if rotary_embedding_dim and not num_heads:
        raise ValueError("`rotary_embedding_dim` needs `num_heads`")
    heads = x if x.ndim == 4 else layers.split_heads(x, num_heads or x.shape[2] // turning)
    batch, _, length, width = heads.shape
    wanted = rotary_embedding_dim or width
    require(turning == wanted, "the tables rotate ", turning, " features, and not ", wanted)
    if position_ids.ndim < 2:  # only the first position
        position_ids = position_ids.reshape(1, 1) + layers.positions(length)
    else:
        require_shape(position_ids, "`position_ids`", batch, length)
    found = _rotated(heads, position_ids, cos_cache, sin_cache, interleaved)
    return found if x.ndim == 4 else layers.merge_heads(found)


def _appended(past: Any, new: Any, starts: Any, total: Any, out: Any) -> Any:
    """Each sample's new rows follow its own earlier ones, and zeros fill the rest. In `out` they
    reach only as far as `total`, so that a step takes no time for the room that is left."""
    batch, heads, length, width = new.shape
    kept = 0 if past is None else past.shape[2]
    capacity = integer(dims.maximum(numbers.size_of(total), numbers.size_of(kept)))
    if past is not None:
        require_shape(past, "the cache", batch, heads, kept, width)
        if past.dtype != new.dtype:
            refuse(f"a cache of dtype {past.dtype}")
    if past is not None and layers.suits(out, new):
        require_shape(present := out, "the array for the cache", batch, heads, capacity, width)
        layers.fill_start(present, past)
        first = as_size(np.min(starts, initial=dims.MAX_SIZE))
        is_earlier = layers.positions(total)[first:, None] < _for_each_sample(starts)
        present[:, :, first:total] = np.where(is_earlier, present[:, :, first:total], 0)
    else:
        present = filled([batch, heads, capacity, width], 0, new.dtype)
        if past is not None:
            is_earlier = layers.positions(kept)[:, None] < _for_each_sample(starts)
            present[:, :, :kept] = np.where(is_earlier, past, 0)
    places = starts[:, None] + layers.positions(length)
    present[layers.positions(batch)[:, None], :, places] = np.swapaxes(new, 1, 2)
    return present


@operator("com.microsoft.GroupQueryAttention", folds=False)
def group_query_attention(
    query: Any,
    key: Any = None,
    value: Any = None,
    past_key: Any = None,
    past_value: Any = None,
    seqlens_k: Any = None,
    total_sequence_length: Integer = None,
    cos_cache: Any = None,
    sin_cache: Any = None,
    position_ids: Any = None,
    attention_bias: Any = None,
    head_sink: Any = None,
    k_scale: AsGiven = None,
    v_scale: AsGiven = None,
    q_norm_weight: AsGiven = None,
    k_norm_weight: AsGiven = None,
    query_seqlens: AsGiven = None,
    *,
    causal: int = 1,
    do_rotary: int = 0,
    k_quant_type: str = "NONE",
    kv_num_heads: int,
    local_window_size: int = -1,
    num_heads: int,
    qk_norm_epsilon: float = 1e-6,
    qk_output: int = 0,
    rotary_interleaved: int = 0,
    scale: float = 0.0,
    sliding_window_cache: int = 0,
    smooth_softmax: int = -1,
    softcap: float = 0.0,
    v_quant_type: str = "NONE",
    node: Node,
) -> Any:
    """`qk_norm_epsilon` is for refused inputs, but ONNX Runtime saves it with every node."""
    refuse_inputs(k_scale=k_scale, v_scale=v_scale, query_seqlens=query_seqlens)
    refuse_inputs(q_norm_weight=q_norm_weight, k_norm_weight=k_norm_weight)
    one_of("k_quant_type", k_quant_type, "NONE")
    one_of("v_quant_type", v_quant_type, "NONE")
    one_of("qk_output", qk_output, 0)
    one_of("sliding_window_cache", sliding_window_cache, 0)
    if seqlens_k is None or total_sequence_length is None:
        raise ValueError("the node lacks its input `seqlens_k` or `total_sequence_length`")
    if (key is None) != (value is None) or (past_key is None) != (past_value is None):
        raise ValueError("keys and values must be given together")
    if key is None:
        counts = [num_heads, kv_num_heads, kv_num_heads]
        query, key, value = parts_of(layers.split_heads(query, sum(counts)), 1, counts)
    else:
        query = layers.split_heads(query, num_heads)
        key, value = (layers.split_heads(each, kv_num_heads) for each in (key, value))
    (batch, _, length, width), total = query.shape, total_sequence_length
    for each, what in ((key, "the keys"), (value, "the values")):
        require_shape(each, what, batch, kv_num_heads, length, width)
    ends = seqlens_k.reshape(batch).astype(np.int64) + 1
    is_prompt = total == length  # which may be padded on the right
    starts, steps = np.where(is_prompt, 0, ends - length), layers.positions(length)
    kept = 0 if past_key is None else past_key.shape[2]
    fits = (ends > 0) & (ends <= total) & (starts >= 0) & (starts <= kept)
    require(np.all(fits), "`seqlens_k` does not fit the cache and `total_sequence_length`")
    if do_rotary:
        if cos_cache is None or sin_cache is None:
            raise ValueError("`do_rotary` needs `cos_cache` and `sin_cache`")
        places = starts[:, None] + steps
        if position_ids is not None:  # of a prompt, only the very first counts
            require_shape(position_ids, "`position_ids`", batch, length)
            places = np.where(is_prompt, position_ids[:1, :1] + steps, position_ids)
        query, key = (
            _rotated(each, places, cos_cache, sin_cache, rotary_interleaved)
            for each in (query, key)
        )
    key, value = (
        _appended(past_key, key, starts, total, node.destination(1)),
        _appended(past_value, value, starts, total, node.destination(2)),
    )
    last = _for_each_sample(ends) - 1
    if causal:
        last = np.minimum(last, _for_each_sample(starts) + steps[:, None])
    distances = last - layers.positions(total)
    is_seen = distances >= 0
    if local_window_size >= 0:
        one_of("causal", causal, 1)
        is_seen = is_seen & (distances < local_window_size)
    if head_sink is None and smooth_softmax == 1:
        head_sink = filled([1], 0, query.dtype)
    found = layers.attention(
        *(query, key[:, :, :total], value[:, :, :total]),
        *(is_seen, _checked_bias(attention_bias, query, total)),
        scale=scale or None,
        grouped=True,
        softcap=max(softcap, 0),
        sinks=head_sink,
    )
    return [layers.merge_heads(found), key, value]
