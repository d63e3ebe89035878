"""ATen's operators, written over NumPy and the layers. Importing it fills the registry."""

from anyshape.frontend.models.torch_export.operators import (
    activations,
    control,
    creation,
    elementwise,
    images,
    indexing,
    joining,
    losses,
    norms,
    products,
    recurrent,
    reductions,
    resampling,
    views,
)
from anyshape.frontend.models.torch_export.operators.registry import (
    OPERATORS,
    find,
    knows,
    missing_from,
    require,
)

__all__ = [
    "OPERATORS",
    "activations",
    "control",
    "creation",
    "elementwise",
    "find",
    "images",
    "indexing",
    "joining",
    "knows",
    "losses",
    "missing_from",
    "norms",
    "products",
    "recurrent",
    "reductions",
    "require",
    "resampling",
    "views",
]
