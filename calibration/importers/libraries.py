"""Know a model file by its content, and open it with its library."""

import os
import re
from codecs import BOM_UTF8
from typing import Any

from calibration import importers, limits, storage
from calibration.errors import InputError, first_line, option

_LIBRARIES = {
    "lightgbm": rb"tree\s",
    "catboost": rb'CBM1|\{.*"features_info"\s*:',
    "xgboost": rb'\{.*?("learner"\s*:|\x07learner)',
}
_SAVE = "Write the model with its library's save_model."
_LOAD = "leafcal runs no code from a file: load it in Python, and hand it to calibration.calibrate."
_OTHERS = {
    rb"LEAFCAL\n": ("a leafcal model", "Give it with {parent}."),
    rb"\x80[\x02-\x05]|ZF0x|\x78[\x01\x5e\x9c\xda]": ("a pickle or a joblib file", _LOAD),
    rb"PK\x03\x04|\x1f\x8b|BZh|\xfd7zXZ": ("an archive or a compressed file", "Unpack it."),
    rb'\{.*"tree_info"\s*:\s*\[\s*\{': ("LightGBM's dump_model, which it cannot read back", _SAVE),
    rb'booster\[0\]|\[\s*"?\{\s*\\?"nodeid': ("XGBoost's dump, which it cannot read back", _SAVE),
    rb"binf|.{136}.{0,40}(binary|multi|reg):": (
        "in XGBoost's old binary format",
        "Save it as JSON.",
    ),
    rb"<.{0,999}<?PMML": ("a PMML model", "Calibrate a column of its scores, with {column}."),
    rb"\x08[\x01-\x14]\x12": ("an ONNX model", "Calibrate a column of its scores, with {column}."),
    rb"\Z": ("empty", _SAVE),
}


def is_spark_model(location: str | os.PathLike[str]) -> bool:
    """Whether a location is for Spark ML to open: a folder, but not that of one text file."""
    return storage.is_folder(location) and not _only_part(location)


def _only_part(folder: str | os.PathLike[str]) -> str | None:
    """Give the file of a folder that Spark wrote as one part, as SynapseML saves LightGBM."""
    visible = [name for name in storage.names_in(folder) if not storage.is_hidden(name)]
    is_one_part = len(visible) == 1 and visible[0].startswith("part-")
    return storage.join(folder, visible[0]) if is_one_part else None


def load_booster(location: str | os.PathLike[str]) -> Any:
    if storage.is_folder(location):
        location = _only_part(location) or location
    data = storage.read(location, "forest file", limits.MODEL_BYTES).removeprefix(BOM_UTF8).lstrip()
    kind = next((name for name, start in _LIBRARIES.items() if re.match(start, data, re.S)), None)
    if kind is None:
        unknown = ("no model file of LightGBM, XGBoost or CatBoost", _SAVE)
        what, way_out = next(
            (_OTHERS[one] for one in _OTHERS if re.match(one, data, re.S)), unknown
        )
        way_out = way_out.format(parent=option("from"), column=option("score-column"))
        raise InputError(f"{location} is {what}.\n{way_out}")
    library = importers.library_named(kind)
    try:
        return library.load(data)
    except Exception as error:  # each library has its own error classes
        raise InputError(f"Cannot read {location} as a {kind} model: {first_line(error)}") from None
