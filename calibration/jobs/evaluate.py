"""`evaluate`: compare predictions with labels, and report. jobs/evaluating/ has the steps."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from calibration import storage
from calibration.checks import Checks
from calibration.display import Result
from calibration.engines import Frame, frame_of, plain_errors
from calibration.errors import InputError
from calibration.jobs.labelling import Tables
from calibration.names import as_list
from calibration.outcome import Outcome
from calibration.scoring import Models, ModelSet, by_name
from calibration.settings.declaring import Flag, declare
from calibration.settings.groups import LabelOptions, ReportOptions
from calibration.settings.job_options import LabelledReadingOptions, ModelOptions

if TYPE_CHECKING:
    from calibration.jobs.session import JobSession
    from calibration.report import Report

_log = logging.getLogger("leafcal")


@dataclass(frozen=True)
class EvaluateOptions(ReportOptions, LabelOptions, ModelOptions, LabelledReadingOptions):
    """The options of the command `evaluate`, and of the function."""

    report: str | None = declare(
        None,
        Flag(
            "DIR", "A folder or URI for report.html, metrics.json and the tables as CSV.", "Report"
        ),
        dated=True,
    )


def on_frames(
    table: object, label_input: object, models: Models, options: EvaluateOptions
) -> "Report":
    """Evaluate on a caller's own DataFrames."""
    from calibration.jobs.evaluating.evaluation import Evaluation

    checks = Checks(options.accept)
    records = [model.record for model in models.values()]
    outcome = Outcome.of(options, records, has_label_table=label_input is not None)
    evaluation = Evaluation.of(outcome, models, options, checks)
    with plain_errors(table):
        evaluation.check_columns(frame_of(table))
        return evaluation.run(Tables.of(table, label_input, evaluation.outcome, checks))


def run(options: EvaluateOptions, session: "JobSession") -> Result:
    """Read the input, score it with any models, evaluate, and write the report."""

    from calibration.jobs import reading, routing
    from calibration.jobs.evaluating.evaluation import Evaluation
    from calibration.report import check_report_folder, files_in
    from calibration.tables.location import ExpectedColumns

    checks = Checks(options.accept)
    folder = session.destination(options.report, "report")
    paths = by_name(options.model_paths) if options.model_paths else {}
    if not paths and not options.probability:
        raise InputError("Say what to evaluate, with --model, --models or --probability.")
    models = session.open_models(paths)
    records = [model.record for model in models.values()]
    outcome = Outcome.of(options, records, has_label_table=options.has_label_table)
    evaluation = Evaluation.of(outcome, models, options, checks)
    check_report_folder(folder)

    scoring = evaluation.scoring
    texts = [*outcome.ids, *outcome.row_keys, *as_list(outcome.time), *evaluation.segment_names]
    expected = ExpectedColumns.of(scoring.features, texts, evaluation.wanted)
    source = reading.read_input(session, options, expected)
    evaluation.check_columns(frame_of(source.frame))
    features = scoring.features if options.search else scoring.used
    needed = [*(feature.name for feature in features), *evaluation.wanted]
    tables = reading.with_labels(session, options, source, needed, evaluation.outcome, checks)
    storage.refuse_overlap(files_in(folder), [*tables.paths, *paths.values()])

    def add_scores(models: ModelSet, kept: Sequence[str]) -> Frame:
        rows = routing.score(source, models, kept, options.route)
        _log.info("Scoring by the %s route", rows.route)
        return frame_of(rows.frame)

    with routing.running(source, scoring):
        report = evaluation.run(tables, add_scores)
    return save_report(report, folder, tables.warnings)


def save_report(
    report: "Report",
    folder: str,
    logged: Sequence[str],
    first: Callable[[], object] = lambda: None,
) -> Result:
    """Write a report's files, and log those of its warnings that are not `logged` already.

    `first` is called once the files lie ready, and before they are put in place.
    """
    storage.write_folder(folder, report._files(folder), first)
    for warning in report.metrics["warnings"]:
        if warning not in logged:
            _log.warning("%s", warning)
    _log.info("Wrote %s", storage.join(folder, "report.html"))
    return report._result()
