"""Results as a few lines and tables, for a terminal or a notebook."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from html import escape
from textwrap import TextWrapper

import numpy as np
import pandas as pd


@dataclass(frozen=True)
class Page:
    """A title over paragraphs and tables."""

    title: str
    parts: Sequence[str | pd.DataFrame]

    def text(self) -> str:
        """Render the page for a terminal."""
        parts = [
            _wrapped(part) if isinstance(part, str) else part.to_string() for part in self.parts
        ]
        return "\n\n".join([self.title, *parts])

    def html(self) -> str:
        """Render the page for a notebook."""
        parts = [
            f"<p>{escape(part)}</p>".replace("\n", "<br>")
            if isinstance(part, str)
            else part.to_html(border=0)
            for part in self.parts
        ]
        # These classes keep a notebook from reading users' dollar signs as mathematics.
        head = f'<div class="tex2jax_ignore mathjax_ignore"><h4>{escape(self.title)}</h4>'
        return f"{head}{''.join(parts)}</div>"


def _wrapped(text: str) -> str:
    """Wrap each line at 100 characters, and never inside a word or a path."""
    wrapper = TextWrapper(
        100, subsequent_indent="  ", break_long_words=False, break_on_hyphens=False
    )
    return "\n".join(map(wrapper.fill, text.splitlines()))


@dataclass(frozen=True)
class Result:
    """What a command prints: `page` on a terminal, and `data` as JSON otherwise."""

    data: Mapping[str, object]
    page: Page
    failed_gates: Sequence[str] = ()  # a line for each


def figure(value: float | None) -> str:
    """Write a metric as people read it.

    >>> [figure(value) for value in (0.123456, 0.0000188, 1e-40, 1234.5, None)]
    ['0.1235', '0.0000188', '<0.000001', '1,234.5', 'undefined']
    """
    if value is None or value != value:
        return "undefined"
    if abs(value) >= 100:
        return f"{value:,.1f}"
    if 0 < abs(value) < 1e-6:
        return "<0.000001" if value > 0 else ">-0.000001"
    if 0 < abs(value) < 0.001:
        return np.format_float_positional(value, 3, fractional=False, trim="-")
    return f"{value:.4f}"


def figures(columns: Mapping[str, Mapping[str, float | None]]) -> pd.DataFrame:
    """Lay out a table with the metrics down the side, and the columns along the top."""
    return pd.DataFrame(
        {
            name: {key: figure(value) for key, value in metrics.items()}
            for name, metrics in columns.items()
        }
    )


def exclusions(excluded: Mapping[str, int]) -> str:
    """Say how many rows were left out, for each reason."""
    reasons = ", ".join(f"{count:,} {reason}" for reason, count in excluded.items())
    return f"Left out: {reasons or 'none'}."
