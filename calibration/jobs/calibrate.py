"""`calibrate`: keep a forest or a column of scores, and fit a new calibrator for it."""

import logging
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from calibration import names, storage
from calibration.checks import Checks
from calibration.display import Result
from calibration.engines import plain_errors
from calibration.errors import InputError, option, shown
from calibration.jobs.labelling import Tables
from calibration.outcome import Outcome
from calibration.parts import ModelParts
from calibration.settings.declaring import Flag, declare
from calibration.settings.groups import FittingOptions, LabelOptions
from calibration.settings.job_options import LabelledReadingOptions, SavingOptions
from calibration.settings.types import Name, Names, PathText
from calibration.storage.models import load_model

if TYPE_CHECKING:
    from calibration.jobs.session import JobSession
    from calibration.training.adopting import Adoption

_log = logging.getLogger("leafcal")


@dataclass(frozen=True)
class CalibrateOptions(FittingOptions, LabelOptions, SavingOptions, LabelledReadingOptions):
    """The options of the command `calibrate`, and of the function."""

    parent: str | None = declare(
        None,
        Flag("MODEL", "Keep the forest of this leafcal model. With a time, refresh it."),
        key="from",
        dated=True,
    )
    forest_file: PathText | None = declare(
        None,
        Flag(
            "FILE", "Keep this LightGBM, XGBoost or CatBoost file, or this saved Spark ML pipeline."
        ),
        dated=True,
    )
    score_column: Name | None = declare(
        None, Flag("COL", "Calibrate another system's scores, held in this column.")
    )
    score_columns: dict[Name, Name] = declare(
        {},
        Flag("CLASS=COL", "Calibrate other systems' scores, one for each class."),
        advice="Give each class its column, as in {'A': 'score_a', 'B': 'score_b'}",
    )
    features: Names = declare(
        (), Flag("A,B,C", "The columns, in order, of a forest that has no names.")
    )
    keep_ranking: bool = declare(
        False, Flag(None, "Choose only among calibrators that keep the rows' order.")
    )
    correct_by: str | None = declare(
        None,
        Flag("COL", "Also shift the probability for each value of this column, if that helps."),
        advice="Name one column. To correct by several, join them into one",
    )
    category: Names = declare(())  # `train`'s, which says in a shared file that a column is text


def on_frames(
    table: object, label_input: object, forest: object, options: CalibrateOptions
) -> ModelParts:
    """Calibrate on a caller's own DataFrames. `forest` is a fitted one, a model, or None."""
    checks = Checks(options.accept)
    _require_one_source(forest, options)
    adoption = _adoption(forest, options)
    outcome = _outcome(adoption, options, has_label_table=label_input is not None)
    with plain_errors(table):
        tables = Tables.of(table, label_input, _with_classes(outcome, adoption), checks)
        return _fit(tables, outcome, adoption, options, checks)


def run(options: CalibrateOptions, session: "JobSession") -> Result:
    """Open the source of scores, read the input, calibrate, and save the model."""
    from calibration.jobs import fitting, reading, saving
    from calibration.jobs.importing import is_spark_model
    from calibration.tables.location import ExpectedColumns
    from calibration.training.fit_inputs import checked_params

    checks = Checks(options.accept)
    _require_one_source(options.parent, options)
    path = saving.model_path(session, options)
    checked_params(options.calibrator, options.calibrator_params)
    parent = None
    if options.parent:
        session.reach(options.parent)
        parent = load_model(options.parent)
    forest_files = names.as_list(options.forest_file or None)
    for file in forest_files:
        session.reach(file)
        if is_spark_model(file):
            _ = session.spark  # which reads a Spark ML pipeline
    adoption = _adoption(parent, options)
    outcome = _outcome(adoption, options, has_label_table=options.has_label_table)
    fitting.adopted_outcome(outcome, options, adoption)

    known = adoption.known_columns
    segments = names.as_list(options.correct_by)
    texts = [*outcome.ids, *outcome.row_keys, *options.drop, *options.category]
    texts += adoption.known_texts
    texts += [name for name in segments if not names.has(known, name)]
    features = parent.scorer.features if parent else ()
    expected = ExpectedColumns.of(
        features, texts, [*outcome.columns, *known], reads_all=bool(forest_files)
    )
    source = reading.read_input(session, options, expected)
    if parent:
        checks.enforce(source.lacking_features([feature.name for feature in parent.scorer.used]))
    tables = reading.with_labels(
        session, options, source, [*known, *segments], _with_classes(outcome, adoption), checks
    )
    storage.refuse_overlap([path], [*tables.paths, *forest_files])

    model = _fit(tables, outcome, adoption, options, checks)
    saving.save(model, path, overwrite=options.overwrite)
    return saving.described(model)


def _require_one_source(forest: object, options: CalibrateOptions) -> None:
    others = (options.forest_file, options.score_column, options.score_columns)
    if (forest is not None) + sum(map(bool, others)) != 1:
        raise InputError(
            f"Give exactly one of {option('from')}, {option('forest-file')}, "
            f"{option('score-column')} and {option('score-columns')}."
        )


def _adoption(forest: object, options: CalibrateOptions) -> "Adoption":
    from calibration.jobs import fitting

    scores = options.score_columns or options.score_column
    return fitting.adoption_of(options.forest_file or forest, scores, options.features)


def _outcome(adoption: "Adoption", options: CalibrateOptions, *, has_label_table: bool) -> Outcome:
    records = [adoption.parent.record] if adoption.parent else []
    outcome = Outcome.of(options, records, has_label_table=has_label_table)
    if records and records[0].timeline and _may_refresh(adoption, options):
        outcome = replace(outcome, trained_until=records[0].timeline.trained_until)
    return outcome


def _may_refresh(adoption: "Adoption", options: CalibrateOptions) -> bool:
    """Whether this is a refresh, if the table has a time."""
    is_left_open = options.calibrator == "auto" and options.correct_by is None
    return is_left_open and adoption.parent is not None


def _with_classes(outcome: Outcome, adoption: "Adoption") -> Outcome:
    """Give the outcome its source's classes, where events must know them to become labels."""
    if outcome.event_time is None or outcome.classes:
        return outcome
    class_names, count = adoption.outputs(())
    return outcome.for_outputs(class_names, count)


def _fit(
    tables: Tables,
    outcome: Outcome,
    adoption: "Adoption",
    options: CalibrateOptions,
    checks: Checks,
) -> ModelParts:
    """Refresh a model where there is a time, and else fit a new calibrator."""
    from calibration.jobs import fitting, refreshing
    from calibration.training.adopting import AdoptedModel

    keep_ranking = options.keep_ranking
    may_refresh = _may_refresh(adoption, options)
    asked, outcome = outcome, tables.resolve(outcome, needs_mature_rows=not may_refresh)
    if asked.time and not outcome.time:
        note = (
            f"The table lacks the model's time, {shown(asked.time)}, so this is no refresh, and no "
            "row is left out as immature."
        )
        _log.warning("%s If it has another name here, give %s.", note, option("time"))
        tables = replace(tables, warnings=[*tables.warnings, note])
    outcome = fitting.checked_outcome(tables, outcome, options, adoption, checks)
    if keep_ranking:
        fitting.refuse_reordering(outcome, options.calibrator, options.correct_by)
    if outcome.time and may_refresh and isinstance(adoption, AdoptedModel):
        model = refreshing.refresh(tables, outcome, options, adoption, checks, keep_ranking)
        if model:
            return model
    return fitting.calibrate(
        tables, outcome, options, adoption, checks, options.correct_by, keep_ranking
    )
