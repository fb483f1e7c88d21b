"""Write pages and CSV files in which users' text stays text."""

import re
from base64 import b64encode
from importlib import resources

import pandas as pd
from jinja2 import Environment, FunctionLoader, StrictUndefined
from markupsafe import Markup

from calibration.display import figure
from calibration.report.charts.data import percent
from calibration.report.charts.style import Picture
from calibration.spelling import NUMBER

_DATE = re.compile(r"\b[0-9]{4}(-[QW]?[0-9]+)+\b")


def html(template: str, **values: object) -> bytes:
    """Fill in one of the templates, with every value escaped."""
    folder = resources.files("calibration.report").joinpath("templates")  # perhaps in a zip
    loader = FunctionLoader(lambda name: folder.joinpath(name).read_text("utf-8"))
    environment = Environment(
        loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    environment.filters |= {
        "figure": figure,
        "percent": percent,
        "count": "{:,}".format,
        "image": image,
        "name": _breakable,
        "whole_dates": _whole_dates,
    }
    return environment.get_template(template).render(values).encode()


def image(picture: Picture) -> str:
    """Give a picture as a data URI, for a page to hold."""
    if picture.svg:
        return f"data:image/svg+xml;base64,{b64encode(picture.svg).decode()}"
    return f"data:image/png;base64,{b64encode(picture.png).decode()}"


def _breakable(text: object) -> Markup:
    """Let each word that is too long for a table's column wrap, between its parts if it has any.

    >>> str(_breakable("No: “retention_challenger_probability” and a_b"))
    'No: “retention_<wbr>challenger_<wbr>probability” and a_b'
    """
    words = str(text).split(" ")
    for index, word in enumerate(words):
        if len(word) > 24:
            parts = re.findall(r"[^_./,<>]{1,24}[_./,<>]*|[_./,<>]+", word)
            words[index] = Markup("<wbr>").join(parts)
    return Markup(" ").join(words)


def _whole_dates(text: Markup) -> Markup:
    """Keep a line from breaking at a hyphen inside a date, or a period such as 2024-Q1.

    >>> str(_whole_dates(_breakable("<b> in 2024-Q1")))
    '&lt;b&gt; in <span class="whole">2024-Q1</span>'
    """
    return Markup(_DATE.sub(r'<span class="whole">\g<0></span>', str(text)))


def csv(table: pd.DataFrame) -> bytes:
    """Write a table as CSV that is safe to open in a spreadsheet."""
    texts = {
        name: _as_spreadsheet_text(table[name]) for name in table.select_dtypes(exclude="number")
    }
    return table.assign(**texts).to_csv(index=False, lineterminator="\r\n").encode()


def _as_spreadsheet_text(values: pd.Series) -> pd.Series:
    """Put an apostrophe before each text that a spreadsheet would run as a formula."""
    text = values.astype("string")
    risky = text.str.match(r"[=+\-@\t\r]") & ~text.str.fullmatch(NUMBER)
    return text.mask(risky.fillna(False), "'" + text)
