"""`leafcal evaluate`."""

import logging
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

from calibration import storage
from calibration.cli.commands import common
from calibration.cli.settings import Settings, required
from calibration.display import Result
from calibration.errors import InputError
from calibration.report.report import check_folder
from calibration.spark.scoring import routes
from calibration.values import gates
from calibration.workflows.evaluate import Evaluation

_log = logging.getLogger("leafcal")


def evaluate(settings: Settings) -> Result:
    folder = required(settings.report, "report")
    if not settings.model and not settings.probability:
        raise InputError("Say what to evaluate, with --model or --probability.")
    model = common.load(settings.model, settings) if settings.model else None
    evaluation = Evaluation(
        common.labelling(settings, model, read_labels=False),
        model,
        settings.probability,
        settings.by,
        settings.bins,
        settings.binning,
        settings.gate,
    )
    check_folder(common.reach(folder, settings))
    source = common.read_input(settings, model, evaluation.wanted())
    used = [feature.name for feature in model._scorer.used] if model else []
    warnings = common.check_columns(source, [*used, *evaluation.wanted()], settings)
    evaluation = replace(evaluation, labelling=common.labelling(settings, model), warnings=warnings)

    def add_scores(kept: Sequence[str], prefix: str) -> Any:
        assert model is not None
        scored, route, _ = routes.score(source, model, kept, route=settings.route, prefix=prefix)
        _log.info("Scoring by the %s route", route)
        return scored

    with routes.explaining_stray_text(source, model) if model else nullcontext():
        report = evaluation.run(source.frame, add_scores)
    report.save(folder)
    metrics = report.metrics
    for warning in metrics["warnings"][len(warnings) :]:
        _log.warning("%s", warning)
    _log.info("Wrote %s", storage.join(folder, "report.html"))
    result = Result(metrics, report._page())
    if not report.passed:
        raise gates.GateError("\n".join(gates.failures(metrics["gates"])), result)
    return result
