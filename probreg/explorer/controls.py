"""The parts of a lesson: its question, its controls, and the view for given control values."""

import base64
import io
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.text import Text

from probreg.errors import require_choice
from probreg.reporting import plot_style


@dataclass(frozen=True)
class Control:
    """A slider or menu. It accepts only `values`, which bounds the work that a URL can request."""

    name: str
    label: str
    values: Sequence[float | str]
    default: float | str

    def read(self, query: Mapping[str, str]) -> float | str:
        by_text = {str(value): value for value in self.values}
        text = query.get(self.name, str(self.default))
        return by_text[require_choice(self.name, text, list(by_text))]


class Panel(NamedTuple):
    image: str  # a data: URL, so that the image and its numbers arrive in one response
    caption: str


class View(NamedTuple):
    conclusion: str
    panels: list[Panel]


@dataclass(frozen=True)
class Lesson:
    name: str
    question: str
    description: str
    controls: tuple[Control, ...]
    build_view: Callable[..., View]  # takes each control's value by its name
    suggestion: str
    glossary: Mapping[str, str]


def create_axes() -> Axes:
    """Create axes narrow enough to be legible at the width of a phone."""
    figure = Figure(figsize=(5.2, 4.2), layout="constrained")
    ax = plot_style.apply_style(figure.add_subplot())
    ax.locator_params(axis="x", nbins=5)
    return ax


def render_panel(ax: Axes, caption: str) -> Panel:
    stream, figure = io.BytesIO(), ax.get_figure(root=True)
    assert figure is not None
    for text in ax.get_children():
        # A title that was laid out for a wider figure.
        if isinstance(text, Text) and text not in ax.texts:
            text.set_wrap(True)
    figure.savefig(stream, format="svg", bbox_inches="tight", pad_inches=0.03)
    encoded = base64.b64encode(stream.getvalue()).decode()
    return Panel(f"data:image/svg+xml;base64,{encoded}", caption)
