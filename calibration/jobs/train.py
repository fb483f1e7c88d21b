"""`train` and `calibrate` as whole jobs: read, fit, and save. `train` may hold rows out."""

import logging
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from calibration import names, storage
from calibration.cli.gathering import required
from calibration.display import Page, Result
from calibration.engines import frame_of
from calibration.engines.split import split
from calibration.engines.split_on_spark import shared_ids, split_where
from calibration.errors import InputError, counted
from calibration.importers.files import is_spark_model
from calibration.jobs import evaluate, fitting
from calibration.jobs.evaluating.evaluation import Evaluation
from calibration.jobs.labelling import Tables, at_base_rate
from calibration.jobs.reading import Job
from calibration.outcome import Outcome
from calibration.parts import ModelParts
from calibration.parts.description import describe, model_page
from calibration.report import check_report_folder, files_in
from calibration.scoring import ALONE
from calibration.settings.grades import word_for
from calibration.storage.models import load_model, save_model
from calibration.training.given import checked_params

_STAND_IN = "__leafcal_half"
_MOST_PRINTED = 50  # categories of one feature
_log = logging.getLogger("leafcal")


def train(job: Job) -> Result:
    settings, path = job.settings, _model_path(job)
    outcome, dropped = job.outcome([]), settings.fitting.drop
    fitting.check(outcome, settings.fitting, settings.forest)
    holdout = _Holdout(job) if settings.holdout.is_asked_for else None
    texts = [*outcome.ids, *outcome.row_keys, *dropped, *settings.forest.category]
    source = job.read_input([], texts, outcome.columns, reads_all=True)
    needed = [name for name in source.frame.columns if not names.has(dropped, name)]
    tables = job.tables(source, outcome, needed)
    report = files_in(settings.report) if holdout and settings.report else []
    storage.refuse_overlap([path, *report], tables.places)
    storage.refuse_overlap(report, [path])
    outcome = tables.resolve(outcome)
    training = holdout.part(tables, outcome) if holdout else tables
    model = fitting.train(training, outcome, settings.fitting, settings.forest, job.checks)
    if holdout:
        return holdout.finish(model, partial(_save, job, model))
    _save(job, model)
    return _described(model)


def calibrate(job: Job) -> Result:
    settings = job.settings
    sources = (settings.parent, settings.forest_file, settings.score_column, settings.score_columns)
    if sum(map(bool, sources)) != 1:
        raise InputError(
            "Give exactly one of --from, --forest-file, --score-column and --score-columns."
        )
    path = _model_path(job)
    checked_params(settings.fitting.calibrator, settings.fitting.calibrator_params)
    parent = settings.parent and load_model(job.reach(settings.parent))
    file = job.reach(settings.forest_file)
    if file and is_spark_model(file):
        _ = job.spark  # which reads a Spark ML pipeline
    adoption = fitting.adoption_of(
        parent or file, settings.score_columns or settings.score_column, settings.features
    )
    outcome = job.outcome(filter(None, [adoption.parent]))
    fitting.adopted_outcome(outcome, settings.fitting, adoption)
    features = adoption.parent.scorer.features if adoption.parent else ()
    texts = [*outcome.ids, *outcome.row_keys, *settings.fitting.drop, *settings.forest.category]
    known, segments = adoption.known_columns, [settings.correct_by] if settings.correct_by else []
    texts += adoption.known_texts
    texts += [name for name in segments if not names.has(known, name)]
    source = job.read_input(features, texts, [*outcome.columns, *known], reads_all=bool(file))
    if adoption.parent:
        used = [feature.name for feature in adoption.parent.scorer.used]
        job.checks.enforce(source.lacking_features(used))
    tables = job.tables(source, outcome, [*known, *segments])
    storage.refuse_overlap([path], [*tables.places, *filter(None, [file])])
    model = fitting.calibrate(
        tables,
        tables.resolve(outcome),
        settings.fitting,
        adoption,
        job.checks,
        settings.correct_by,
        settings.keep_ranking,
    )
    _save(job, model)
    return _described(model)


def _model_path(job: Job) -> str:
    path = job.reach(required(job.settings.model, "model"))
    if storage.is_folder(path):
        raise InputError(f"{path} is a folder.\nGive --model the path of a file.")
    if storage.exists(path) and not job.settings.overwrite:
        raise storage.refuse_to_replace(path)
    return path


def _save(job: Job, model: ModelParts) -> None:
    save_model(model, str(job.settings.model), overwrite=job.settings.overwrite)
    _, calibrator, _ = model.scorer.own_stages
    saved = "Saved model %s, whose calibrator is %s, to %s"
    _log.info(saved, model.model_id, calibrator.kind, job.settings.model)


def _described(model: ModelParts) -> Result:
    """Give what a fit prints. That goes into logs, so a long list of values is only counted."""
    described = describe(model)
    for feature in described["features"]:
        if feature["n_categories"] > _MOST_PRINTED:
            feature["categories"] = None
    return Result(described, model_page(model))


class _Holdout:
    """Call `part` before training, and `finish` after. Making one checks the settings."""

    _outcome: Outcome
    _held: Tables
    _figures: dict[str, Any]

    def __init__(self, job: Job) -> None:
        settings = job.settings
        self._settings, self._checks = settings, job.checks
        self._flag = "--holdout" if settings.holdout.where is None else "--holdout-where"
        if settings.holdout.share is None:
            required(settings.holdout.where, "holdout-where")
        elif settings.holdout.where is not None:
            raise InputError("Give --holdout or --holdout-where, not both.")
        # In a shared file, `gate` and `probability` are another command's.
        self._options = replace(settings.reporting, gate=(), probability=())
        if settings.report:
            check_report_folder(job.reach(settings.report))
            if word_for(self._options.grades) == "model":  # in a shared file: none are saved yet
                self._options = replace(self._options, grades=None)
        else:
            self._options = replace(self._options, by=(), over=None)

    def part(self, tables: Tables, outcome: Outcome) -> Tables:
        """Give the training rows, once it is known that the others can be reported on."""
        self._outcome = outcome
        share, where = self._settings.holdout.share, self._settings.holdout.where
        units = outcome.units
        if share is None:
            training, held = split_where(tables.rows.table, str(where))
        else:
            options = self._settings.fitting
            label = self._outcome.label if tables.labels is None else None
            training, held = split(
                tables.rows,
                share,
                units,
                label,
                options.seed,
                weight=self._outcome.weight,
                ignored=options.drop,
            )
        for side, what in ((held, "holds out no rows"), (training, "leaves no rows to train on")):
            if side.isEmpty():
                raise InputError(f"{self._flag} {what}.\nCheck it, and the input.")
        self._held = replace(tables, rows=frame_of(held))
        rows = self._rehearse()
        shared = (shared_ids(training, held, units) if where else 0) if units else None
        self._figures = {"share": share, "where": where, "rows": rows, "shared_ids": shared}
        _log.info("Holding out %s", counted(rows))
        if shared:
            warning = (
                f"The holdout shares {counted(shared, 'id')} with the training rows. That suits a "
                "test on a later period, but it does not show how the model does on new customers."
            )
            _log.warning("%s", warning)
            self._held = replace(self._held, warnings=[*tables.warnings, warning])
        return replace(tables, rows=frame_of(training))

    def _rehearse(self) -> int:
        """Count the rows by evaluating a constant, which meets each fault that a report would."""
        rows = frame_of(self._held.rows.table.selectExpr("*", f"0.5D AS {_STAND_IN}"))
        outcome, is_several = replace(self._outcome, ids=(), keys=()), self._outcome.has_several
        if is_several and outcome.positive is None:
            outcome = replace(outcome, positive=outcome.classes[0])
        options = replace(self._options, probability=(_STAND_IN,), grades=None, search=False)
        evaluation = Evaluation.of(outcome, {}, options, self._checks)
        metrics = evaluation.run(replace(self._held, rows=rows)).metrics
        if (rate := metrics["columns"][_STAND_IN]["base_rate"]) in (0, 1) and not is_several:
            raise InputError(
                "The holdout has one class only: "
                f"its {counted(metrics['rows'])} are all {'positive' if rate else 'negative'}.\n"
                f"Hold out more rows, or others, with {self._flag}."
            )
        return metrics["rows"]

    def finish(self, model: ModelParts, save: Callable[[], None]) -> Result:
        """The model is saved only when its report is made, and lies ready beside its folder."""
        trained = _described(model)
        data = trained.data | {"holdout": self._figures}
        parts = [*trained.page.parts, f"Held out: {counted(self._figures['rows'])}."]
        if folder := self._settings.report:
            models = {ALONE: model}
            held, outcome = replace(self._held, holdout=self._figures), self._outcome
            if base_rate := models[ALONE].record.base_rate:
                held, outcome = at_base_rate(held, outcome, base_rate)
            report = Evaluation.of(outcome, models, self._options, self._checks).run(held)
            reported = evaluate.saved(report, folder, self._held.warnings, first=save)
            data["report"] = reported.data
            parts += reported.page.parts
        else:
            save()
        return Result(data, Page(trained.page.title, parts))
