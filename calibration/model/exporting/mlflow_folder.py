"""An MLflow model: the leafcal file, and the code that opens it. No pickle."""

import logging
import os
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path

import mlflow
import yaml
from mlflow import pyfunc
from mlflow.models import Model, ModelSignature
from mlflow.types import ColSpec, Schema

from calibration import extras, storage
from calibration.errors import InputError, first_line, listed
from calibration.model.parts import ModelParts
from calibration.storage.registry import MODEL_FILE

_TYPES = {"number": "double", "category": "string", "time": "datetime"}
_NEEDS = {"mlflow": mlflow.__version__} | {
    name: version(name) for name in ("numba", "numpy", "pandas", "pyarrow", "pydantic", "scipy")
}
_log = logging.getLogger("leafcal")


def write(location: storage.PathOrUri, model: ModelParts, data: bytes) -> None:
    if storage.is_remote(location):
        raise InputError(
            f"An MLflow folder is written on this machine, and {location} is not.\n"
            "Give a local path, and hand it to mlflow.log_artifacts or register_model."
        )
    target = Path(storage.local_path(location)).resolve()
    is_export = (target / MODEL_FILE).exists() and (target / "MLmodel").exists()
    if target.exists() and not is_export and (target.is_file() or any(target.iterdir())):
        raise InputError(f"{location} holds something else than an export.\nChoose another path.")
    if times := [one.name for one in model.scorer.used if one.kind == "time"]:
        _log.warning(
            "MLflow's spark_udf hands over %s on the session's clock, which leafcal reads as UTC. "
            "Set spark.sql.session.timeZone to UTC there, or use calibration.score.",
            listed(times),
        )
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".leafcal-", dir=target.parent) as scratch:
            new, old = Path(scratch, "new"), Path(scratch, "old")
            _fill(new, model, data)
            if target.exists():
                os.rename(target, old)
            try:
                os.rename(new, target)
            finally:
                if old.exists() and not target.exists():
                    os.rename(old, target)
    except OSError as error:
        raise InputError(f"Cannot write {location}: {first_line(error)}") from error


def _fill(folder: Path, model: ModelParts, data: bytes) -> None:
    folder.mkdir()
    (folder / MODEL_FILE).write_bytes(data)
    python = ".".join(map(str, sys.version_info[:3]))
    # No index of packages is asked for leafcal: anyone could publish under that name.
    for name, code in extras.own_files():
        (folder / "code" / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / "code" / name).write_bytes(code)
    needs = [f"{name}=={pinned}" for name, pinned in _NEEDS.items()]
    (folder / "requirements.txt").write_text("".join(f"{line}\n" for line in needs))
    environments = {
        "python_env.yaml": {
            "python": python,
            "build_dependencies": ["pip"],
            "dependencies": ["-r requirements.txt"],
        },
        "conda.yaml": {
            "name": "leafcal",
            "channels": ["conda-forge"],
            "dependencies": [f"python={python}", "pip", {"pip": needs}],
        },
    }
    for name, content in environments.items():
        (folder / name).write_text(yaml.safe_dump(content))
    described = Model(signature=_signature(model), metadata={"leafcal_model_id": model.model_id})
    pyfunc.add_to_model(
        described,
        loader_module="calibration.mlflow_loader",
        data=MODEL_FILE,
        code="code",
        conda_env="conda.yaml",
        python_env="python_env.yaml",
    )
    described.save(str(folder / "MLmodel"))


def _signature(model: ModelParts) -> ModelSignature:
    signature = ModelSignature(
        Schema([ColSpec(_TYPES[feature.kind], feature.name) for feature in model.scorer.features]),
        Schema([ColSpec("double", name) for name in ("score", "probability")]),
    )
    # This tells MLflow that the model checks its own input. MLflow's check would refuse a column
    # of integers for a double, and a name in another letter case.
    signature._is_signature_from_type_hint = True
    return signature
