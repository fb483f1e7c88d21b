"""`evaluate`: check the options, score if asked, scan, and make the report."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import partial
from typing import Self

import calibration
from calibration import limits, names
from calibration.checks import Checks
from calibration.engines import Frame, frame_of
from calibration.errors import InputError, option
from calibration.jobs.evaluating import (
    given_scores,
    own_rows,
    predictions,
    scanning,
    times,
    which_class,
)
from calibration.jobs.evaluating.predictions import Predictions
from calibration.jobs.labelling import Tables
from calibration.jobs.lazy_score import with_scores
from calibration.measures import gates
from calibration.measures.reliability import bins, comparing, metrics, segments
from calibration.measures.reliability.measured import Measured
from calibration.measures.reliability.query import Query
from calibration.measures.reliability.timed import PERIOD
from calibration.names import class_columns
from calibration.outcome import ALL, Outcome
from calibration.report import Report
from calibration.report.findings import Findings, Subject
from calibration.scoring import ALONE, Models, ModelSet
from calibration.settings.grades import Grades
from calibration.settings.groups import ReportOptions
from calibration.timing import time_text

# Gives a table with at least the named columns, and those of the models.
AddScores = Callable[[ModelSet, Sequence[str]], Frame]
_log = logging.getLogger("leafcal")


@dataclass(frozen=True)
class Evaluation:
    """What to evaluate, before any table is read. Making one checks the options."""

    outcome: Outcome
    models: Models
    options: ReportOptions
    checks: Checks

    @classmethod
    def of(cls, outcome: Outcome, models: Models, options: ReportOptions, checks: Checks) -> Self:
        """Give the label the models' classes, and point each model at the positive class."""
        positive = outcome.positive
        classes = [name for model in models.values() for name in model.scorer.classes]
        if classes:
            if outcome.classes == ALL:
                outcome = replace(outcome, classes=())
            distinct = tuple(dict.fromkeys(classes))
            outcome = outcome.for_outputs(distinct, len(distinct))
        models = {name: model.for_class(positive, strict=False) for name, model in models.items()}
        return cls(outcome, models, options, checks)

    def __post_init__(self) -> None:
        if self.options.search:
            if not self.models:
                raise InputError(
                    f"A search looks through a model's features.\nGive {option('model')}."
                )
            self.outcome.require_one_class("search")
            for model in self.models.values():
                model.spreads("a search")
        self._grades({name: name for name in self.models or [ALONE]})
        if self.outcome.classes != ALL:
            self._gates()
        if self.outcome.judges_several:
            self.outcome.refuse_negative_unlabelled()
            classes = set(self.outcome.classes)
            if any(set(model.scorer.classes) != classes for model in self.models.values()):
                raise InputError(
                    "The models and the label do not all have the same classes.\n"
                    f"Evaluate one class that they share, with {option('positive')}."
                )

    @property
    def scoring(self) -> ModelSet:
        """The models, with the columns that they add for the report."""
        return predictions.scoring(self.models, self.outcome)

    @property
    def segment_names(self) -> list[str]:
        """All that may be a column of segments or periods. A name can hold a comma."""
        columns = [name for text in self.options.by for name in (text, *text.split(","))]
        if self.options.over:
            columns.append(self.options.over)
        return columns

    @property
    def wanted(self) -> list[str]:
        """Every column but the features that the table may be asked for."""
        columns = [*self.outcome.columns, *self.segment_names, *self.options.probability]
        for stem in self.options.probability:
            columns += class_columns(self.outcome.classes, stem)
        return columns

    def check_columns(self, rows: Frame) -> None:
        """Refuse a gate on periods, where the names of a table's columns show that it has none."""
        if not self.options.over and not times.may_have_time(rows, self.outcome):
            self._refuse_gates_on_periods()

    def _refuse_gates_on_periods(self) -> None:
        way_out = f"Add {option('over')} for a column of periods, or {option('time')} for times."
        gates.refuse_scope(self.options.gate, self.models, "periods", way_out)

    def run(self, tables: Tables, add_scores: AddScores | None = None) -> Report:
        """Make the report. Without `add_scores`, models run as the lazy `score` runs them."""
        outcome = self.outcome
        if not self.models:
            outcome = given_scores.with_published_ids(tables.rows, outcome)
        outcome = tables.resolve(outcome)
        if self.outcome.classes == ALL:
            for stem in predictions.stems(self.options, self.models):
                which_class.require_sure_columns(outcome.classes, tables.rows.columns, stem)
        return replace(self, outcome=outcome)._report(tables, add_scores)

    def _report(self, tables: Tables, add_scores: AddScores | None) -> Report:
        """Take the steps of a run, once the outcome is in the table's own spelling."""
        by, over = self._segmentations(tables.rows)
        predicted = Predictions.of(tables.rows.columns, self.models, self.outcome, self.options)
        self._check_input(tables, predicted, over)
        measure = partial(self._measure, add_scores, predicted, by, over)
        measured, subject = measure(tables)
        is_published = bool(subject.model_ids) and not self.models
        which_class.check_curves(measured, tables, self.checks, is_published=is_published)
        until = own_rows.last_fit(subject.fits)
        timing = measured.query.timing
        if timing and until is not None and self._asks_beyond_periods(predicted):
            _log.info(
                "Leaving out the rows up to %s, which a model was fitted on", time_text(until)
            )
            tables = tables.after(timing.column, until)
            measured, subject = measure(tables)

        comparisons, rules = comparing.compare(measured), self._gates()
        spots = None
        if self.options.search:
            labelled = partial(self._labelled, tables, add_scores, measured.query)
            spots = scanning.search(
                tables.rows, labelled, self.scoring, measured, self.options.tolerance
            )
        return Report(Findings(measured, subject, self.options, rules, comparisons, spots))

    def _measure(
        self,
        add_scores: AddScores | None,
        predicted: Predictions,
        by: Sequence[tuple[str, ...]],
        over: str | None,
        tables: Tables,
    ) -> tuple[Measured, Subject]:
        """Scan the rows, and find out which of them each model was fitted on."""
        subject = self._subject(tables, predicted, by)
        query = self._query(tables, predicted, subject, by, over)
        if query.over is None:
            self._refuse_gates_on_periods()
        _log.info("Comparing the predictions with the labels")
        labelled = self._labelled(tables, add_scores, query, self.scoring)
        measured = scanning.measure(labelled, query, self.options, self.models)
        fits = own_rows.fits(
            self.models, predicted, measured, is_holdout=tables.holdout is not None
        )
        seen = own_rows.seen_columns(self.models, predicted, measured, fits)
        return measured, replace(subject, fits=fits, seen=seen)

    def _asks_beyond_periods(self, predicted: Predictions) -> bool:
        """Say whether anything is asked that would mix a model's own periods with later ones."""
        options = self.options
        has_gate = any(gate.scope != "periods" and gate.metric != "rows" for gate in self._gates())
        has_section = options.by or options.grades is not None or options.search
        return bool(has_gate or has_section or len(predicted.judged) > 1)

    def _segmentations(self, table: Frame) -> tuple[list[tuple[str, ...]], str | None]:
        """Find `by` and `over` in the table. A comma parts names, unless it is in one."""
        by, over = [], None
        for text in self.options.by:
            asked = [text] if names.has(table.columns, text) else text.split(",")
            by.append(tuple(names.find_all(table.columns, asked, "segment")))
        by = list(dict.fromkeys(by))
        if self.options.over:
            over = names.find(table.columns, self.options.over, "period")
        for columns in _with_periods(by, over):  # an id shows in the first rows
            first_rows = table.first_rows(columns, 2 * limits.SEGMENTS)
            segments.check_count(columns, len(set(first_rows)), over)
        return by, over

    def _check_input(self, tables: Tables, predicted: Predictions, over: str | None) -> None:
        """Refuse labels that are incomplete, and columns that are about another class."""
        if over:
            tables.check_periods(self.outcome, over, self.checks)
        for model in self.models.values():
            shares = {entry.value: entry.share for entry in model.record.classes}
            tables.check_classes(shares, self.checks)
        if self.outcome.has_several:
            for stem in predictions.stems(self.options, self.models):
                which_class.refuse_swapped_classes(tables, stem, self.outcome)
        if not self.outcome.judges_several:
            for name, model_name in predicted.judged.items():
                if model_name is None:
                    which_class.refuse_likeliest(tables.rows, name)

    def _subject(
        self, tables: Tables, predicted: Predictions, by: Sequence[tuple[str, ...]]
    ) -> Subject:
        model_ids = [model.model_id for model in self.models.values()]
        return Subject(
            judged=predicted.judged,
            models=self.models,
            model_ids=model_ids or given_scores.model_ids(tables.rows, list(predicted.judged)),
            table_warnings=tables.warnings,
            segmented_by=[",".join(columns) for columns in by],
            grades=self._grades(predicted.judged),
            provenance={
                "made_at": datetime.now(UTC).isoformat(timespec="seconds"),
                "version": calibration.__version__,
                "input": tables.input,
                "where": tables.where,
                "holdout": tables.holdout,
            },
            unmatched_labels=tables.unmatched_labels,
            checks=self.checks,
        )

    def _query(
        self,
        tables: Tables,
        predicted: Predictions,
        subject: Subject,
        by: Sequence[tuple[str, ...]],
        over: str | None,
    ) -> Query:
        turned = which_class.turned_models(self.models, tables, self.outcome, self.options.grades)
        turned_names = [name for model in turned for name in predicted.of_model[model]]
        timing = times.timing(tables, self.outcome, self.models, over)
        if timing:
            by = [*by, *((name,) for name in timing.segment_columns)]
            over = over or PERIOD
        return Query(
            columns=predicted.columns,
            judged=list(predicted.judged),
            outcome=self.outcome,
            by=_with_periods(by, over),
            over=over,
            timing=timing,
            marks=predicted.marks,
            turned=frozenset(predicted.columns[name][0] for name in turned_names),
            grade_bounds={name: grades.uppers[:-1] for name, grades in subject.grades.items()},
            # With a sample, a model never scores a small table again for the sake of AUC.
            keeps_sample=bool(self.models or self.outcome.units or len(predicted.judged) > 1),
        )

    def _labelled(
        self, tables: Tables, add_scores: AddScores | None, query: Query, models: ModelSet
    ) -> Frame:
        """Give the rows with their labels and the models' columns. On Spark this is lazy."""
        rows = tables.rows
        if self.models and add_scores:
            wanted = [*self.wanted, query.timing.column] if query.timing else self.wanted
            kept = [name for name in rows.columns if names.has(wanted, name)]
            rows = add_scores(models, kept)
        elif self.models:
            rows = frame_of(with_scores(rows, models))
        labelled = tables.labelled(rows)
        labelled.take_times_from(tables.rows)
        return labelled

    def _grades(self, judged: Mapping[str, str | None]) -> dict[str, Grades]:
        """Give each judged column's grades. One of the table's own has the first model's."""
        asked = self.options.grades
        if asked is None:
            return {}
        self.outcome.require_one_class("grades")
        if not self.models:
            return dict.fromkeys(judged, Grades.of(asked, None))
        first = next(iter(self.models))
        return {name: self.models[model or first].grades(asked) for name, model in judged.items()}

    def _gates(self) -> list[gates.Gate]:
        """Read the gates. A scope that this run lacks has a way out in place of its metrics."""
        options, has_several = self.options, self.outcome.judges_several
        totals = bins.TOTALS if self.outcome.weight else ()
        of_two = (*metrics.METRICS, *totals, "rows")
        known = (*metrics.CLASS_METRICS, "rows") if has_several else of_two
        scopes: dict[str, Sequence[str]] = {
            "segments": f"Add {option('by')}.",
            "periods": known,  # only the table can tell whether there are any
            "classes": "A report on one class has no others.",
            "grades": f"Add {option('grades')}.",
            "comparisons": "Give two or more models or columns.",
        }
        if options.by:
            scopes["segments"] = known
        if has_several:
            scopes["classes"] = of_two
        if options.grades is not None:
            scopes["grades"] = (*bins.GRADE_COLUMNS[1:-1], *totals)
        if len(self.models) + len(options.probability) > 1:
            scopes["comparisons"] = comparing.METRICS
        rules = gates.parse(options.gate, known, self.models, scopes)

        first = ALONE if options.probability else next(iter(self.models), ALONE)
        if any(rule.scope == "comparisons" and rule.model == first for rule in rules):
            raise InputError(
                f"The others are compared with {first}.\nName one of them in the gate."
            )
        return rules


def _with_periods(by: Sequence[tuple[str, ...]], over: str | None) -> list[tuple[str, ...]]:
    """Give the segmentations that are scanned: the periods are one more."""
    return list(by) if over is None or (over,) in by else [*by, (over,)]
