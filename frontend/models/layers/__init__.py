"""The layers of neural networks, for symbolic sizes. Both importers are written over these.

They are called while tracing. An operand is a traced array or an `ndarray`, a size is an `int` or
a traced one, and the result is a traced array. Images are `[batch, channels, *spatial]`.
"""

from anyshape.frontend.models.layers.activations import (
    gelu,
    integer_power,
    log_softmax,
    sigmoid,
    softmax,
)
from anyshape.frontend.models.layers.attention import (
    attention,
    key_distances,
    literal_attention,
    merge_heads,
    rotary_embedding,
    score_bias,
    split_heads,
)
from anyshape.frontend.models.layers.convolution import (
    convolution,
    integer_convolution,
    transposed_convolution,
)
from anyshape.frontend.models.layers.indexing import (
    concatenate,
    fill_start,
    lined_up,
    positions,
    suits,
    triangle,
)
from anyshape.frontend.models.layers.normalization import (
    batch_norm,
    fold_batch_norm,
    group_norm,
    inverse_rms,
    layer_norm,
    moments,
    rms_norm,
)
from anyshape.frontend.models.layers.pooling import (
    adaptive_pool,
    average_pool,
    max_pool,
    max_pool_indices,
)
from anyshape.frontend.models.layers.products import embedding, integer_linear, linear
from anyshape.frontend.models.layers.quantized import Quantized
from anyshape.frontend.models.layers.reductions import log_sum_exp, stable_order
from anyshape.frontend.models.layers.windows import Sliding

__all__ = [
    "Quantized",
    "Sliding",
    "adaptive_pool",
    "attention",
    "average_pool",
    "batch_norm",
    "concatenate",
    "convolution",
    "embedding",
    "fill_start",
    "fold_batch_norm",
    "gelu",
    "group_norm",
    "integer_convolution",
    "integer_linear",
    "integer_power",
    "inverse_rms",
    "key_distances",
    "layer_norm",
    "linear",
    "lined_up",
    "literal_attention",
    "log_softmax",
    "log_sum_exp",
    "max_pool",
    "max_pool_indices",
    "merge_heads",
    "moments",
    "positions",
    "rms_norm",
    "rotary_embedding",
    "score_bias",
    "sigmoid",
    "softmax",
    "split_heads",
    "stable_order",
    "suits",
    "transposed_convolution",
    "triangle",
]
