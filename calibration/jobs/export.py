"""`export`: a model for other systems."""

from typing import Any

from calibration import extras, storage
from calibration.errors import InputError, option, shown, suggestion
from calibration.parts import ModelParts
from calibration.scoring import ALONE, ModelSet
from calibration.settings.declaring import validated
from calibration.settings.groups import ColumnOptions

_FORMATS = ("onnx", "mlflow")


def run(
    model: ModelParts,
    path: storage.PathOrUri,
    format: str,
    overwrite: bool,
    **columns: Any,
) -> None:
    """`columns` are `score`'s options for grades and reasons."""
    if format not in _FORMATS:
        raise InputError(f"Unknown format {shown(format)}.\n{suggestion(str(format), _FORMATS)}")
    options = validated(ColumnOptions, **columns)
    asked = {
        name: value
        for name, value in vars(options).items()
        if value != getattr(ColumnOptions(), name)
    }
    if asked and format == "onnx":
        raise InputError(
            f"An ONNX graph cannot give {option(next(iter(asked)).replace('_', '-'))}.\n"
            "Leave it out, or export for MLflow."
        )
    types = ModelSet.of({ALONE: model}, options).computed
    extras.require(format, extra=format)
    if not overwrite and storage.exists(path):
        raise storage.refuse_to_replace(path)
    if format == "onnx":
        from calibration.exporting import onnx_file

        storage.write(path, onnx_file.checked(model), replace=overwrite)
        return
    from calibration.exporting import mlflow_folder

    if "grades" in asked:
        grades = model.grades(options.grades)
        asked["grades"] = dict(zip(grades.names, grades.uppers, strict=True))
    if model.positive is not None:
        asked["positive"] = model.record.positive
    mlflow_folder.write(
        path, mlflow_folder.Export(model, model.data, asked, types), replace=overwrite
    )
