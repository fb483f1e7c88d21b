"""What every picture shares. Columns differ in marker and line as well as in colour."""

import io
import re
import warnings
from math import ceil
from typing import Any, NamedTuple
from unicodedata import bidirectional, east_asian_width

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties, findfont, get_font
from matplotlib.text import Text
from matplotlib.ticker import FuncFormatter, NullLocator

from calibration.logits import logit
from calibration.report.charts.data import percent

Style = dict[str, Any]  # matplotlib's keywords for a line or a text
# From the palette of Okabe and Ito, which readers with any colour vision can tell apart.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#000000", "#e69f00")
GUIDE: Style = {"color": "#777777", "linewidth": 1, "linestyle": ":"}
_MARKERS = ("o", "s", "^", "D", "v")
_LINES = ("-", "--", "-.", ":")
_MOST_TICKS = 9


def series(index: int, count: int) -> Style:
    """Give the style of one of `count` columns. The last, which is calibrated, gets the first."""
    n = count - 1 - index
    return {"color": COLOURS[n % 6], "linestyle": _LINES[n % 4], "marker": _MARKERS[n % 5]}


def plain(text: str, width: int = 40) -> str:
    """Shorten users' text, and keep matplotlib from reading it as mathematics or hiding it."""
    if len(text) > width:
        text = text[: width - 1] + "…"
    if text.startswith("_"):  # which a legend would leave out
        text = " " + text
    return text.replace("$", r"\$")


def in_percent(
    axes: Axes, which: str, span: tuple[float, float], *, in_logits: bool = False
) -> None:
    """Set the span of the axes in `which`, such as "x" or "xy", and label them in percent."""
    for name in which:
        axis = getattr(axes, f"{name}axis")
        if in_logits:
            axes.set(**{f"{name}scale": "logit"})
            axis.set_ticks(_logit_ticks(span))
            axis.set_minor_locator(NullLocator())
        axis.set_major_formatter(FuncFormatter(lambda value, _: percent(value).replace(".0%", "%")))
        axes.set(**{f"{name}lim": span})
    tidy(axes)


def _logit_ticks(span: tuple[float, float]) -> np.ndarray:
    """Choose the finest round values that leave room for their labels."""
    for digits in ((1, 2, 5), (1, 3), (1,)):
        low = np.outer(10.0 ** np.arange(-9, 0), digits).ravel()
        ticks = np.unique([*low, 0.5, *(1 - low[low > 9e-5])])
        ticks = ticks[(span[0] <= ticks) & (ticks <= span[1])]
        if np.ptp(logit(np.array(span))) > 6:  # where 30% would run into 50%
            ticks = ticks[(ticks == 0.5) | (np.abs(ticks - 0.5) > 0.35)]
        if len(ticks) <= _MOST_TICKS:
            break
    if len(ticks) < 2:
        return np.linspace(*span, 3)
    return ticks[:: ceil(len(ticks) / _MOST_TICKS)]


def label_steps(axes: Axes, labels: list[str]) -> None:
    """Label the positions 0, 1, 2... along the bottom, or as many as fit."""
    positions = range(0, len(labels), ceil(len(labels) / 16))
    texts = [plain(labels[position], 20) for position in positions]
    slant: Style = {}
    if sum(map(len, texts)) > 70:
        slant = {"rotation": 35, "ha": "right", "rotation_mode": "anchor"}
    axes.set_xticks(positions, texts, **slant)
    axes.set_xlim(-0.5, len(labels) - 0.5)


def tidy(axes: Axes) -> None:
    """Draw a light grid behind the data, and open the frame at the top and right."""
    axes.grid(color="#e6e6e6", linewidth=0.7)
    axes.set_axisbelow(True)
    axes.spines[["top", "right"]].set_visible(False)


class Picture(NamedTuple):
    """A rendered figure.

    It has an `svg` only if some text needs a browser's fonts. The `png` then numbers that text.
    """

    png: bytes
    svg: bytes | None = None


def rendered(figure: Figure) -> Picture:
    """Render a figure, also as SVG if matplotlib's font cannot set all of its text."""
    glyphs = get_font(findfont(FontProperties())).get_charmap()

    def is_foreign(character: str) -> bool:
        is_right_to_left = bidirectional(character) in ("R", "AL")
        return character != "\n" and (is_right_to_left or ord(character) not in glyphs)

    foreign = [text for text in figure.findobj(Text) if any(map(is_foreign, text.get_text()))]
    if not foreign:
        return Picture(_saved(figure, "png", Software=None))
    texts = [text.get_text() for text in foreign]
    for text, name in zip(foreign, texts, strict=True):
        n_wide = sum(east_asian_width(character) == "W" for character in name)
        text.set_text(name + " " * n_wide)  # the font that lays it out has narrower signs
    with (
        warnings.catch_warnings(action="ignore"),
        rc_context({"svg.fonttype": "none", "svg.hashsalt": ""}),
    ):
        svg = _saved(figure, "svg", Date=None, Creator=None)
        names = list(dict.fromkeys(texts))
        for text, name in zip(foreign, texts, strict=True):
            text.set_text(re.sub(r"[^ -~]+( +[^ -~]+)*", f"[name {names.index(name) + 1}]", name))
        return Picture(_saved(figure, "png", Software=None), svg)


def _saved(figure: Figure, kind: str, **metadata: None) -> bytes:
    content = io.BytesIO()
    figure.savefig(content, format=kind, dpi=150, metadata=metadata)
    return content.getvalue()
