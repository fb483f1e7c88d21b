"""`leafcal train` and `leafcal calibrate`."""

import logging
from functools import partial

from calibration import names, storage
from calibration.cli.commands import common
from calibration.cli.commands.holdout import Holdout
from calibration.display import Result
from calibration.errors import InputError
from calibration.model import Model, parts_of
from calibration.model.description import model_page
from calibration.settings.commands import Settings
from calibration.settings.gathering import required
from calibration.tables.location import ExpectedColumns
from calibration.workflows import adoptions
from calibration.workflows import train as workflow

_log = logging.getLogger("leafcal")


def train(settings: Settings) -> Result:
    _check_model_path(settings)
    labels, dropped = common.label_columns(settings, []), settings.fitting.drop
    workflow.check(settings.fitting, settings.forest)
    holdout = Holdout(settings, labels) if settings.holdout.is_asked_for else None
    texts = [*labels.ids, *labels.row_keys, *dropped, *settings.forest.category]
    source = common.read_input(
        settings, ExpectedColumns.of([], texts, labels.wanted, reads_all=True)
    )
    needed = [name for name in source.frame.columns if not names.has(dropped, name)]
    tables = common.tables(source, labels, needed, settings)
    report = common.report_files(settings.report) if holdout and settings.report else []
    common.refuse_overlap([str(settings.model), *report], tables.places)
    common.refuse_overlap(report, [storage.as_uri(str(settings.model))])
    training = holdout.part(tables) if holdout else tables
    model = workflow.train(training, labels, settings.fitting, settings.forest)
    save = partial(_save, model, settings)
    return holdout.finish(model, save) if holdout else save()


def calibrate(settings: Settings) -> Result:
    if sum(map(bool, (settings.parent, settings.forest_file, settings.score_column))) != 1:
        raise InputError("Give exactly one of --from, --forest-file and --score-column.")
    _check_model_path(settings)
    workflow.check(settings.fitting)
    parent = common.load(settings.parent, settings) if settings.parent else None
    file = settings.forest_file and common.reach(settings.forest_file, settings)
    if file and storage.is_folder(file):
        common.spark(settings)  # which reads a Spark ML pipeline
    adoption = adoptions.adoption_of(parent or file, settings.score_column, settings.features)
    labels = common.label_columns(settings, filter(None, [adoption.parent]))

    features = adoption.parent.scorer.features if adoption.parent else ()
    texts = [*labels.ids, *labels.row_keys, *settings.fitting.drop, *settings.forest.category]
    segments = [settings.correct_by] if settings.correct_by else []
    texts += [name for name in segments if not names.has(adoption.known_columns, name)]
    expected = ExpectedColumns.of(
        features, texts, [*labels.wanted, *adoption.known_columns], reads_all=bool(file)
    )
    source = common.read_input(settings, expected)
    tables = common.tables(source, labels, [*adoption.known_columns, *segments], settings)
    common.refuse_overlap(
        [str(settings.model)], [*tables.places, *map(storage.as_uri, filter(None, [file]))]
    )
    return _save(
        workflow.calibrate(tables, labels, settings.fitting, adoption, settings.correct_by),
        settings,
    )


def _check_model_path(settings: Settings) -> None:
    path = common.reach(required(settings.model, "model"), settings)
    if storage.is_folder(path):
        raise InputError(f"{path} is a folder.\nGive --model the path of a file.")
    if storage.exists(path) and not settings.overwrite:
        raise storage.refuse_to_replace(path)


def _save(model: Model, settings: Settings) -> Result:
    model.save(str(settings.model), overwrite=settings.overwrite)
    _log.info("Saved model %s to %s", model.model_id, settings.model)
    return Result(model.describe(), model_page(parts_of(model)))
