"""`NonMaxSuppression` and `RoiAlign`."""

from __future__ import annotations

from typing import Any

import numpy as np

from anyshape.frontend.models.layers.normalization import widened
from anyshape.frontend.models.onnx_import.operators.registry import Integer, one_of, operator
from anyshape.frontend.models.onnx_import.routines import detection
from anyshape.frontend.operands import require_equal
from anyshape.frontend.python.calls import call


@operator("NonMaxSuppression", folds=False)
def suppress(
    boxes: Any,
    scores: Any,
    limit: Integer = None,
    overlap: Any = None,
    floor: Any = None,
    *,
    center_point_box: int,
) -> Any:
    batches, _, count = scores.sizes
    require_equal(boxes.sizes, (batches, count, 4), "each score needs a box of 4 numbers")
    first, second = boxes[..., :2], boxes[..., 2:]
    if center_point_box:
        low, high = first - second / 2, first + second / 2
    else:
        low, high = np.minimum(first, second), np.maximum(first, second)
    overlap, floor = (each if each is None else each.item() for each in (overlap, floor))
    limit, overlap = (0 if each is None else each for each in (limit, overlap))
    return call(detection.suppress, (low, high, scores, limit, overlap, floor), {})


@operator("RoiAlign", folds=False)
def align_regions(
    x: Any,
    regions: Any,
    images: Any,
    *,
    coordinate_transformation_mode: str = "output_half_pixel",
    mode: str,
    output_height: int,
    output_width: int,
    sampling_ratio: int,
    spatial_scale: float,
) -> Any:
    one_of("mode", mode, "avg")
    transform = coordinate_transformation_mode
    one_of("coordinate_transformation_mode", transform, "half_pixel", "output_half_pixel")
    shift, least = (0.5, None) if transform == "half_pixel" else (0.0, 1.0)
    corners, shape = widened(regions) * spatial_scale - shift, (output_height, output_width)
    return call(detection.align_regions, (x, corners, images, shape, sampling_ratio, least), {})
