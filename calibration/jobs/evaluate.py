"""`evaluate`: check the settings, score if asked, scan, and make the report."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import partial
from itertools import product
from typing import TYPE_CHECKING, Any, Self, cast

import calibration
from calibration import limits, names, storage
from calibration.checks import Checks
from calibration.display import Result
from calibration.errors import InputError, option
from calibration.evaluation import bins, comparing, metrics, scan
from calibration.evaluation.cells import Grid
from calibration.evaluation.classes import ClassCurves, ClassQueries, require_sure_columns
from calibration.evaluation.further_scans import FurtherScans
from calibration.evaluation.queries import Queries
from calibration.evaluation.thinning import allow_for_thinning
from calibration.frames import Frame, frame_of
from calibration.frames.labels import tally
from calibration.jobs import given_scores
from calibration.jobs.labelling import Tables
from calibration.jobs.score import with_scores
from calibration.names import class_columns
from calibration.outcome import ALL, Outcome
from calibration.report import Report, check_report_folder, files_in
from calibration.report.classes import ClassFindings
from calibration.report.findings import Findings, Subject
from calibration.scoring import ALONE, Models, ModelSet
from calibration.scoring.columns import ClassScores, Slices
from calibration.settings import gates
from calibration.settings.gathering import required
from calibration.settings.grades import Grades
from calibration.settings.groups import ColumnOptions, ReportOptions

if TYPE_CHECKING:
    from calibration.jobs.job import Job

# Gives a table with at least the named columns, and those of the scoring.
AddScores = Callable[[ModelSet, Sequence[str]], Frame]
_Segmentations = tuple[tuple[str, ...], ...]
_HIDDEN = "__leafcal_model"  # so that no added column takes the name of one of the table's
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
        if self.models and self.options.probability:
            raise InputError(f"Give {option('model')} or {option('probability')}, not both.")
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
        compares = len(self.models or self.options.probability) > 1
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
        first = next(iter(self.models), ALONE)
        if any(rule.scope == "comparisons" and rule.model == first for rule in rules):
            raise InputError(
                f"The others are compared with {first}.\nName one of them in the gate."
            )
        return rules

    def _grades(self, model: str) -> Grades | None:
        if self.options.grades is None:
            return None
        self.outcome.require_one_class("grades")
        given = self.options.grades
        return self.models[model].grades(given) if self.models else Grades.of(given, None)

    @property
    def scoring(self) -> ModelSet:
        hidden = {_HIDDEN + name: model for name, model in self.models.items()}
        found = ModelSet.of(hidden, ColumnOptions())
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
        outcome = tables.resolve(self.outcome)
        if self.outcome.classes == ALL and not self.models:
            for stem in self.options.probability or ["probability"]:
                require_sure_columns(outcome.classes, tables.rows.columns, stem)
        return replace(self, outcome=outcome)._report(tables, add_scores)

    def _report(self, tables: Tables, add_scores: AddScores | None) -> Report:
        by, over = self._segmentations(tables.rows)
        columns = self._predictions(tables.rows)
        subject = self._subject(tables, list(columns), by)
        queries = self._queries(tables, add_scores, columns, by, over)

        _log.info("Comparing the predictions with the labels")
        grid = Grid(
            self.options.bins if self.options.binning == "uniform" else 1,
            bounds=tuple(sorted({b for one in subject.grades.values() for b in one.uppers[:-1]})),
        )
        measured = scan.measure(queries.scan, queries.query, grid)
        further = FurtherScans(queries, measured)
        repeat = further.allow_for_repeats(tables.rows, self.options, subject.grades)
        if self.outcome.weight:
            allow_for_thinning([group.curves for group in measured.groups])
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
            spots = self._search(further, partial(self._labelled, tables, add_scores), by_id=repeat)
        return Report(
            Findings(measured, *given, comparisons, spots, further.migration(subject.grades))
        )

    def _queries(
        self,
        tables: Tables,
        add_scores: AddScores | None,
        columns: Mapping[str, Sequence[str]],
        by: _Segmentations,
        over: str | None,
    ) -> Queries:
        labelled, outcome = self._labelled(tables, add_scores, self.scoring), self.outcome
        sketches = (model.record.sketch_of(outcome.names) for model in self.models.values())
        with_periods = by if over is None or (over,) in by else (*by, (over,))
        known_ids = tuple(sorted(set().union(*sketches)))
        firsts = {name: found[0] for name, found in columns.items()}
        query = scan.TotalsQuery(firsts, outcome, with_periods, known_ids, over)
        if not self.outcome.judges_several:
            return Queries(labelled, query)
        curves = ClassCurves(outcome.classes, columns)
        counts = tally(tables.labelled(), outcome.label)  # before any row is scored
        return ClassQueries(labelled, replace(query, columns=curves.all), curves, counts)

    def _search(
        self,
        further: FurtherScans,
        labelled: Callable[[ModelSet], Frame],
        *,
        by_id: bool,
    ) -> list[dict[str, Any]]:
        """Score again with each row's slices, add up, and look."""
        _log.info("Searching the features for weak spots")
        sliced, found = _adding(self.scoring, Slices), []
        further = replace(further, queries=Queries(labelled(sliced), further.queries.query))
        for run in sliced.runs:
            columns = (f"{run.prefix}probability", f"{run.prefix}slices")
            slicings = cast(Slices, run.columns[-1]).slicings
            found += further.search(*columns, slicings, self.options.tolerance, by_id=by_id)
        return sorted(found, key=lambda spot: -abs(spot["z"]))

    def _subject(self, tables: Tables, columns: list[str], by: _Segmentations) -> Subject:
        """With a model, or by default, `score` is only there to be compared with."""
        warnings = list(tables.warnings)
        if self.models:
            judged = {_reported(name, "probability"): name for name in self.models}
            model_ids = [model.model_id for model in self.models.values()]
        else:
            judged = dict.fromkeys(columns if self.options.probability else columns[-1:], ALONE)
            model_ids = given_scores.model_ids(tables.rows, list(judged))
            if not self.outcome.judges_several:
                warnings += given_scores.warnings_of_likeliest(tables.rows.columns, judged)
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
            table_warnings=warnings,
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

    def _predictions(self, table: Frame) -> dict[str, list[str]]:
        """For each name in the report, its column in the scored table, or each class's."""
        if not self.models:
            return given_scores.columns_of(table.columns, self.options.probability, self.outcome)
        found = {}
        for (name, model), column in product(self.models.items(), ("score", "probability")):
            stem, own = f"{_HIDDEN}{name}_{column}", model.scorer.classes
            by_class = dict(zip(own, class_columns(own, stem), strict=True))
            found[_reported(name, column)] = (
                [by_class[one] for one in self.outcome.classes]
                if self.outcome.judges_several
                else [stem]
            )
        return found


def _adding(models: ModelSet, kind: type[Slices | ClassScores]) -> ModelSet:
    added = ((run, kind.of(ColumnOptions(), run.model)) for run in models.runs)
    return ModelSet(tuple(replace(run, columns=(*run.columns, more)) for run, more in added))


def _reported(model: str, column: str) -> str:
    return column if model == ALONE else f"{model}_{column}"
