"""Draws runs with matplotlib: a panel for each quantity."""

import io
import math
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._optional import need
from ._curves import RATE, TRAINING, Curve, Quantity, Run

Floats = NDArray[np.float64]

# Okabe and Ito's, which colour-blind readers can tell apart, and three more.
COLOURS = ["#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#000000"]
COLOURS += ["#7f3c8d", "#8c6d31", "#7f7f7f"]
MARKERS = "os^Dv"
MAX_POINTS = 1200
MAX_MARKERS = 40
STYLE = {
    "axes.edgecolor": "#999999",
    "axes.grid": True,
    "axes.labelcolor": "#444444",
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlelocation": "left",
    "axes.titlesize": 11,
    "axes.titleweight": "bold",
    "figure.constrained_layout.h_pad": 0.09,
    "figure.constrained_layout.w_pad": 0.12,
    "font.size": 9.5,
    "grid.color": "#ebebeb",
    "legend.frameon": False,
    "text.parse_math": False,
    "xtick.color": "#666666",
    "ytick.color": "#666666",
}


def moving_average(values: Floats, window: int) -> Floats:
    """Means over a window that is centred on each value, and shrinks towards the ends."""
    finite = np.isfinite(values)
    if finite.any():  # In a running sum, a huge value would swallow all later ones.
        finite &= np.abs(values) <= 1e9 * (np.median(np.abs(values[finite])) or 1)
    at = np.arange(len(values))
    reach = np.minimum(np.minimum(at, at[::-1]), window // 2)
    # The last value is the one that readers look for, so it is no single batch's.
    first, last = at - np.maximum(reach, np.minimum(at // 2, window // 2)), at + reach + 1
    sums = np.concatenate([[0], np.cumsum(np.where(finite, values, 0))])
    counts = np.concatenate([[0], np.cumsum(finite)])
    means = (sums[last] - sums[first]) / np.maximum(counts[last] - counts[first], 1)
    return np.where(finite, means, values)


def decimated(x: Floats, y: Floats) -> tuple[Floats, Floats]:
    """Of a long curve, only the least and the greatest point of each segment: no spike is lost."""
    if len(y) <= 2 * MAX_POINTS:
        return x, y
    edges = np.linspace(0, len(y), MAX_POINTS + 1).astype(int)
    kept = {0, len(y) - 1}
    for start, segment in zip(edges, np.split(y, edges[1:-1]), strict=False):
        kept |= {start + segment.argmin(), start + segment.argmax()}
    return x[sorted(kept)], y[sorted(kept)]


@dataclass
class Chart:
    #: With their labels.
    runs: list[tuple[str, Run]]
    quantities: list[Quantity]
    by_time: bool = False
    #: The points in the moving mean of a training curve; None fits it to the curve's length.
    window: int | None = None
    title: str = ""

    def render(self, file_format: str) -> bytes:
        matplotlib = need("matplotlib", "matplotlib", "plotting")
        contents = io.BytesIO()
        with matplotlib.rc_context(STYLE), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")  # It is drawn as a box.
            self.figure().savefig(contents, format=file_format, dpi=150)
        return contents.getvalue()

    def figure(self) -> Any:
        count = len(self.quantities)
        columns = 2 if count == 4 else min(count, 3)
        rows = math.ceil(count / columns)
        size = (4.2 * columns, 3.2 * rows + 0.6) if count > 1 else (7.5, 4.8)
        figure = need("matplotlib.figure", "matplotlib", "plotting").Figure(
            figsize=size, layout="constrained"
        )
        lines: dict[str, Any] = {}
        for index, quantity in enumerate(self.quantities):
            shared = figure.axes[0] if index else None
            lines |= self._panel(
                figure.add_subplot(rows, columns, index + 1, sharex=shared), quantity
            )
        order = [self._label(name, net) for name, _ in self.runs for net in self._nets()]
        labels = [label for label in order if label in lines]
        across = int(size[0] * 12 // (max(map(len, labels)) + 8))
        if len(self.runs) > 1:
            across = min(across, len(self.runs))  # A column for each run.
        figure.legend(
            [lines[label] for label in labels],
            labels,
            loc="outside lower center",
            ncols=max(across, 1),
        )
        if self.title:
            figure.suptitle(self.title, fontsize=13, fontweight="bold")
        return figure

    def _nets(self) -> list[int]:
        return sorted({net for _, run in self.runs for _, net in run.curves})

    def _label(self, run: str, net: int) -> str:
        several = self._nets()[-1] > 0
        part = "training" if net == TRAINING else f"test net #{net}" if several else "test"
        return f"{run}: {part}" if len(self.runs) > 1 else part

    def _time_unit(self) -> tuple[int, str]:
        longest = max(curve.seconds[-1] for _, run in self.runs for curve in run.curves.values())
        units = ((3600, "hours"), (60, "minutes"))
        return next((unit for unit in units if longest >= 3 * unit[0]), (1, "seconds"))

    def _panel(self, axes: Any, quantity: Quantity) -> dict[str, Any]:
        """Returns its lines by their labels."""
        ticker = need("matplotlib.ticker", "matplotlib", "plotting")
        lines, shown = {}, []
        for number, (name, run) in enumerate(self.runs):
            for net in self._nets():
                if (curve := run.curves.get((quantity, net))) is None:
                    continue
                colour = COLOURS[(number if len(self.runs) > 1 else net + 1) % len(COLOURS)]
                lines[self._label(name, net)] = self._draw(axes, quantity, net, curve, colour)
                shown.append(np.array(curve.values))

        size = max(run.sizes.get(quantity, 1) for _, run in self.runs)
        axes.set_title(quantity.name + (f" (mean of {size})" if size > 1 else ""))
        axes.set_xlabel(self._time_unit()[1] if self.by_time else "iteration")
        axes.xaxis.set_major_locator(
            ticker.MaxNLocator(6, steps=[1, 2, 5, 10], integer=not self.by_time)
        )
        axes.xaxis.set_major_formatter("{x:g}" if self.by_time else ticker.EngFormatter(sep=""))
        values = np.concatenate(shown)
        values = values[np.isfinite(values)]
        # Otherwise most of the curve would lie flat on the floor.
        if len(values) and values.min() >= 0 and 0 < np.median(values) <= values.max() / 8:
            axes.set_yscale("log")
            if values.max() / values[values > 0].min() < 1000:
                axes.yaxis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5)))
            axes.yaxis.set_minor_locator(ticker.NullLocator())
        axes.yaxis.set_major_formatter("{x:g}")
        return lines

    def _draw(self, axes: Any, quantity: Quantity, net: int, curve: Curve, colour: str) -> Any:
        x = np.array(curve.seconds) / self._time_unit()[0] if self.by_time else curve.iterations
        x, y = np.asarray(x), np.array(curve.values)
        finite = np.isfinite(y)
        if not finite.all():
            first = int(finite.argmin())
            text = f"{y[first]:g} at {curve.iterations[first]:,.0f}".replace("nan", "NaN")
            self._mark_non_finite(axes, x[first], text, colour)
            axes.update_datalim([(x[-1], 0)], updatey=False)
            y[~finite] = np.nan
        if net != TRAINING:
            return self._draw_tests(axes, x, y, net, colour)
        window = self.window or (len(y) // 40 if len(y) >= 120 else 1)
        if quantity != RATE and window > 1:
            axes.plot(*decimated(x, y), color=colour, alpha=0.18, linewidth=0.8)
            y = moving_average(y, window)
        marker = "." if finite.sum() < 2 else ""
        return axes.plot(*decimated(x, y), color=colour, linewidth=1.5, marker=marker)[0]

    def _draw_tests(self, axes: Any, x: Floats, y: Floats, net: int, colour: str) -> Any:
        if len(self.runs) == 1 and len(self._nets()) <= 2 and np.isfinite(y[-1]):
            axes.annotate(
                f"{y[-1]:.4g}",
                (x[-1], y[-1]),
                xytext=(5, 0),
                textcoords="offset points",
                color=colour,
                fontweight="bold",
                va="center",
            )
        x, y = decimated(x, y)
        return axes.plot(
            x,
            y,
            color=colour,
            linewidth=1.3,
            linestyle="--" if len(self.runs) > 1 else "-",
            marker=MARKERS[net % len(MARKERS)],
            markersize=4,
            markerfacecolor="white",
            markevery=math.ceil(len(y) / MAX_MARKERS),
            zorder=3,
        )[0]

    @staticmethod
    def _mark_non_finite(axes: Any, x: float, text: str, colour: str) -> None:
        marked = [note.get_color() for note in axes.texts if note.get_gid() == "non-finite"]
        if colour in marked:
            return
        axes.axvline(x, color=colour, linestyle=":", linewidth=1.2)
        axes.annotate(
            text,
            (x, 1),
            xycoords=("data", "axes fraction"),
            xytext=(4, -4 - 12 * len(marked)),
            textcoords="offset points",
            color=colour,
            va="top",
            gid="non-finite",
        )
