"""`leafcal train` and `leafcal calibrate`."""

import logging
from dataclasses import replace

from calibration import storage
from calibration.cli.commands import common
from calibration.cli.settings import Settings, required
from calibration.display import Result
from calibration.errors import InputError
from calibration.model import Model, refuse_to_replace
from calibration.training import adopting
from calibration.values import names
from calibration.workflows.train import Learning

_log = logging.getLogger("leafcal")


def train(settings: Settings) -> Result:
    learning = _checked(settings, None)
    learning.check_forest(settings.forest.kind, settings.forest.params)
    source = common.read_input(settings, None, [settings.label, settings.weight], reads_all=True)
    needed = [name for name in source.frame.columns if not names.has(settings.drop, name)]
    warnings = common.check_columns(source, needed, settings)
    learning = replace(learning, labelling=common.labelling(settings, None), warnings=warnings)
    forest = settings.forest
    return _save(
        learning.train(source.frame, forest.kind, forest.params, settings.category), settings
    )


def calibrate(settings: Settings) -> Result:
    if sum(map(bool, (settings.parent, settings.forest_file, settings.score_column))) != 1:
        raise InputError("Give exactly one of --from, --forest-file and --score-column.")
    parent = common.load(settings.parent, settings) if settings.parent else None
    learning = _checked(settings, parent)
    file = settings.forest_file and common.reach(settings.forest_file, settings)
    adoption = adopting.of(parent or file, settings.score_column)
    named = [learning.labelling.label_name(parent), settings.weight, settings.score_column]
    source = common.read_input(settings, parent, named, reads_all=bool(file))
    needed = [*named, *settings.id, *adoption.known_columns]
    warnings = common.check_columns(source, needed, settings)
    learning = replace(learning, labelling=common.labelling(settings, parent), warnings=warnings)
    return _save(learning.calibrate(source.frame, adoption), settings)


def _checked(settings: Settings, parent: Model | None) -> Learning:
    """Refuse what can be refused before any table is read."""
    path = common.reach(required(settings.model, "model"), settings)
    if storage.is_folder(path):
        raise InputError(f"{path} is a folder.\nGive --model the path of a file.")
    tables = filter(None, (settings.input.path, settings.label_input.path))
    if storage.local_path(path) in map(storage.local_path, tables):
        raise InputError(f"{path} is the input.\nGive --model another path.")
    if storage.exists(path) and not settings.overwrite:
        raise refuse_to_replace(path)
    return Learning(
        common.labelling(settings, parent, read_labels=False),
        settings.drop,
        settings.calibrator.kind,
        settings.calibrator.params,
        settings.sample.max_rows,
        settings.seed,
    )


def _save(model: Model, settings: Settings) -> Result:
    model.save(str(settings.model), overwrite=settings.overwrite)
    _log.info("Saved model %s to %s", model.model_id, settings.model)
    return Result(model.describe(), model._page())
