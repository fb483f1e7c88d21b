"""Keep some rows out of training, and judge the new model on them."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, TypedDict

from pyspark.sql import DataFrame

from calibration.checks import Checks
from calibration.engines import frame_of
from calibration.engines.split import split
from calibration.engines.split_on_spark import shared_ids, split_where
from calibration.errors import InputError, counted
from calibration.jobs.evaluating.evaluation import Evaluation
from calibration.jobs.labelling import Tables, at_base_rate
from calibration.outcome import Outcome
from calibration.parts import ModelParts
from calibration.report import Report
from calibration.scoring import ALONE
from calibration.settings.groups import ReportOptions

_STAND_IN = "__leafcal_half"
_log = logging.getLogger("leafcal")


class Rule(NamedTuple):
    """Which rows to hold out: a `share` of the ids, or else those that meet a condition."""

    share: float | None
    where: str | None
    seed: int
    dropped: Sequence[str]  # the columns that play no part in telling rows apart

    @property
    def flag(self) -> str:
        return "--holdout" if self.where is None else "--holdout-where"


class HoldoutFigures(TypedDict):
    """What `train` prints of its holdout. `shared_ids` is None for a table with no id."""

    share: float | None
    where: str | None
    rows: int
    shared_ids: int | None


@dataclass(frozen=True)
class Holdout:
    """The rows that were held out, and all that a report on them needs but the model."""

    tables: Tables
    figures: HoldoutFigures
    outcome: Outcome
    options: ReportOptions
    checks: Checks

    @property
    def warnings(self) -> Sequence[str]:
        return self.tables.warnings

    def report_on(self, model: ModelParts) -> Report:
        tables = replace(self.tables, holdout=dict(self.figures))
        outcome = self.outcome
        if model.record.base_rate:
            tables, outcome = at_base_rate(tables, outcome, model.record.base_rate)
        return Evaluation.of(outcome, {ALONE: model}, self.options, self.checks).run(tables)


def hold_out(
    tables: Tables, outcome: Outcome, rule: Rule, options: ReportOptions, checks: Checks
) -> tuple[Tables, Holdout]:
    """Part the rows into those to train on and a holdout, once that is known to suit a report."""
    training, held = _split(tables, outcome, rule)
    held_tables = replace(tables, rows=frame_of(held))
    n_rows = _rehearse_report(held_tables, outcome, rule, options, checks)
    _log.info("Holding out %s", counted(n_rows))

    n_shared = None
    if outcome.units:
        n_shared = shared_ids(training, held, outcome.units) if rule.where else 0
    if n_shared:
        warning = (
            f"The holdout shares {counted(n_shared, 'id')} with the training rows. That suits a "
            "test on a later period, but it does not show how the model does on new customers."
        )
        _log.warning("%s", warning)
        held_tables = replace(held_tables, warnings=[*tables.warnings, warning])

    figures = HoldoutFigures(share=rule.share, where=rule.where, rows=n_rows, shared_ids=n_shared)
    holdout = Holdout(held_tables, figures, outcome, options, checks)
    return replace(tables, rows=frame_of(training)), holdout


def _split(tables: Tables, outcome: Outcome, rule: Rule) -> tuple[DataFrame, DataFrame]:
    if rule.share is None:
        training, held = split_where(tables.rows.table, str(rule.where))
    else:
        own_label = outcome.label if tables.labels is None else None
        training, held = split(
            tables.rows,
            rule.share,
            outcome.units,
            own_label,
            rule.seed,
            weight=outcome.weight,
            ignored=rule.dropped,
        )
    if held.isEmpty():
        raise InputError(f"{rule.flag} holds out no rows.\nCheck it, and the input.")
    if training.isEmpty():
        raise InputError(f"{rule.flag} leaves no rows to train on.\nCheck it, and the input.")
    return training, held


def _rehearse_report(
    held: Tables, outcome: Outcome, rule: Rule, options: ReportOptions, checks: Checks
) -> int:
    """Evaluate a constant on the holdout, and give the count of its usable rows.

    That meets each fault which the real report would meet, before any time is spent on training.
    """
    rows = frame_of(held.rows.table.selectExpr("*", f"0.5D AS {_STAND_IN}"))
    outcome = replace(outcome, ids=(), keys=())
    if outcome.judges_several:
        outcome = replace(outcome, positive=outcome.classes[0])
    options = replace(options, probability=(_STAND_IN,), grades=None, search=False)
    metrics = Evaluation.of(outcome, {}, options, checks).run(replace(held, rows=rows)).metrics
    base_rate = metrics["columns"][_STAND_IN]["base_rate"]
    if base_rate in (0, 1) and not outcome.has_several:
        only_class = "positive" if base_rate else "negative"
        raise InputError(
            f"The holdout has one class only: its {counted(metrics['rows'])} are all "
            f"{only_class}.\nHold out more rows, or others, with {rule.flag}."
        )
    return metrics["rows"]
