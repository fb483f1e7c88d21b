"""`leafcal evaluate`."""

import logging
from collections.abc import Sequence
from typing import Any

from calibration import routes, storage
from calibration.cli.commands import common
from calibration.display import Result
from calibration.errors import InputError
from calibration.report import Report, check_folder
from calibration.routes import trip
from calibration.scoring import ModelSet
from calibration.settings import gates
from calibration.settings.commands import Settings
from calibration.settings.gathering import required
from calibration.tables.location import ExpectedColumns
from calibration.workflows.evaluate import Evaluation

_log = logging.getLogger("leafcal")


def evaluate(settings: Settings) -> Result:
    folder = required(settings.report, "report")
    paths = common.model_paths(settings)
    if not paths and not settings.reporting.probability:
        raise InputError("Say what to evaluate, with --model, --models or --probability.")
    models = common.load_all(paths, settings)
    labels = common.label_columns(settings, models.values())
    evaluation = Evaluation(labels, models, settings.reporting)
    check_folder(common.reach(folder, settings))

    scoring = evaluation.scoring
    texts = [*labels.ids, *labels.row_keys, *evaluation.segment_names]
    source = common.read_input(
        settings, ExpectedColumns.of(scoring.features, texts, evaluation.wanted)
    )
    used = [
        feature.name
        for feature in (scoring.features if settings.reporting.search else scoring.used)
    ]
    tables = common.tables(source, labels, [*used, *evaluation.wanted], settings)
    common.refuse_overlap(
        common.report_files(folder), [*tables.places, *map(storage.as_uri, paths.values())]
    )

    def add_scores(scoring: ModelSet, kept: Sequence[str]) -> Any:
        scores = routes.score(source, scoring, kept, settings.route)
        _log.info("Scoring by the %s route", scores.route)
        return scores.frame

    with trip.quickened(source.frame, scoring), routes.explaining_stray_text(source, scoring):
        report = evaluation.run(tables, add_scores)
    report.save(folder)
    result = saved_report(report, folder, tables.warnings)
    if not report.passed:
        raise gates.GateError("\n".join(report._findings.gate_failures()), result)
    return result


def saved_report(report: Report, folder: str, logged: Sequence[str]) -> Result:
    """`logged` are the warnings that the user has already seen."""
    metrics = report.metrics
    for warning in metrics["warnings"]:
        if warning not in logged:
            _log.warning("%s", warning)
    _log.info("Wrote %s", storage.join(folder, "report.html"))
    return Result(metrics, report._findings.as_page())
