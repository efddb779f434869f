"""Draws Doppio's speed beside the fastest peer's, as an SVG."""

import dataclasses
from collections.abc import Iterable, Iterator
from xml.sax.saxutils import escape

from .results import OURS, Result

WIDTH, BARS_LEFT, BARS_WIDTH = 800, 200, 320
BAR, ROW, HEADING = 13, 18, 36
OUR_COLOUR, PEER_COLOUR, INK, FAINT_INK = "#8a4b1f", "#b9bec4", "#1f2328", "#59636e"
# Results are compared if their numbers are as wide.
BITS = {"bf16": 16, "fp16": 16, "tf32": 19, "fp32": 32}


@dataclasses.dataclass(frozen=True)
class Comparison:
    ours: Result
    peer: Result

    @property
    def speedup(self) -> float:
        return self.peer.ms / self.ours.ms


def comparisons(results: Iterable[Result]) -> list[Comparison]:
    """The fastest result of either side, for each case that both have run."""
    cases: dict[object, list[Result]] = {}
    for result in results:
        cases.setdefault((result.case, BITS[result.precision]), []).append(result)
    found = []
    for rows in cases.values():
        rows.sort(key=lambda row: row.ms)
        ours = [row for row in rows if row.runner == OURS]
        peers = [row for row in rows if row.runner != OURS]
        if ours and peers:
            found.append(Comparison(ours[0], peers[0]))
    return found


def _text(x: float, y: float, words: str, style: str) -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {style}>{escape(words)}</text>'


def _milliseconds(ms: float) -> str:
    return f"{ms:.3g} ms" if ms < 100 else f"{ms:.0f} ms"


def _row(pair: Comparison, y: int, unit: float) -> Iterator[str]:
    ours, peer = pair.ours, pair.peer
    baseline = y + BAR - 2
    label = f"{ours.net}, batch {ours.batch}"
    yield _text(BARS_LEFT - 10, baseline, label, f'text-anchor="end" fill="{INK}"')
    length = unit * pair.speedup
    yield f'<rect x="{BARS_LEFT}" y="{y}" width="{length:.1f}" height="{BAR}" fill="{OUR_COLOUR}"/>'
    yield f'<rect x="{BARS_LEFT}" y="{y + 4}" width="{unit:.1f}" height="5" fill="{PEER_COLOUR}"/>'
    words = f"{ours.precision}: {_milliseconds(ours.ms)}; {peer.runner}: {_milliseconds(peer.ms)}"
    left = BARS_LEFT + max(length, unit) + 6
    yield _text(left, baseline, words, f'font-size="11" fill="{FAINT_INK}"')
    style = f'text-anchor="end" font-weight="bold" fill="{INK}"'
    yield _text(WIDTH - 16, baseline, f"{pair.speedup:.2f}x", style)


def draw(compared: list[Comparison]) -> str:
    """A panel for each device and job. A bar's length is a speed, with the peer's as the unit."""
    panels: dict[str, list[Comparison]] = {}
    for pair in compared:
        panels.setdefault(f"{pair.ours.job.capitalize()} on {pair.ours.device}", []).append(pair)
    unit = BARS_WIDTH / max(1, *(pair.speedup for pair in compared))
    caption = "Speed of Doppio (brown) and of its fastest peer (gray), and their times for a batch"
    parts, y = [_text(16, 24, caption, f'fill="{FAINT_INK}"')], 30
    for title, panel in panels.items():
        parts.append(_text(16, y + 24, title, f'font-size="15" font-weight="bold" fill="{INK}"'))
        y += HEADING
        for pair in panel:
            parts.extend(_row(pair, y, unit))
            y += ROW
    start = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{y + 6}" '
        f'viewBox="0 0 {WIDTH} {y + 6}" font-family="Helvetica, Arial, sans-serif" font-size="13">'
    )
    background = f'<rect width="{WIDTH}" height="{y + 6}" rx="6" fill="#ffffff"/>'
    return "\n".join([start, background, *parts, "</svg>", ""])
