"""`export`: write a model for other systems, as an ONNX graph or an MLflow folder."""

import logging
from dataclasses import dataclass

from calibration import extras, storage
from calibration.display import Page, Result
from calibration.errors import InputError, option, shown, suggestion
from calibration.parts import ModelParts
from calibration.scoring import ALONE
from calibration.scoring.requested import ColumnOptions, ExportedColumnOptions, model_set
from calibration.settings.declaring import REQUIRED, Flag, declarations, declare, validated
from calibration.settings.types import PathText
from calibration.storage.models import load_model

_FORMATS = ("onnx", "mlflow")
_log = logging.getLogger("leafcal")


@dataclass(frozen=True)
class ExportOptions(ExportedColumnOptions):
    """The options of the command `export`, and of `Model.export`."""

    model: str = declare(
        REQUIRED, Flag("PATH", "A saved model: a path, a URI, or models:/NAME@ALIAS.")
    )
    format: str = declare(
        REQUIRED,
        Flag("onnx|mlflow", "Each needs the extra of its name. ONNX gives no reasons or grades."),
    )
    output: PathText = declare(REQUIRED, Flag("PATH", "The ONNX file, or the MLflow folder."))
    overwrite: bool = declare(False, Flag(None, "Replace an earlier export."))


def run(options: ExportOptions) -> Result:
    """Export a saved model."""
    output = options.output
    if f"{storage.as_uri(options.model)}/".startswith(f"{storage.as_uri(output)}/"):
        raise InputError(f"The output {output} would replace the model.\nChoose another path.")
    model = load_model(options.model)
    write(model, options)
    done = f"Exported model {model.model_id} to {output}"
    _log.info("%s", done)
    data = {"model_id": model.model_id, "format": _format(options), "output": output}
    return Result(data, Page(done, []))


def write(model: ModelParts, options: ExportOptions) -> None:
    """Write an open model to `options.output`, whole or not at all."""
    format, path = _format(options), options.output
    model = model.for_class(options.positive)
    added = _options_for_added_columns(options)
    if added and format == "onnx":
        raise InputError(
            f"An ONNX graph cannot give {option(next(iter(added)))}.\n"
            "Leave it out, or export for MLflow."
        )
    types = model_set({ALONE: model}, validated(ColumnOptions, added)).computed
    extras.require(format, extra=format)
    if not options.overwrite and storage.exists(path):
        raise storage.refuse_to_replace(path)

    if format == "onnx":
        from calibration.exporting import onnx_file

        storage.write(path, onnx_file.checked(model), replace=options.overwrite)
        return

    from calibration.exporting import mlflow_folder

    if "grades" in added:
        grades = model.grades(options.grades)
        added["grades"] = dict(zip(grades.names, grades.uppers, strict=True))
    if model.positive is not None:
        added["positive"] = model.record.positive
    export = mlflow_folder.Export(model, added, types)
    mlflow_folder.write(path, export, replace=options.overwrite)


def _format(options: ExportOptions) -> str:
    format = str(options.format).strip().lower()
    if format not in _FORMATS:
        raise InputError(f"Unknown format {shown(format)}.\n{suggestion(format, _FORMATS)}")
    return format


def _options_for_added_columns(options: ExportOptions) -> dict[str, object]:
    """Give the options that ask for grades or reasons, by their keywords."""
    return {
        declaration.name: getattr(options, declaration.name)
        for declaration in declarations(ExportedColumnOptions)
        if declaration.name != "positive"
        and getattr(options, declaration.name) != declaration.default
    }
