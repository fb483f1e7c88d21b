"""`evaluate`: check the settings, score if asked, scan, and make the report."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import partial
from itertools import product
from typing import TYPE_CHECKING, Self

import calibration
from calibration import limits, names
from calibration.checks import Checks
from calibration.engines import Frame, frame_of
from calibration.errors import InputError, option, shown
from calibration.jobs.evaluating import given_scores, searching, which_class
from calibration.jobs.labelling import Tables
from calibration.jobs.lazy_score import with_scores
from calibration.measures.reliability import bins, comparing, metrics, scan
from calibration.measures.reliability.cells import Grid
from calibration.measures.reliability.classes import ClassCurves, ClassQueries, require_sure_columns
from calibration.measures.reliability.further_scans import FurtherScans
from calibration.measures.reliability.queries import Queries
from calibration.measures.reliability.thinning import allow_for_thinning
from calibration.names import class_columns
from calibration.outcome import ALL, Outcome
from calibration.report import Report
from calibration.report.classes import ClassFindings
from calibration.report.findings import Findings, Subject
from calibration.scoring import ALONE, Models, ModelSet
from calibration.scoring.columns import AddedColumns, ClassScores, SeenMarks
from calibration.settings import gates
from calibration.settings.grades import Grades
from calibration.settings.groups import ColumnOptions, ReportOptions
from calibration.spelling import meaning

if TYPE_CHECKING:
    pass

# Gives a table with at least the named columns, and those of the scoring.
AddScores = Callable[[ModelSet, Sequence[str]], Frame]
_Segmentations = tuple[tuple[str, ...], ...]
_Judged = dict[str, str | None]  # as `Subject.judged`
_MODEL_COLUMNS = ("score", "probability")
_HIDDEN = "__leafcal_model"  # so that no added column takes the name of one of the table's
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
        """The label has the models' classes."""
        positive, own = outcome.positive, [one.scorer.classes for one in models.values()]
        if any(own):
            classes = tuple(dict.fromkeys(name for of_model in own for name in of_model))
            listed = () if outcome.classes == ALL else outcome.classes
            outcome = replace(outcome, classes=listed).for_outputs(classes, len(classes))
        models = {name: one.for_class(positive, strict=False) for name, one in models.items()}
        return cls(outcome, models, options, checks)

    def __post_init__(self) -> None:
        if self.options.search and not self.models:
            raise InputError(f"A search looks through a model's features.\nGive {option('model')}.")
        for model in self.models.values() if self.options.search else ():
            self.outcome.require_one_class("search")
            model.spreads("a search")
        for name in self.models or [ALONE]:
            self._grades(name)
        if self.outcome.classes != ALL:
            self._gates()
        if self.outcome.judges_several:
            self.outcome.require_labels()
            if any(
                set(one.scorer.classes) != set(self.outcome.classes) for one in self.models.values()
            ):
                raise InputError(
                    "The models and the label do not all have the same classes.\n"
                    f"Evaluate one class that they share, with {option('positive')}."
                )

    def _gates(self) -> list[gates.Gate]:
        totals = bins.TOTALS if self.outcome.weight else ()
        of_two = (*metrics.METRICS, *totals, "rows")
        of_grades = (*bins.GRADE_COLUMNS[1:-1], *totals)
        known = (*metrics.CLASS_METRICS, "rows") if self.outcome.judges_several else of_two
        compares = len(self.models) + len(self.options.probability) > 1
        scopes = {
            "segments": known if self.options.by else f"Add {option('by')}.",
            "periods": known if self.options.over else f"Add {option('over')}.",
            "classes": of_two
            if self.outcome.judges_several
            else "A report on one class has no others.",
            "grades": f"Add {option('grades')}." if self.options.grades is None else of_grades,
            "comparisons": comparing.METRICS if compares else "Give two or more models or columns.",
        }
        rules = gates.parse(self.options.gate, known, self.models, scopes)
        first = ALONE if self.options.probability else next(iter(self.models), ALONE)
        if any(rule.scope == "comparisons" and rule.model == first for rule in rules):
            raise InputError(
                f"The others are compared with {first}.\nName one of them in the gate."
            )
        return rules

    def _grades(self, model: str | None) -> Grades | None:
        """Give a model's grades. A column of the table has the first model's, if there is one."""
        if self.options.grades is None:
            return None
        self.outcome.require_one_class("grades")
        if not self.models:
            return Grades.of(self.options.grades, None)
        parts = self.models[next(iter(self.models)) if model is None else model]
        return parts.grades(self.options.grades)

    @property
    def scoring(self) -> ModelSet:
        hidden = {_HIDDEN + name: model for name, model in self.models.items()}
        found = ModelSet.of(hidden, ColumnOptions())
        found = _adding(found, SeenMarks)
        return _adding(found, ClassScores) if self.outcome.judges_several else found

    @property
    def segment_names(self) -> list[str]:
        """Each may be a column: a name can hold a comma."""
        by = [name for text in self.options.by for name in (text, *text.split(","))]
        return [*by, *filter(None, [self.options.over])]

    @property
    def wanted(self) -> list[str]:
        """Every column but the features that the table may be asked for."""
        stems = self.options.probability
        by_class = (name for stem in stems for name in class_columns(self.outcome.classes, stem))
        return [*self.outcome.columns, *self.segment_names, *stems, *by_class]

    def run(self, tables: Tables, add_scores: AddScores | None = None) -> Report:
        outcome = tables.resolve(self._with_published_ids(tables.rows))
        if self.outcome.classes == ALL:
            for stem in self._stems:
                require_sure_columns(outcome.classes, tables.rows.columns, stem)
        return replace(self, outcome=outcome)._report(tables, add_scores)

    @property
    def _stems(self) -> Sequence[str]:
        """The table's own predictions that are judged, by the user's names for them."""
        return self.options.probability or (() if self.models else ("probability",))

    def _with_published_ids(self, rows: Frame) -> Outcome:
        outcome = self.outcome
        if self.models or outcome.ids or len(outcome.keys) == 1:
            return outcome
        ids = given_scores.published_ids(rows, outcome)
        is_in_keys = all(names.has(outcome.keys, name) for name in ids)
        return replace(outcome, ids=ids) if is_in_keys or not outcome.keys else outcome

    def _report(self, tables: Tables, add_scores: AddScores | None) -> Report:
        by, over = self._segmentations(tables.rows)
        columns, judged = self._predictions(tables.rows)
        self._check_input(tables, judged, over)
        subject = self._subject(tables, judged, by)
        queries = self._queries(tables, add_scores, columns, by, over)

        _log.info("Comparing the predictions with the labels")
        grid = Grid(
            self.options.bins if self.options.binning == "uniform" else 1,
            bounds=tuple(sorted({b for one in subject.grades.values() for b in one.uppers[:-1]})),
        )
        measured = scan.measure(queries.scan, queries.query, grid)
        self._check_curves(tables, queries, measured, subject)
        further = FurtherScans(queries, measured)
        repeat = further.allow_for_repeats(tables.rows, self.options, subject.grades)
        if self.outcome.weight:
            allow_for_thinning([group.curves for group in measured.groups])
        subject = replace(subject, seen=self._seen_columns(queries, measured))
        given = (queries.query, subject, self.options, self._gates())
        if isinstance(queries, ClassQueries):
            own = {name: queries.curves.of_own(name) for name in subject.judged}
            comparisons = further.compare(own, by_id=repeat)
            return Report(
                ClassFindings(queries.curves, queries.completed(measured), *given, comparisons)
            )
        comparisons = further.compare({name: name for name in subject.judged}, by_id=repeat)
        spots = None
        if self.options.search:
            curve = next(iter(measured.groups[0].curves.values()))
            n_rows = int(curve.rows.sum()) + sum(measured.excluded.values())
            slices = [searching.slices_of(one, tables.rows, n_rows) for one in self.models.values()]
            labelled = partial(self._labelled, tables, add_scores)
            spots = searching.weak_spots(
                self.scoring, slices, labelled, further, self.options.tolerance, by_id=repeat
            )
        return Report(
            Findings(measured, *given, comparisons, spots, further.migration(subject.grades))
        )

    def _check_input(self, tables: Tables, judged: _Judged, over: str | None) -> None:
        """Refuse labels that are incomplete, and columns that are about another class."""
        if over:
            tables.check_periods(self.outcome, over, self.checks)
        for model in self.models.values():
            shares = {one.value: one.share for one in model.record.classes}
            tables.check_classes(shares, self.checks)
        if self.outcome.has_several:
            for stem in self._stems:
                which_class.refuse_swapped_classes(tables, stem, self.outcome)
        if not self.outcome.judges_several:
            for name in (name for name, model in judged.items() if model is None):
                which_class.refuse_likeliest(tables.rows, name)

    def _check_curves(
        self, tables: Tables, queries: Queries, measured: scan.Measured, subject: Subject
    ) -> None:
        """Refuse what only the totals show: a class with no labels, or the wrong positive."""
        curves, positive = measured.groups[0].curves, measured.classes.positive
        if isinstance(queries, ClassQueries):
            of_each = (curves[name] for name in queries.curves.of_each(next(iter(subject.judged))))
            shares = (curve.expected.sum() / curve.mass.sum() for curve in of_each)
            tables.check_classes(dict(zip(self.outcome.classes, shares, strict=True)), self.checks)
        elif meaning(positive) != "1" or (subject.model_ids and not self.models):
            which_class.refuse_other_class(
                {name: curves[name] for name in subject.judged}, positive
            )

    def _seen_columns(self, queries: Queries, measured: scan.Measured) -> frozenset[str]:
        """Give the columns of the models that were trained on these rows."""
        curves, seen = measured.groups[0].curves, set()
        for name, tallies in queries.tallies(measured).items():
            columns = [self._reported(name, column) for column in _MODEL_COLUMNS]
            if self.models[name].record.was_trained_on(
                tallies, queries.least_auc(curves, columns[1])
            ):
                seen.update(columns)
        return frozenset(seen)

    def _queries(
        self,
        tables: Tables,
        add_scores: AddScores | None,
        columns: Mapping[str, Sequence[str]],
        by: _Segmentations,
        over: str | None,
    ) -> Queries:
        turned = frozenset(
            f"{_HIDDEN}{name}_{column}"
            for name in which_class.turned_models(
                self.models, tables, self.outcome, self.options.grades
            )
            for column in _MODEL_COLUMNS
        )
        labelled, outcome = self._labelled(tables, add_scores, self.scoring), self.outcome
        marks = {name: f"{_HIDDEN}{name}_mark" for name in self.models}
        query = scan.TotalsQuery(
            columns={name: found[0] for name, found in columns.items()},
            outcome=outcome,
            by=by if over is None or (over,) in by else (*by, (over,)),
            marks={name: column for name, column in marks.items() if column in labelled.columns},
            over=over,
            turned=turned,
        )
        if not self.outcome.judges_several:
            return Queries(labelled, query)
        curves = ClassCurves(outcome.classes, columns)
        counts = tables.labelled().tally(outcome.label)  # before any row is scored
        return ClassQueries(labelled, replace(query, columns=curves.all), curves, counts)

    def _subject(self, tables: Tables, judged: _Judged, by: _Segmentations) -> Subject:
        model_ids = [model.model_id for model in self.models.values()]
        model_ids = model_ids or given_scores.model_ids(tables.rows, list(judged))
        grades = {name: found for name, model in judged.items() if (found := self._grades(model))}
        segmented_by = [",".join(group) for group in by]
        provenance = {
            "made_at": datetime.now(UTC).isoformat(timespec="seconds"),
            "version": calibration.__version__,
            "input": tables.input,
            "where": tables.where,
            "holdout": tables.holdout,
        }
        return Subject(
            judged=judged,
            models=self.models,
            model_ids=model_ids,
            table_warnings=tables.warnings,
            segmented_by=segmented_by,
            grades=grades,
            provenance=provenance,
            unmatched_labels=tables.unmatched_labels,
            checks=self.checks,
        )

    def _segmentations(self, table: Frame) -> tuple[_Segmentations, str | None]:
        """`by` and `over`, as the table spells them. A comma parts names, unless it is in one."""
        present = table.columns
        asked = (
            [text] if names.has(present, text) else text.split(",") for text in self.options.by
        )
        found = dict.fromkeys(tuple(names.find_all(present, group, "segment")) for group in asked)
        over = self.options.over and names.find(present, self.options.over, "period")
        for group in [*found, *([(over,)] if over else [])]:  # an id shows in the first rows
            first_rows = table.first_rows(group, 2 * limits.SEGMENTS)
            scan.check_segments(group, len(set(first_rows)), over)
        return tuple(found), over or None

    def _labelled(self, tables: Tables, add_scores: AddScores | None, models: ModelSet) -> Frame:
        rows = tables.rows
        if self.models:
            kept = [name for name in rows.columns if names.has(self.wanted, name)]
            rows = add_scores(models, kept) if add_scores else frame_of(with_scores(rows, models))
        return tables.labelled(rows)

    def _predictions(self, table: Frame) -> tuple[dict[str, list[str]], _Judged]:
        """Give each name in the report its column in the scored table, or each class's.

        Also give those that are judged. A `score` is only there to be compared with, unless it was
        asked for. The table's own columns come first, so that models are compared with them.
        """
        found: dict[str, list[str]] = {}
        if self._stems:
            found = given_scores.columns_of(table.columns, self.options.probability, self.outcome)
        judged: _Judged = dict.fromkeys(found if self.options.probability else [*found][-1:])
        for (name, model), column in product(self.models.items(), _MODEL_COLUMNS):
            stem, own = f"{_HIDDEN}{name}_{column}", model.scorer.classes
            by_class = dict(zip(own, class_columns(own, stem), strict=True))
            reported = self._reported(name, column)
            if names.has(found, reported):
                raise InputError(
                    f"A model and a column would both be reported as {shown(reported)}.\n"
                    "Give the model another name."
                )
            found[reported] = [stem]
            if self.outcome.judges_several:
                found[reported] = [by_class[one] for one in self.outcome.classes]
        judged |= {self._reported(name, "probability"): name for name in self.models}
        return found, judged

    def _reported(self, model: str, column: str) -> str:
        """Name a model's column in the report. The table's own keep their names."""
        if model == ALONE and any(names.has(self._stems, one) for one in _MODEL_COLUMNS):
            return f"model_{column}"
        return column if model == ALONE else f"{model}_{column}"


def _adding(models: ModelSet, kind: type[AddedColumns]) -> ModelSet:
    """Have each model that can give them add these columns too."""
    runs = []
    for run in models.runs:
        added = kind.of(ColumnOptions(), run.model)
        runs.append(replace(run, columns=(*run.columns, added)) if added else run)
    return ModelSet(tuple(runs))
