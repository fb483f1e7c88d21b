"""Pages and CSV files in which users' text stays text."""

import re
from base64 import b64encode
from importlib import resources
from typing import Any

import pandas as pd
from jinja2 import Environment, FunctionLoader, StrictUndefined
from markupsafe import Markup

from calibration.display import figure
from calibration.report.charts.style import Picture
from calibration.report.headline import percent
from calibration.spelling import NUMBER


def html(template: str, **values: Any) -> bytes:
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
    }
    return environment.get_template(template).render(values).encode()


def image(picture: Picture) -> str:
    kind = "svg+xml" if picture.svg else "png"
    return f"data:image/{kind};base64,{b64encode(picture.svg or picture.png).decode()}"


def _breakable(text: object) -> Markup:
    """A word that no column could hold may wrap between its parts, or else anywhere.

    >>> str(_breakable("No: “retention_challenger_probability” and a_b"))
    'No: “retention_<wbr>challenger_<wbr>probability” and a_b'
    """
    parts = re.compile(r"[^_./,<>]{1,24}[_./,<>]*|[_./,<>]+").findall
    return Markup(" ").join(
        Markup("<wbr>").join(parts(word)) if len(word) > 24 else word
        for word in str(text).split(" ")
    )


def csv(table: pd.DataFrame) -> bytes:
    texts = {
        name: _as_spreadsheet_text(table[name]) for name in table.select_dtypes(exclude="number")
    }
    return table.assign(**texts).to_csv(index=False, lineterminator="\r\n").encode()


def _as_spreadsheet_text(values: pd.Series) -> pd.Series:
    """A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first."""
    text = values.astype("string")
    risky = text.str.match(r"[=+\-@\t\r]") & ~text.str.fullmatch(NUMBER)
    return text.mask(risky.fillna(False), "'" + text)
