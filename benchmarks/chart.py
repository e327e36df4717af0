"""The bar chart of the peer comparison."""

from collections.abc import Sequence
from pathlib import Path

import matplotlib as mpl
from matplotlib.figure import Figure

from benchmarks.peers import RATE_COLUMN, REFERENCE_SERVERS, TUNED_MALLOC, YOLOSERVE
from benchmarks.results import Table

_PEER_COLOR = "#a8a29e"
_COLORS = dict.fromkeys(REFERENCE_SERVERS, "#99c9c4") | {
    YOLOSERVE: "#0f766e",
    TUNED_MALLOC: "#d6d3d1",
}


def draw_chart(tables: Sequence[Table], path: Path) -> None:
    """Write one panel for each table of `benchmarks.peers`, whose first heading is its title."""
    figure = Figure((7, 1.7 * len(tables)), layout="constrained")
    panels = figure.subplots(len(tables), squeeze=False)[:, 0]
    for panel, table in zip(panels, tables, strict=True):
        title = next(iter(table.rows[0]))
        rates = {str(row[title]): float(row[RATE_COLUMN] or 0) for row in table.rows}
        names = sorted(rates, key=rates.__getitem__)
        colors = [_COLORS.get(name, _PEER_COLOR) for name in names]
        bars = panel.barh(names, [rates[name] for name in names], color=colors)
        panel.bar_label(bars, fmt=lambda rate: f"{rate:,.{int(rate < 100)}f}", padding=4)
        panel.set_title(f"{title}, images/s", loc="left", fontweight="bold")
        panel.set(xticks=[], xmargin=0.1, frame_on=False)
        panel.tick_params(length=0)
    with mpl.rc_context({"svg.fonttype": "none", "svg.hashsalt": "yoloserve"}):
        figure.savefig(path, metadata={"Date": None, "Creator": None})
