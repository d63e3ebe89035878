"""ATen's operators against PyTorch, at sizes other than the exported ones."""

from __future__ import annotations

import re
from pathlib import Path

import pytest

import anyshape
from anyshape.frontend.models.torch_export.operators import OPERATORS
from support.exported import Wrapped, assert_same, check, export, random, torch

nn, F = torch.nn, torch.nn.functional


def unary(x):
    names = """abs neg sign ceil floor trunc round frac sin cos tan tanh sinh cosh asin acos atan
        asinh acosh atanh exp exp2 expm1 log log2 log10 log1p sqrt rsqrt reciprocal sigmoid erf erfc
        square isnan isinf isfinite signbit logical_not sinc deg2rad logit nan_to_num"""
    return {name: getattr(torch, name)(x) for name in names.split()}


def binary(x):
    y, n = x.flip(0) + 0.25, (x * 4).long()
    names = "atan2 hypot copysign logaddexp xlogy maximum fmin fmod remainder floor_divide le ne"
    return {name: getattr(torch, name)(x, y) for name in names.split()}, [
        *(torch.add(x, y, alpha=2), 1 - x, 2**x, x**3, x**-0.5, n**2, x.lerp(y, 0.7)),
        *(n // -3, n % -3, n.div(-3, rounding_mode="trunc"), x.div(y, rounding_mode="trunc")),
        *(n & 5, n | 3, ~n, n << 2, n >> 1, (x > 0) ^ (y > 0), torch.logical_or(n, x > 1)),
        *(x.clamp(-y, y), x.clamp(max=0.1), x.clamp_min(0), torch.addcmul(x, y, y, value=2)),
        *(torch.where(x > 0, 1.0, y), x.masked_fill(y > 0, -torch.inf), x.isclose(y, atol=1)),
        torch.view_as_real(torch.polar(x.abs(), y) * torch.complex(x, y)),
    ]


def promotion(x):
    n, wide = (x * 4).int(), x.sum().double()
    return [
        *(n / 2, n * 0.5, n + x.half(), x + wide, n + wide, n + n.sum(), (x > 0) + 1, n.sin()),
        *(n > 0.5, n.to(torch.uint8) + n.to(torch.int8), (x > 0).sum(), n.cumsum(1), n.floor()),
        *(x.bfloat16().float(), x.type_as(n), torch.cat([n, x]), x * x.shape[0], n / x.shape[1]),
    ]


def activations(x):
    names = """relu relu6 hardtanh hardsigmoid hardswish leaky_relu elu celu selu silu softplus mish
        logsigmoid hardshrink softshrink gelu softsign tanhshrink normalize"""
    return {name: getattr(F, name)(x * 3) for name in names.split()}, [
        *(x.softmax(0), x.log_softmax(1), F.gelu(x, approximate="tanh"), F.threshold(x, 0.1, 7)),
        *(F.glu(x[:, :4]), F.prelu(x, x[0]), F.dropout(x, 0.5, training=False)),
    ]


def reductions(x):
    return [
        *(x.sum(), x.sum(0, True), x.mean((0, 1)), x.prod(1), x.amax(0), x.min(), *x.max(1)),
        *(x.argmin(), x.argmax(1, True), (x > 0).any(0), (x > -2).all(), x.var(1), x.logsumexp(0)),
        *(x.std(0, unbiased=False), *torch.var_mean(x, 1, correction=2), x.norm(), x.norm(3, 1)),
        *(x.cumsum(0), x.cumprod(1), x.count_nonzero(0), F.cosine_similarity(x, x + 1)),
    ]


def sorting(x):
    return [*x.round().sort(stable=True, descending=True), x.argsort(0), *x.topk(2)]


def views(x):
    rows, columns = x.shape
    return [
        *(x.T.reshape(-1), x.view(rows, 1, -1), x[:, :4].unflatten(1, (2, 2)), x[1:, ::2], x[-1]),
        *(x[None].expand(2, -1, -1), x[:, None].squeeze(1), x.narrow(1, -3, 2), x.diagonal(1)),
        *(
            *x.split([1, columns - 1], 1),
            *x[:, :3].unbind(1),
            *x[:, :4].chunk(3, 1),
            x.mT.flatten(),
        ),
        *(x.unfold(1, 3, 2), x.flip(1), x.movedim(0, 1), x.clone().as_strided((2, 3), (1, 2), 1)),
        *torch.meshgrid(x[0], x[:, 0], indexing="xy"),
    ]


def joining(x):
    return [
        *(torch.stack([x, x + 1], 1), torch.cat([x.new_empty(0), x, x], 1), x.repeat(2, 1, 2)),
        *(x.repeat_interleave(2, 0), x.roll(1), x.roll((1, -2), (0, 1)), x.diff(prepend=x[:, :1])),
        *(
            F.pad(x, (1, -1, 0, 2), value=3),
            F.pad(x, (2, 1), "reflect"),
            F.pad(x, (1, 2), "circular"),
            F.pad(x, (-1, 2), "circular"),
            F.pad(x, (-2, 2), "reflect"),
        ),
    ]


def creation(x):
    rows, columns = x.shape
    return [
        *(torch.arange(rows), torch.arange(columns, 1, -2), torch.arange(0.5, rows, 0.75)),
        *(torch.full((rows, 2), columns), x.new_ones(columns), torch.zeros_like(x, dtype=bool)),
        *(
            torch.eye(rows),
            torch.linspace(0, 1, 5),
            x.tril(1),
            x.triu(),
            torch.tensor([1, 2]) * rows,
        ),
        F.one_hot(x.argmax(1) % 3, 3),
    ]


def indexing(x):
    order, picks = x.argsort(1)[:, :3], (x[0] > 0).long()
    return [
        *(x[picks], x[:, picks - 1], x[picks, picks], x.index_select(1, picks), x.gather(1, order)),
        *(F.embedding(order % 2, x), x.scatter(1, order, x), x.scatter(1, order, 2.0)),
        *(x.scatter_add(1, order % 2, x), x.index_add(1, picks, x), x.index_fill(0, picks, 1.0)),
        x.scatter_reduce(1, order % 2, x, "amax", include_self=False),
        x.scatter_reduce(1, order % 2, x, "mean"),
        *(x[x > 0], (x > 0).nonzero(), x.masked_select(x[0] > 0), x.masked_scatter(x > 0, x * 2)),
    ]


def products(x):
    q = x[:, :4].reshape(1, -1, 2, 2).transpose(1, 2)
    return [
        *(x @ x.T, x @ x[0], x[0].dot(x[1]), x[0].outer(x[1]), F.linear(x, x, x[:, 0])),
        *(torch.addmm(x[:, 0], x, x.T, beta=2, alpha=3), torch.einsum("ij,kj->ki", x, x)),
        F.scaled_dot_product_attention(q, q[:, :1], q[:, :1], is_causal=True, enable_gqa=True),
        F.scaled_dot_product_attention(q, q[:, :1], q, enable_gqa=True),
    ]


def losses(x):
    x = x[:4, :6]  # PyTorch fixes the sizes of some of these
    classes, bags = x.argmax(1) % 4, torch.tensor([0, 2, 2, 3])
    return [
        F.cross_entropy(x, classes, ignore_index=1),
        F.cross_entropy(x, classes, x[0].abs(), reduction="none", label_smoothing=0.1),
        *(F.mse_loss(x, x * 2), F.l1_loss(x, x * 2, reduction="sum"), F.nll_loss(x, classes)),
        *(F.embedding_bag(classes, x, bags, mode="max"), torch.cdist(x, x + 1, 1)),
        F.embedding_bag(classes, x, bags, padding_idx=1),
    ]


def writes(x):
    y = x * 2
    row = y[0]
    y[:, 1] = 5
    y.T[2].add_(row[0])
    y[y > 3] = 0
    before = y.clone()
    y.view(-1)[1:3].zero_()
    y.T.reshape(-1).mul_(2)  # a copy, in PyTorch
    z = (x + 1).relu_().mul_(x)
    x[1] -= 1
    return y, row, before, z, x + 1


def parts(x):
    z = torch.complex(x, x + 1)
    real = z.real
    z.imag[0] = 5
    z.mul_(2)
    rotated = torch.view_as_real(z.conj() * 1j).add_(1)
    return z, real, rotated, torch.einsum("ij->i", x).mul_(2), (x * 0).angle(), x.angle()


def integers(x):
    n = (x * 64).long().to(torch.uint8) | 128
    pooled = F.avg_pool2d((x * 64).long()[None], 2)
    return pooled, n * -1, n + 300, n == -1, n > 400, n & ~1, n.to(torch.int8) * 200


GROUPS = [unary, binary, promotion, activations, reductions, sorting, views, joining]
GROUPS += [creation, indexing, products, losses, writes, parts, integers]


@pytest.mark.parametrize("group", GROUPS)
def test_operators(group):
    check(group, [random(5, 8)], [random(7, 10)], tolerance=2e-3 if group is promotion else 1e-4)


@pytest.mark.parametrize("group", [products, writes])
def test_decomposed_operators(group):
    check(group, [random(5, 8)], [random(7, 10)], decompose=True)


@pytest.mark.parametrize(
    "view",
    [
        lambda y: torch.view_as_complex(y.unflatten(1, (-1, 2))),
        lambda y: torch.view_as_real(torch.view_as_complex(y.unflatten(1, (-1, 2))).conj().conj()),
        lambda y: torch.einsum("ij->ji", y),
        lambda y: torch.broadcast_tensors(y[None] + 1, y)[1],
        lambda y: torch.meshgrid(y[0] + 1, y[1, :1], indexing="ij")[1][:1],
    ],
)
def test_a_write_through_a_view_that_we_copy_is_refused(view):
    def to_the_view(x):
        y = x + 1
        view(y).mul_(2)
        return y

    def to_the_base(x):
        y = x + 1
        seen = view(y)
        y.mul_(2)
        return seen

    for function in (to_the_view, to_the_base):
        program = torch.export.export(Wrapped(function), (random(5, 8),))
        with pytest.raises(anyshape.UnsupportedError, match="also seen through aten"):
            anyshape.compile_model(program)


def test_images():
    layers = [
        nn.Conv2d(4, 6, (2, 3), padding="same", dilation=(1, 2), groups=2),
        nn.ConvTranspose2d(4, 2, 3, 2, 1, 1),
        nn.utils.parametrizations.weight_norm(
            nn.Conv2d(4, 4, 3, padding_mode="reflect", padding=1)
        ),
        nn.MaxPool2d(3, 2, 1, return_indices=True),
        nn.AvgPool2d(2),
        nn.AdaptiveMaxPool2d((2, 3)),
        nn.GroupNorm(2, 4),
        nn.InstanceNorm2d(4, affine=True),
        nn.BatchNorm2d(4, track_running_stats=False),
        nn.PixelShuffle(2),
        nn.Sequential(nn.PixelShuffle(2), nn.ReLU(), nn.PixelUnshuffle(2)),
        nn.Unfold(2, stride=2, padding=1),
        nn.Upsample(scale_factor=2),
        nn.Upsample(size=(5, 17), mode="nearest-exact"),
        nn.Upsample(scale_factor=1.5, mode="bilinear"),
        nn.Upsample(size=(7, 9), mode="bicubic", align_corners=True),
    ]
    module = Wrapped(lambda *given: [layer(given[-1]) for layer in given[:-1]], *layers)
    with pytest.warns(UserWarning, match="padding='same'"):
        check(module, [random(2, 4, 12, 10)], [random(1, 4, 9, 13)])


def test_recurrent_layers():
    layers = [
        nn.LSTM(3, 4, 2, batch_first=True, bidirectional=True),
        nn.GRU(3, 4, batch_first=True, bias=False),
        nn.RNN(3, 4, batch_first=True),
    ]
    module = Wrapped(lambda *given: [layer(given[-1]) for layer in given[:-1]], *layers)
    check(module, [random(2, 3, 3)], [random(1, 3, 3)])


@pytest.mark.filterwarnings("ignore:LSTM with projections")
def test_projections_and_single_cells():
    layers = [
        nn.LSTM(3, 4, 2, batch_first=True, proj_size=2, bias=False),
        nn.LSTMCell(3, 4),
        nn.GRUCell(3, 4, bias=False),
        nn.RNNCell(3, 4, nonlinearity="relu"),
    ]

    def run(whole, *given):
        return whole(given[-1]), [cell(given[-1][:, 0]) for cell in given[:-1]]

    check(Wrapped(run, *layers), [random(2, 3, 3)], [random(1, 3, 3)])


def test_an_operator_that_we_lack_is_decomposed():
    check(lambda x: (F.huber_loss(x, x * 2), x.rot90()), [random(5, 8)], [random(2, 3)])


def test_the_docs_list_the_operators():
    text = (Path(__file__).parents[2] / "docs" / "torch.md").read_text()
    listed = set(re.findall(r"\w+", text.partition("## Operators")[2]))
    of_pytorch = [name for name in OPERATORS if not name.startswith("anyshape.")]
    assert {name.split(".")[1] for name in of_pytorch} <= listed


@pytest.mark.parametrize(
    ("dtype", "shapes"),
    [
        (torch.float32, [(2, 4, 5), (1, 4, 9), (1, 4, 82)]),
        (torch.float32, [(2, 4, 5, 6), (1, 4, 9, 4), (1, 4, 9, 130), (1, 3, 9, 130)]),
        (torch.float64, [(2, 4, 5, 6), (1, 4, 33, 45), (1, 4, 99, 130)]),
        (torch.float32, [(2, 4, 5, 6, 7), (1, 3, 9, 4, 5)]),
    ],
)
@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.one_in(3)
def test_nearest_interpolation_follows_the_kernel_that_pytorch_takes(dtype, shapes, channels_last):
    def resized(x):
        return [
            F.interpolate(image, scale_factor=scale, mode=mode)
            for image in (x, x + 1)
            for mode, scale in (("nearest", 1.1), ("nearest", 2.1), ("nearest-exact", 0.6))
        ]

    images = [random(*shape).to(dtype) for shape in shapes]
    if channels_last:
        images = [x.movedim(1, -1).contiguous().movedim(-1, 1).clone() for x in images]
    exe = anyshape.compile_model(export(resized, images[0]))
    for x in images:
        assert_same(exe(x), resized(x), tolerance=0)


def test_limits_that_cross_and_negative_powers_of_integers():
    def corners(x):
        n = (x * 2).long()
        powers = [n ** n.flip(0), 2**n, (-1) ** n, n.to(torch.int8) ** n.to(torch.int8)]
        return [x.logit(eps) for eps in (0.1, 0.7, -0.2)], powers

    check(corners, [random(40)], [random(7)])
