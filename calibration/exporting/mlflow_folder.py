"""An MLflow model: the leafcal file, and the code that opens it. No pickle."""

import errno
import json
import os
import tempfile
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

import mlflow
from mlflow import pyfunc
from mlflow.models import ModelSignature
from mlflow.types.schema import AnyType, ColSpec, Schema

from calibration import extras, storage
from calibration.errors import InputError, listed
from calibration.features.hashing import HASH_PACKAGE
from calibration.file_status import grant_access, read_access
from calibration.parts import ModelParts
from calibration.parts.spread import NumberSpread
from calibration.spark import clock
from calibration.storage.registry import MODEL_FILE, OPTIONS_FILE

_NEEDS = {"mlflow": mlflow.__version__} | {
    name: version(name) for name in ("numba", "numpy", "pandas", "pyarrow", "pydantic", "scipy")
}


class Export(NamedTuple):
    """What an MLflow folder is made of. `options` are those of `score`, and `types` its columns."""

    model: ModelParts
    options: dict[str, object]
    types: dict[str, str]


def write(location: storage.PathOrUri, export: Export, *, replace: bool) -> None:
    """Write the folder aside, and rename it into place. Only an earlier export is replaced."""
    if storage.is_remote(location):
        raise InputError(
            f"An MLflow folder is written on this machine, and {location} is not.\n"
            "Give a local path, and hand it to mlflow.log_artifacts or register_model."
        )
    target = Path(storage.local_path(location)).resolve()
    is_export = (target / MODEL_FILE).exists() and (target / "MLmodel").exists()
    if target.exists() and not is_export and (target.is_file() or any(target.iterdir())):
        raise InputError(f"{location} holds something else than an export.\nChoose another path.")
    _refuse_local_clock(export.model)
    with storage.blaming(location, "write"):
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".leafcal-", dir=target.parent) as scratch:
            new, old = Path(scratch, "new"), Path(scratch, "old")
            _fill(new, export)
            if replace and target.exists():
                grant_access(new, read_access(target))
                os.rename(target, old)
            try:
                os.rename(new, target)
            except OSError as error:
                if error.errno in (errno.ENOTEMPTY, errno.EEXIST):  # another export came first
                    raise storage.refuse_to_replace(location) from None
                raise
            finally:
                if old.exists() and not target.exists():
                    os.rename(old, target)


def _refuse_local_clock(model: ModelParts) -> None:
    """Refuse a model that reads a time of day, if the Spark session's time zone is not UTC.

    MLflow's `spark_udf` would hand it local times.
    """
    spreads, timed = model.record.baseline.spreads, []
    for feature in model.scorer.used:
        spread = spreads.get(feature.name)
        has_fractions = isinstance(spread, NumberSpread) and (spread.low % 1 or spread.high % 1)
        if feature.kind == "time" and has_fractions:
            timed.append(feature.name)
    zone = clock.zone_of_session() if timed else None
    if zone and not clock.is_utc(zone):
        raise InputError(
            f"In this session MLflow's spark_udf would hand over {listed(timed)} on the clock of "
            f"{zone}, and the model needs UTC.\n"
            f"Set {clock.ZONE_SETTING} to UTC, or run leafcal export, which needs no session."
        )


def _fill(folder: Path, export: Export) -> None:
    """Write the export into a new folder. Its parent is scratch space."""
    model, options, types = export
    # No index of packages is asked for leafcal: anyone could publish under that name.
    for name, code in extras.own_files():
        (folder.parent / name).parent.mkdir(parents=True, exist_ok=True)
        (folder.parent / name).write_bytes(code)
    # The model checks its own input. MLflow's check would refuse whole numbers for a double.
    signature = ModelSignature(
        Schema([ColSpec(AnyType(), feature.name) for feature in model.scorer.features]),
        Schema([ColSpec(kind, name) for name, kind in types.items()]),
    )
    needs = dict(_NEEDS)
    if any(feature.hashed for feature in model.scorer.features):
        needs[HASH_PACKAGE] = version(HASH_PACKAGE)
    pyfunc.save_model(
        folder,
        loader_module="calibration.mlflow_loader",
        code_paths=[str(folder.parent / "calibration")],
        signature=signature,
        pip_requirements=[f"{name}=={pinned}" for name, pinned in needs.items()],
        metadata={"leafcal_model_id": model.model_id},
    )
    (folder / MODEL_FILE).write_bytes(model.data)
    (folder / OPTIONS_FILE).write_text(json.dumps(options))
