"""Statements that use scans, scatters that combine, matmuls of narrow factors and subroutines."""

from functools import partial


def scatter(writer):
    """Into a few bins, or into rows. A sum starts from whole numbers, so its order cannot show."""
    shape = writer.pick("m", "m", "n", "nm")
    ufunc = writer.pick("add", "add", "subtract", "maximum", "minimum")
    values = writer.array("nm" if shape == "nm" else "n", writer.pick(0, 1))
    values = writer.pick(writer.small(values), writer.small(values), "T(2)")
    keys = (
        writer.pick("p % m", "p % 2", "p // 3 % m") if shape == "m" else writer.pick("p", "p // 9")
    )
    writer.points += [shape, "nm" if shape == "nm" else "n"] * 30
    if shape == "m" and writer.chance(0.3):
        weights = writer.pick("None", f"{writer.name('n')} > 2")
        return writer.define("m", f"(np.bincount(p % m, {weights}, m) % 100).astype(T)")
    start = writer.small(writer.name(shape))
    lines = writer.define(shape, writer.pick(f"{start}.copy()", f"np.zeros_like({start})"))
    return [*lines, f"np.{ufunc}.at({writer.arrays[shape][-1]}, {keys}, {values})"]


def scan(writer):
    shape = writer.pick("n", "nm", "nm")
    values, axis = writer.array(shape, writer.pick(0, 1)), writer.pick(0, -1)
    totals = writer.pick(
        f"np.cumsum({writer.small(values)}, {axis}, T)",
        f"np.{writer.pick('maximum', 'minimum')}.accumulate({values}, {axis})",
        f"np.cumprod({writer.mask(shape)}, {axis}, T)",
    )
    user = writer.pick("", "[::-1]", " * 2", f" - {writer.view(shape)}")
    writer.points += [shape] * 6
    if writer.chance(0.3):
        return [f"{writer.view(shape)}[...] = {totals}{user}"]
    return writer.define(shape, totals + user)


def narrow_product(writer):
    left, right, rows = (f"({writer.name('nm')} > {writer.number()})" for _ in range(3))
    byte = writer.pick("np.int8", "np.uint8")
    square = f"({left}.T.astype({byte}) @ {right}.astype(np.int8))"
    factors = writer.pick(
        f"{rows}.astype({byte}), {square}.astype({byte}), dtype=np.int32",
        f"{rows}.astype(np.float16), ({square} % 2).astype(np.float16), dtype=np.float32",
    )
    writer.points += ["nmm"] * 8
    return writer.define("nm", f"(np.matmul({factors}) % 50).astype(T) + {writer.name('m')}")


def library_call(writer):
    """A subroutine, or a sort. A transform of one or two points only adds and subtracts."""
    shape = writer.pick("n", "nm")
    values = f"np.nan_to_num({writer.small(writer.array(shape, writer.pick(0, 1)))})"
    writer.points += [shape] * 40
    text = writer.pick(
        f"np.fft.fft({values}[..., None] % 9, {writer.pick(1, 2)})[..., -1].real",
        f"np.linalg.solve(np.eye(1), {values}.ravel()[None] % 9).reshape({', '.join(shape)})",
        f"np.sort({values}, {writer.pick(0, -1)})",
    )
    if writer.chance(0.3):
        return [f"{writer.view(shape)}[...] = {text}.astype(T)"]
    return writer.define(shape, f"{text}.astype(T)")


def weights(writer, depth):
    shares = {scatter: 3, scan: 3, narrow_product: 0 if depth else 3}
    shares |= {library_call: 40} if writer.calls_library else {}
    return {partial(write, writer): share for write, share in shares.items()}
