"""What every picture shares. Columns differ in marker and line as well as in colour."""

import io
import re
import warnings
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
from calibration.report.headline import percent

# From the palette of Okabe and Ito, which readers with any colour vision can tell apart.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#000000", "#e69f00")
GUIDE: dict[str, Any] = {"color": "#777777", "linewidth": 1, "linestyle": ":"}
_MARKERS = ("o", "s", "^", "D", "v")
_LINES = ("-", "--", "-.", ":")
_MOST_TICKS = 9


def series(place: int, count: int) -> dict[str, Any]:
    """The last column, which is the calibrated one, gets the first style."""
    n = count - 1 - place
    return {"color": COLOURS[n % 6], "linestyle": _LINES[n % 4], "marker": _MARKERS[n % 5]}


def plain(text: str, width: int = 40) -> str:
    """Users' text, which matplotlib must not read as mathematics, or hide for its underscore."""
    short = text if len(text) <= width else text[: width - 1] + "…"
    return " " * short.startswith("_") + short.replace("$", r"\$")


def in_percent(
    axes: Axes, which: str, span: tuple[float, float], *, in_logits: bool = False
) -> None:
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
    """The finest round values that leave room for their labels."""
    for digits in ((1, 2, 5), (1, 3), (1,)):
        low = np.outer(10.0 ** np.arange(-9, 0), digits).ravel()
        ticks = np.unique([*low, 0.5, *(1 - low[low > 9e-5])])
        ticks = ticks[(span[0] <= ticks) & (ticks <= span[1])]
        if np.ptp(logit(np.array(span))) > 6:  # where 30% would run into 50%
            ticks = ticks[(ticks == 0.5) | (np.abs(ticks - 0.5) > 0.35)]
        if len(ticks) <= _MOST_TICKS:
            break
    return ticks[:: -(-len(ticks) // _MOST_TICKS)] if len(ticks) > 1 else np.linspace(*span, 3)


def label_steps(axes: Axes, labels: list[str]) -> None:
    """Name the places 0, 1, 2... along the bottom, or as many as fit."""
    places = range(0, len(labels), -(-len(labels) // 16))
    texts = [plain(labels[place], 20) for place in places]
    slanted: dict[str, Any] = {"rotation": 35, "ha": "right", "rotation_mode": "anchor"}
    axes.set_xticks(places, texts, **(slanted if sum(map(len, texts)) > 70 else {}))
    axes.set_xlim(-0.5, len(labels) - 0.5)


def tidy(axes: Axes) -> None:
    axes.grid(color="#e6e6e6", linewidth=0.7)
    axes.set_axisbelow(True)
    axes.spines[["top", "right"]].set_visible(False)


class Picture(NamedTuple):
    """There is an `svg` where some text needs a browser's fonts. The `png` numbers that text."""

    png: bytes
    svg: bytes | None = None


def rendered(figure: Figure) -> Picture:
    known = get_font(findfont(FontProperties())).get_charmap()
    foreign = [
        text
        for text in figure.findobj(Text)
        if any(
            ord(c) not in known or bidirectional(c) in ("R", "AL")
            for c in text.get_text().replace("\n", "")
        )
    ]
    if not foreign:
        return Picture(_saved(figure, "png", Software=None))
    texts = [text.get_text() for text in foreign]
    for text in foreign:  # the font that lays it out has narrower signs
        text.set_text(
            text.get_text() + " " * sum(east_asian_width(c) == "W" for c in text.get_text())
        )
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
    figure.savefig(content := io.BytesIO(), format=kind, dpi=150, metadata=metadata)
    return content.getvalue()
