"""Get the model, and leafcal's own code, to the executors."""

import atexit
import hashlib
import io
import logging
import marshal
import shutil
import sys
import tempfile
import zipfile
from collections.abc import Iterator, Sequence
from functools import cache, partial
from importlib.util import MAGIC_NUMBER
from pathlib import Path
from typing import Any, cast
from weakref import WeakSet

from pyspark.sql import SparkSession

import calibration
from calibration import extras
from calibration.errors import first_line
from calibration.parts import ModelParts
from calibration.scoring import ModelSet
from calibration.scoring.batches import BatchFunction, ShippedModel
from calibration.spark.compat import is_classic

_supplied: WeakSet[Any] = WeakSet()
_log = logging.getLogger("leafcal")


def ship_scoring(
    session: SparkSession, scoring: ModelSet, inputs: Sequence[str], accumulator: Any
) -> BatchFunction:
    return BatchFunction.of(scoring, inputs, partial(ship, session), accumulator)


def ship(session: SparkSession, model: ModelParts) -> ShippedModel:
    """Spark Connect has no broadcasts, so there the function itself carries the model."""
    ship_code(session)
    classic = is_classic(session)
    packed = session.sparkContext.broadcast(model.scorer) if classic else model.scorer
    return ShippedModel(model.model_id, packed)


def ship_code(session: SparkSession) -> None:
    classic = is_classic(session)
    if (owner := session.sparkContext if classic else session) not in _supplied:
        if classic:
            session.sparkContext.addPyFile(_code_file())
        else:
            _offer_code(session)
        _supplied.add(owner)


def _offer_code(session: SparkSession) -> None:
    """Some Connect servers take no files. They can still score if leafcal is installed on them."""
    try:
        session.addArtifacts(_code_file(), pyfile=True)
    except Exception as error:  # the class depends on the client's version and on the server
        _log.warning(
            "The server did not take leafcal's code, so it needs leafcal %s installed: %s",
            calibration.__version__,
            first_line(error),
        )


@cache
def _code_file() -> str:
    """This package as a zip, named by its content so that two versions never collide."""
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, data in [*extras.own_files(), *_compiled_modules()]:
            archive.writestr(zipfile.ZipInfo(name), data)
    folder = tempfile.mkdtemp(prefix="leafcal-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    path = Path(folder, f"leafcal-{hashlib.sha256(content.getvalue()).hexdigest()[:12]}.zip")
    path.write_bytes(content.getvalue())
    return str(path)


def _compiled_modules() -> Iterator[tuple[str, bytes]]:
    """Of those in use here. Python keeps no bytecode for a zip, so each worker would make its own.

    A worker with another version of Python passes over these, and takes the source.
    """
    header = MAGIC_NUMBER + (1).to_bytes(4, "little") + bytes(8)  # not to be checked: see PEP 552
    for name, module in list(sys.modules.items()):
        if name.partition(".")[0] == "calibration":
            path = name.replace(".", "/") + ("/__init__" if hasattr(module, "__path__") else "")
            code = cast(Any, module.__loader__).get_code(name)
            yield f"{path}.pyc", header + marshal.dumps(code)
