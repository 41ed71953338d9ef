"""Draw a plot on the user's axes, on a new figure, or as a PNG. No global setting changes."""

import inspect
import io
from collections.abc import Mapping
from typing import Any

from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from probreg.errors import InputError, make_unknown_name_error, require_choice
from probreg.reporting.document import Plot
from probreg.reporting.plot_style import create_axes


def get_caption(plot: Plot) -> str:
    """Return the first paragraph of the plot function's docstring."""
    docstring = inspect.getdoc(getattr(plot, "func", plot)) or ""
    return " ".join(docstring.partition("\n\n")[0].split())


def render_png(plot: Plot) -> tuple[str, bytes]:
    """Return the plot's title and image. `savefig` would lay it out and draw it twice."""
    figure, stream = Figure(dpi=110, facecolor="white"), io.BytesIO()
    canvas, ax = FigureCanvasAgg(figure), create_axes(figure)
    figure.set_layout_engine("tight", pad=0.5)
    plot(ax)
    canvas.print_png(stream, pil_kwargs={"compress_level": 1})  # type: ignore[no-untyped-call]
    return ax.get_title("left"), stream.getvalue()


def draw_plot(
    plots: Mapping[str, Plot], kind: str | None, ax: Axes | None, options: Mapping[str, Any]
) -> Axes:
    if not plots:
        raise InputError("This result has no plots. Print it to see its table.")
    plot = plots[next(iter(plots)) if kind is None else require_choice("plot", kind, list(plots))]
    parameters = list(inspect.signature(plot).parameters)  # the first is ax
    for name in options.keys() - set(parameters):
        raise make_unknown_name_error("option of this plot", name, parameters)
    if not isinstance(ax, Axes | None):
        raise InputError(
            f"ax must be one matplotlib Axes, not a {type(ax).__name__}. Pass a single Axes."
        )
    if ax is not None:
        plot(ax, **options)
        return ax
    import matplotlib.pyplot as plt

    figure = plt.figure()
    try:
        plot(ax := create_axes(figure), **options)
    except InputError:
        plt.close(figure)  # otherwise a notebook would display the empty figure
        raise
    return ax
