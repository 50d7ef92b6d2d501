"""Panels, and the figures and SVG that they are drawn into."""

from __future__ import annotations

import io
import math
import threading
import unicodedata
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import UTC
from typing import Any, NamedTuple

import matplotlib
import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter, date2num
from matplotlib.figure import Figure
from matplotlib.font_manager import fontManager
from matplotlib.text import Text
from numpy.typing import ArrayLike

from noisefit.numerics import Floats
from noisefit.render.page import plain, shortened

# Okabe and Ito's colours, which stay apart for colour-blind readers.
BLUE, RED, GREEN, ORANGE, PINK, SKY = "#0072b2", "#d55e00", "#009e73", "#e69f00", "#cc79a7", "#56b4e9"
COLOURS = (BLUE, RED, GREEN, ORANGE, PINK, SKY)
INK, GREY, BARS, PALE = "#1f2933", "#6b7785", "#c3cbd4", "#dde2e8"

_PANEL_INCHES = (4.6, 3.3)
_TITLE_INCHES = 0.3
_MOST_COLUMNS = 3
_UPRIGHT_CHARACTERS = 44  # so many fit along an axis
_STYLE: dict[Any, Any] = {
    "font.size": 9.5,
    "text.color": INK,
    "text.usetex": False,
    "text.parse_math": True,  # `label` relies on it to turn \$ back into $
    "axes.edgecolor": GREY,
    "axes.labelcolor": INK,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlelocation": "left",
    "axes.titlesize": 10.5,
    "axes.titleweight": "bold",
    "axes.formatter.limits": (-4, 7),
    "figure.constrained_layout.h_pad": 0.08,
    "figure.constrained_layout.w_pad": 0.08,
    "xtick.color": GREY,
    "ytick.color": GREY,
    "legend.fontsize": 8.5,
    "legend.title_fontsize": 8.5,
    "legend.handlelength": 1.4,
    "legend.edgecolor": PALE,
    "svg.fonttype": "none",  # the browser draws the text, in any script
    "svg.hashsalt": "noisefit",  # the same fit gives the same file
}
_FALLBACK_FONTS = (
    *("Noto Sans CJK SC", "Noto Sans CJK JP", "PingFang SC", "Hiragino Sans", "Microsoft YaHei"),
    *("Malgun Gothic", "WenQuanYi Micro Hei", "WenQuanYi Zen Hei", "Droid Sans Fallback", "Arial Unicode MS"),
)
_settings = threading.RLock()  # matplotlib's are global


class Panel(NamedTuple):
    title: str
    caption: str  # how to read it
    draw: Callable[[Axes], None]


class NotebookFigure(Figure):
    """A figure that a notebook shows without pyplot."""

    def _repr_png_(self) -> bytes:
        file = io.BytesIO()
        self.savefig(file, format="png")
        return file.getvalue()


def label(text: str, most: int = 40) -> str:
    """Return users' text, short enough for an axis and never read as mathematics."""
    return shortened(plain(text), most).replace("$", r"\$")


def points(axes: Axes, x: ArrayLike, y: ArrayLike, colour: str = INK, among: int = 1, **style: Any) -> None:
    """Draw a cloud whose dots shrink and fade as they multiply. It may be one part of `among` dots."""
    count = max(np.size(x), among)
    look = {"markersize": np.clip(14 / count**0.25, 2.2, 5.5), "alpha": np.clip(2.6 / count**0.28, 0.3, 0.85)}
    look |= {"marker": "o", "linestyle": "none", "markeredgewidth": 0, "rasterized": count > 30}
    axes.plot(x, y, color=colour, **(look | style))


def legend(axes: Axes, keys: Mapping[str, Any], title: str | None = None, **style: Any) -> None:
    """Add a legend. `keys` maps labels to what they stand for."""
    look: dict[str, Any] = {"loc": "best", "alignment": "left"}
    axes.legend(list(keys.values()), list(keys), title=title, **(look | style))


def along_x(axes: Axes, x: Floats, dated: bool, most_ticks: int = 7) -> Floats:
    """Return x as it is drawn. Days since 1970 become dates, and the axis is set to read as such."""
    if not dated:
        return x
    locator = AutoDateLocator(UTC, minticks=3, maxticks=most_ticks)  # type: ignore[no-untyped-call]
    axes.xaxis.set_major_locator(locator)
    axes.xaxis.set_major_formatter(ConciseDateFormatter(locator, UTC))  # type: ignore[no-untyped-call]
    # The caller may have moved matplotlib's epoch.
    origin: float = date2num(np.datetime64("1970-01-01"))  # type: ignore[no-untyped-call]
    return x + origin


def name_ticks(axes: Axes, names: Sequence[str]) -> None:
    """Write users' names under the whole numbers from 0, tilted where they would overlap."""
    labels = [label(name, 16) for name in names]
    crowded = len(labels) * max(map(len, labels)) > _UPRIGHT_CHARACTERS
    tilt: dict[str, Any] = {"rotation": 35, "ha": "right"} if crowded else {}
    axes.set_xticks(range(len(labels)), labels, **tilt)


def sentences(*optional: tuple[bool, str] | str) -> str:
    """Return a caption of the plain sentences, and of those whose condition holds."""
    pairs = ((True, each) if isinstance(each, str) else each for each in optional)
    return " ".join(text for wanted, text in pairs if wanted)


def figure(panels: Sequence[Panel], title: str = "") -> Figure:
    """Return the panels in a grid, under the title."""
    rows = math.ceil(len(panels) / _MOST_COLUMNS)
    columns = math.ceil(len(panels) / rows)
    width, height = _PANEL_INCHES
    with _styled():
        picture = NotebookFigure(
            (width * columns, height * rows + (_TITLE_INCHES if title else 0.0)), layout="constrained"
        )
        for at, panel in enumerate(panels, 1):
            axes = picture.add_subplot(rows, columns, at)
            axes.set_title(label(panel.title, 48))
            panel.draw(axes)
        if title:
            picture.suptitle(label(title, 45 * columns), fontsize=12)
        _find_fonts(picture)
    return picture


def svg(panel: Panel, dpi: int) -> str:
    """Return one panel as SVG. `dpi` is that of the clouds of dots; all else stays sharp."""
    file = io.StringIO()
    with _styled(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font|Matplotlib currently does not support")
        picture = Figure(_PANEL_INCHES, layout="constrained")
        panel.draw(picture.add_subplot())
        blank = dict.fromkeys(("Creator", "Date", "Format", "Type"))
        picture.savefig(file, format="svg", dpi=dpi, metadata=blank)
    text = file.getvalue()
    return text[text.index("<svg") :]


def _find_fonts(picture: Figure) -> None:
    """Give fallback fonts only to text that needs them, as matplotlib complains of weights that they lack."""
    installed = set(fontManager.get_font_names())
    families = ["sans-serif", *(name for name in _FALLBACK_FONTS if name in installed)]
    for text in picture.findobj(Text):
        if any(unicodedata.east_asian_width(character) in "WFH" for character in text.get_text()):
            text.set_fontfamily(families)


@contextmanager
def _styled() -> Iterator[None]:
    with _settings, matplotlib.style.context(["default", _STYLE]):
        yield
