"""A plot of anchor sizes over the distribution of a dataset's box sizes."""

from pathlib import Path

import numpy as np
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter, ScalarFormatter

from yolomodel.arrays import Floats
from yolomodel.diagnostics.fit import Comparison
from yolomodel.io.files import write_atomically


def plot_fit(box_sizes: Floats, comparison: Comparison, path: Path) -> None:
    """Save the density of box sizes (N, 2), with the current and the refitted anchors."""
    figure = Figure(figsize=(10, 5), layout="constrained")
    panels = {"Current": comparison.before, "Refitted": comparison.after}
    for axes, (title, fit) in zip(
        figure.subplots(1, 2, sharex=True, sharey=True), panels.items(), strict=True
    ):
        widths, heights = box_sizes.T
        norm = LogNorm(vmin=0.3)  # A bin with a single box must not be white.
        density = axes.hexbin(
            widths, heights, xscale="log", yscale="log", gridsize=40, norm=norm, cmap="Greys"
        )
        for scale in fit.scales:
            sizes = np.array([item.anchor for item in fit.anchors if item.stride == scale.stride])
            area = 7 * scale.stride  # An anchor that two scales use shows both markers.
            label = f"stride {scale.stride}: {scale.boxes:,} boxes"
            axes.scatter(sizes[:, 0], sizes[:, 1], s=area, edgecolors="white", label=label)
        axes.set(title=f"{title}: mean best IoU {fit.mean_best_iou:.2f}")
        axes.set(xlabel="width, in input pixels", ylabel="height")
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_locator(LogLocator(base=2))
            axis.set(major_formatter=ScalarFormatter(), minor_formatter=NullFormatter())
        axes.legend(loc="upper left")
    figure.colorbar(density, label="boxes", format="%g", ticks=10 ** np.arange(7))
    with write_atomically(path) as temporary_path:
        figure.savefig(temporary_path, dpi=100)
