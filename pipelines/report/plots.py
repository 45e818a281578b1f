"""The report's plots, as PNG data URIs."""

import base64
import io
from collections.abc import Mapping, Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

COLOURS = ("#1d63b8", "#e08a1e", "#3b8f5e", "#8a56b0")
Segments = Mapping[Any, Mapping[str, Any]]


def over_time(by_cutoff: Segments, series: Mapping[str, str], wide: bool = False) -> str | None:
    """`series` maps each metric to its label."""
    axes = _axes(wide)
    for (metric, label), colour in zip(series.items(), COLOURS, strict=False):
        points = sorted(
            (t, row[metric]) for t, row in by_cutoff.items() if row.get(metric) is not None
        )
        if points:
            axes.plot(*zip(*points, strict=True), ".-", label=label, color=colour, clip_on=False)
    if not axes.lines:
        return None
    axes.xaxis.set_major_locator(locator := AutoDateLocator(maxticks=8))
    axes.xaxis.set_major_formatter(ConciseDateFormatter(locator))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.set(xlabel="Cut-off (UTC)", ylim=(0, max(0.01, axes.get_ylim()[1] * 1.05)))
    return _finish(axes)


def bars(segments: Segments, series: Mapping[str, str], count: str) -> str | None:
    """One group of bars for each segment, from the top, labelled with its `count`."""
    if not segments:
        return None
    axes, height = _axes(rows=len(segments)), 0.8 / len(series)
    for number, (metric, label) in enumerate(series.items()):
        places = [row + (number - (len(series) - 1) / 2) * height for row in range(len(segments))]
        values = [row.get(metric) or 0 for row in segments.values()]
        axes.barh(places, values, height, label=label, color=COLOURS[number])
    labels = [f"{str(name)[:24]} ({row[count]:,.0f})" for name, row in segments.items()]
    axes.set_yticks(range(len(segments)), labels, parse_math=False)
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.invert_yaxis()
    return _finish(axes)


def training_curves(losses: Mapping[str, Sequence[float]]) -> str | None:
    axes = _axes()
    for (version, curve), colour in zip(losses.items(), COLOURS, strict=False):
        size = max(1, len(curve) // 50)
        spans = {at + 1: curve[at : at + size] for at in range(0, len(curve), size)}
        axes.plot(
            list(spans),
            [sum(s) / len(s) for s in spans.values()],
            label=f"Version {version}",
            color=colour,
        )
    axes.set(xlabel="Step", ylabel="Loss")
    return _finish(axes) if losses else None


def _axes(wide: bool = False, rows: int = 0) -> Axes:
    axes = Figure((10.4 if wide else 5, max(2.9, 0.36 * rows)), layout="constrained").subplots()
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis="x" if rows else "y", alpha=0.25)
    axes.set_axisbelow(True)
    return axes


def _finish(axes: Axes) -> str:
    figure: Any = axes.figure
    figure.legend(loc="outside upper left", ncols=4, frameon=False)
    image = io.BytesIO()
    figure.savefig(image, format="png", dpi=150)
    return "data:image/png;base64," + base64.b64encode(image.getvalue()).decode()
