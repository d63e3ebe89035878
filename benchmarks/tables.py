"""Prints results as Markdown, and draws them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from pathlib import Path


def heading(title: str, note: str, *columns: str) -> None:
    print(f"\n## {title}\n\n{note}\n")
    row(*columns)
    row(*["---"] * len(columns))


def row(*cells: str) -> None:
    print(f"|{'|'.join(cells)}|", flush=True)


def figure(value: float | None) -> str:
    """With three digits at most, unless it is a larger whole number."""
    if value is None:
        return "-"
    return f"{value:,.0f}" if value >= 99.5 else f"{value:.1f}" if value >= 9.95 else f"{value:.2f}"


def milliseconds(seconds: float | None) -> str:
    return (
        f"{seconds * 1e3:.3f}" if seconds and seconds < 1e-4 else figure(seconds and seconds * 1e3)
    )


def size(sizes: Iterable[object]) -> str:
    return " \N{MULTIPLICATION SIGN} ".join(map(str, sizes))


def draw(speeds: Mapping[str, Mapping[str, float]], ours: str, path: Path) -> None:
    """A line for each program, with a mark for each engine at its multiple of NumPy's speed."""
    import matplotlib
    from matplotlib.figure import Figure

    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "speed", "font.size": 9})
    chart = Figure((7.5, 1.1 + 0.24 * len(speeds)), layout="constrained")
    axes = chart.subplots()
    engines = dict.fromkeys([ours, *(name for each in speeds.values() for name in each)])
    for engine, marker in zip(engines, "Dos^v", strict=False):
        points = [(each[engine], at) for at, each in enumerate(speeds.values()) if engine in each]
        style = {"color": "black", "zorder": 3} if engine == ours else {"alpha": 0.8}
        axes.plot(*zip(*points, strict=True), marker, label=engine, markersize=5, **style)
    axes.axvline(1, color="grey", linewidth=1)
    axes.set_xscale("log")
    axes.xaxis.set_major_formatter("{x:g}")
    axes.set_yticks(range(len(speeds)), list(speeds))
    axes.invert_yaxis()
    axes.grid(color="0.92")
    axes.set_xlabel("Speed as a multiple of NumPy's")
    chart.legend(loc="outside upper center", ncols=len(engines), frameon=False)
    path.parent.mkdir(parents=True, exist_ok=True)
    chart.savefig(path, metadata={"Date": None})
