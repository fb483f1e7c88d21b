"""`evaluate` as a command: read the tables, evaluate, and write the report."""

import logging
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from calibration import storage
from calibration.cli.gathering import required
from calibration.display import Result
from calibration.errors import InputError
from calibration.jobs.evaluating.evaluation import Evaluation
from calibration.report import Report, check_report_folder, files_in

if TYPE_CHECKING:
    from calibration.jobs.reading import Job

_log = logging.getLogger("leafcal")


def run(job: "Job") -> Result:
    settings, paths = job.settings, job.model_paths
    folder = required(settings.report, "report")
    if not paths and not settings.reporting.probability:
        raise InputError("Say what to evaluate, with --model, --models or --probability.")
    models = job.models(paths)
    outcome = job.outcome(models.values())
    evaluation = Evaluation.of(outcome, models, settings.reporting, job.checks)
    check_report_folder(job.reach(folder))
    scoring = evaluation.scoring
    texts = [*outcome.ids, *outcome.row_keys, *evaluation.segment_names]
    source = job.read_input(scoring.features, texts, evaluation.wanted)
    used = [one.name for one in (scoring.features if settings.reporting.search else scoring.used)]
    tables = job.tables(source, outcome, [*used, *evaluation.wanted])
    storage.refuse_overlap(files_in(folder), [*tables.places, *paths.values()])
    with job.scoring(source, scoring) as add_scores:
        report = evaluation.run(tables, add_scores)
    return saved(report, folder, tables.warnings)


def saved(
    report: Report, folder: str, logged: Sequence[str], first: Callable[[], object] = lambda: None
) -> Result:
    """`logged` are the warnings that the user has seen. See `write_folder` for `first`."""
    storage.write_folder(folder, report._files(folder), first)
    metrics, findings = report.metrics, report._findings
    for warning in metrics["warnings"]:
        if warning not in logged:
            _log.warning("%s", warning)
    _log.info("Wrote %s", storage.join(folder, "report.html"))
    return Result(metrics, findings.as_page(), findings.gate_failures())
