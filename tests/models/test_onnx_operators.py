"""Old opsets, and the corners that the standard leaves open, against ONNX Runtime."""

import numpy as np
import pytest

from anyshape import UnsupportedError
from support.onnx_models import check, normal, parse

SIZES = [(3, 4), (4, 4), (1, 3), (6, 9), (12, 10)]


def on_image(node, opset, **weights):
    return parse(f"image (float[1, 2, h, w] x) => (y) {{ y = {node} }}", opset, weights)


def images(sizes=SIZES):
    return [(normal(1, 2, *size),) for size in sizes]


@pytest.mark.parametrize(
    "options",
    ['mode = "linear"', 'mode = "cubic"', 'mode = "linear", antialias = 1', "antialias = 0"],
)
def test_resizing_by_a_scale_that_may_keep_a_size(options):
    scales = np.float32([1, 1, 1.3, 1.1])
    check(on_image(f'Resize<{options}>(x, "", s)', 18, s=scales), *images())


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_resize_10_shrinks_and_grows(mode):
    scales = np.float32([1, 1, 0.6, 1.5])
    check(on_image(f'Resize<mode = "{mode}">(x, s)', 10, s=scales), *images(SIZES[-2:]))


@pytest.mark.parametrize(
    ("node", "opset"),
    [("Resize(x, s)", 10), ('Resize<mode = "linear">(x, s)', 10), ('Resize(x, "", s)', 13)],
)
def test_the_graph_may_compute_its_scales(node, opset):
    model = parse(f"free (float[1, 2, h, w] x, float[4] s) => (y) {{ y = {node} }}", opset)
    x, pairs = normal(1, 2, 5, 7), [(2, 2), (0.5, 1.5), (1, 1), (1.1, 1.1), (1.1, 0.75)]
    exe = check(model, *((x, np.float32([1, 1, *pair])) for pair in pairs))
    for bad in (0, -1, np.nan, np.inf):
        with pytest.raises(ValueError, match="a scale is not positive"):
            exe(x, np.float32([1, 1, 1, bad]))


def test_resizing_refuses_negative_sizes_and_an_empty_source():
    model = parse('free (float[1, 2, h, w] x, int64[4] s) => (y) { y = Resize(x, "", "", s) }', 13)
    exe = check(model, (normal(1, 2, 3, 4), np.int64([1, 2, 5, 1])))
    with pytest.raises(ValueError, match="negative dimensions"):
        exe(normal(1, 2, 3, 4), np.int64([1, 2, -1, 4]))
    with pytest.raises(ValueError, match="cannot resize an empty axis"):
        exe(normal(1, 2, 0, 4), np.int64([1, 2, 3, 4]))


def test_a_crop_to_the_same_size_is_refused():
    node = 'Resize<coordinate_transformation_mode = "tf_crop_and_resize">(x, r, "", s)'
    window = np.float32([0, 0, 0, 0.2, 1, 1, 1, 0.7])
    exe = check(on_image(node, 13, r=window, s=np.int64([1, 2, 4, 4])), *images([(4, 9)]))
    with pytest.raises(UnsupportedError, match="to the size that it had"):
        exe(normal(1, 2, 4, 4))


@pytest.mark.parametrize("pad", ["SAME_UPPER", "SAME_LOWER"])
@pytest.mark.parametrize("more", ["", ", output_padding = [1, 2]"])
def test_a_transposed_convolution_with_a_kernel_below_its_stride(pad, more):
    node = f'ConvTranspose<auto_pad = "{pad}", strides = [2, 3]{more}>(x, k)'
    check(on_image(node, 13, k=normal(2, 2, 3, 1)), *images())


@pytest.mark.parametrize(("pad", "refused"), [("SAME_UPPER", (3, 4)), ("SAME_LOWER", (4,))])
def test_same_pads_of_a_pool_agree_or_are_refused(pad, refused):
    node = f'LpPool<auto_pad = "{pad}", kernel_shape = [1, 3], strides = [4, 2]>(x)'
    heights = [n for n in range(1, 9) if (n - 1) % 4 + 1 not in refused]
    exe = check(on_image(node, 13), *images([(n, 5) for n in heights]))
    for height in refused:
        with pytest.raises(UnsupportedError, match="so far beyond the kernel"):
            exe(normal(1, 2, height, 5))


@pytest.mark.parametrize("opset", [7, 10, 12])
def test_the_mask_of_a_dropout(opset):
    check(parse("drop (float[n] x) => (y, mask) { y, mask = Dropout(x) }", opset), (normal(3),))


@pytest.mark.parametrize("first", ["Conv(x, k)", "Relu(x)"])
def test_a_batch_norm_with_statistics_for_each_element(first):
    weights = {name: np.abs(normal(2, 2, 2, seed=seed)) for seed, name in enumerate("sbmv")}
    text = f"""norm (float[n, 2, 2, 2] x) => (y) {{
        z = {first}
        y = BatchNormalization<spatial = 0>(z, s, b, m, v)
    }}"""
    model = parse(text, 7, weights | {"k": normal(2, 2, 1, 1)})
    check(model, (normal(1, 2, 2, 2),), (normal(3, 2, 2, 2),))


@pytest.mark.parametrize("opset", [11, 16])
def test_a_layer_norm_before_its_opset(opset):
    text = "norm (float[n, 5] x) => (y) { y = LayerNormalization<axis = -1>(x, s, b) }"
    check(parse(text, opset, {"s": normal(5), "b": normal(5, seed=1)}), (normal(3, 5),))


def test_negative_powers_of_integers():
    base, exponent = np.int32([-2, -1, -1, 1, 2, -3, 0]), np.int64([-1, -1, -2, -3, -1, 3, 0])
    check(parse("power (int32[n] x, int64[n] e) => (y) { y = Pow(x, e) }"), (base, exponent))
    known = parse(
        "power (int32[7] x) => (y) { p = Pow(b, e) y = Add(x, p) }", 17, {"b": base, "e": exponent}
    )
    check(known, (base,))


@pytest.mark.parametrize("weights", ["given", "few", "many"])
def test_integer_products_are_exact(weights):
    draw, depth = np.random.default_rng(0), 9 if weights == "few" else 3001
    a, b = (draw.integers(200, 256, shape, np.uint8) for shape in ((2, 7, depth), (depth, 5)))
    zeros = {"a_zero": np.uint8(3), "b_zero": np.arange(5, dtype=np.uint8)}
    inputs = "uint8[s, m, k] a" + ", uint8[k, 5] b" * (weights == "given")
    text = f"g ({inputs}) => (int32[s, m, 5] y) {{ y = MatMulInteger(a, b, a_zero, b_zero) }}"
    if weights == "given":
        check(parse(text, weights=zeros), (a, b), (a[:1, :1], b))
    else:
        check(parse(text, weights=zeros | {"b": b}), (a,), (a[:1, :1],))
