"""Keep some rows out of training, and judge the new model on them."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, NotRequired, TypedDict

from pyspark.sql import DataFrame

from calibration.checks import Checks
from calibration.display import exclusions
from calibration.engines import frame_of, split_by_time
from calibration.engines.spark import SparkFrame
from calibration.engines.split import split
from calibration.engines.split_by_time import Parts
from calibration.engines.split_on_spark import shared_ids, split_where
from calibration.errors import InputError, counted
from calibration.jobs.evaluating.evaluation import Evaluation
from calibration.jobs.labelling import Tables, at_base_rate
from calibration.measures import labels
from calibration.outcome import Outcome
from calibration.parts import ModelParts
from calibration.report import Report
from calibration.scoring import ALONE
from calibration.settings.groups import ReportOptions
from calibration.timing import time_text

_STAND_IN = "__leafcal_half"
_log = logging.getLogger("leafcal")


class Rule(NamedTuple):
    """Which rows to hold out: a `share` of the ids or latest rows, or those `where` says."""

    share: float | None
    where: str | None
    seed: int
    dropped: Sequence[str]  # the columns that play no part in telling rows apart

    @property
    def flag(self) -> str:
        return "--holdout" if self.where is None else "--holdout-where"


class HoldoutFigures(TypedDict):
    """What `train` prints of its holdout. `shared_ids` is None for a table with no id.

    A holdout of the latest rows runs `since` some time. Before it lie `gap_rows`, whose outcomes
    were not known by then. Of its own rows, some may be `excluded`, such as the immature ones.
    """

    share: float | None
    where: str | None
    rows: int
    shared_ids: int | None
    since: NotRequired[str]
    gap_rows: NotRequired[int]
    excluded: NotRequired[dict[str, int]]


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

    @property
    def summary(self) -> str:
        """What the command prints of the holdout."""
        figures = self.figures
        if "since" not in figures:
            return f"Held out: {counted(figures['rows'])}."
        text = f"Held out: {counted(figures['rows'])}, from {figures['since']} on."
        if figures["excluded"]:
            text += f" {exclusions(figures['excluded'])}"
        if figures["gap_rows"]:
            text += (
                f" Not trained on either: {counted(figures['gap_rows'])} whose outcomes were not "
                "known by then."
            )
        return text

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
    training, held, start, gap_rows = _split(tables, outcome, rule)
    held_tables = replace(tables, rows=frame_of(held))
    n_rows, excluded = _rehearse_report(held_tables, outcome, rule, options, checks)
    _log.info("Holding out %s", counted(n_rows))

    n_shared = None
    if outcome.units:
        is_by_id = rule.where is None and start is None
        n_shared = 0 if is_by_id else shared_ids(training, held, outcome.units)
    if n_shared and start is None:
        warning = (
            f"The holdout shares {counted(n_shared, 'id')} with the training rows. That suits a "
            "test on a later period, but it does not show how the model does on new customers."
        )
        _log.warning("%s", warning)
        held_tables = replace(held_tables, warnings=[*tables.warnings, warning])

    figures = HoldoutFigures(share=rule.share, where=rule.where, rows=n_rows, shared_ids=n_shared)
    if start is not None:
        figures.update({"since": time_text(start), "gap_rows": gap_rows, "excluded": excluded})
    holdout = Holdout(held_tables, figures, outcome, options, checks)
    return replace(tables, rows=frame_of(training)), holdout


def _split(tables: Tables, outcome: Outcome, rule: Rule) -> Parts:
    """Part the rows by the rule. Where the holdout is the later part, leave a gap before it."""
    start = None
    if rule.share is None:
        training, held = split_where(tables.rows.table, str(rule.where))
        if outcome.time:
            sides = _some_of(tables, training), _some_of(tables, held)
            start = split_by_time.start_if_later(*sides, outcome.time)
    elif outcome.time:
        start = split_by_time.start_of_latest(
            _with_outcome(tables, outcome), outcome.time, rule.share
        )
        whole = _some_of(tables, tables.rows.table)
        training, held = split_by_time.split_at(whole, outcome.time, start)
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
    if start is None or outcome.time is None:
        return Parts(training, held)
    earlier = _some_of(tables, training)
    training, gap_rows = split_by_time.known_by(earlier, outcome.time, outcome.horizon, start)
    _require_periods(_some_of(tables, training), outcome.time, rule, start, gap_rows)
    if gap_rows:
        _log.warning("Left out %s: not known when the holdout begins", counted(gap_rows))
    return Parts(training, held, start, gap_rows)


def _some_of(tables: Tables, rows: DataFrame) -> SparkFrame:
    """Wrap some of the run's rows, so that their times are read as the whole table's are."""
    frame = SparkFrame(rows)
    assert isinstance(tables.rows, SparkFrame)
    frame.take_times_from(tables.rows)
    return frame


def _with_outcome(tables: Tables, outcome: Outcome) -> SparkFrame:
    """Give the rows that are mature, and have a label."""
    rows = tables.labelled()
    known = labels.classify(rows.tally(outcome.label), outcome).code
    return _some_of(tables, rows.table.where(rows.key([outcome.label]).isin(list(known))))


def _require_periods(
    training: SparkFrame, time: str, rule: Rule, start: float, gap_rows: int
) -> None:
    """Refuse a holdout that leaves under two periods to train on."""
    periods, _ = training.periods(time)
    if len(periods) > 1:
        return
    left = "a single period" if len(periods) else "no rows"
    gap = f": the outcomes of {counted(gap_rows)} were not known by then" if gap_rows else ""
    raise InputError(
        f"{rule.flag} holds out the rows from {time_text(start)} on, and leaves {left} to train "
        f"on{gap}.\nHold out fewer periods, or give earlier rows."
    )


def _rehearse_report(
    held: Tables, outcome: Outcome, rule: Rule, options: ReportOptions, checks: Checks
) -> tuple[int, dict[str, int]]:
    """Evaluate a constant on the holdout, and count its usable rows, and those left out.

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
    return metrics["rows"], dict(metrics["excluded"])
