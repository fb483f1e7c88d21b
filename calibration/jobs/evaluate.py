"""`evaluate`: check the settings, score if asked, scan, and make the report."""

import logging
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

from calibration import limits, names, storage
from calibration.display import Result
from calibration.errors import InputError, option
from calibration.evaluation import metrics, scan
from calibration.evaluation.cells import Grid
from calibration.evaluation.further_scans import FurtherScans
from calibration.evaluation.queries import Queries
from calibration.frames import Frame, frame_of
from calibration.frames.labels import Target
from calibration.jobs.labelling import LabelColumns, Tables
from calibration.jobs.score import with_scores
from calibration.report import Report, check_folder, files_in
from calibration.report.findings import Findings, Subject
from calibration.scoring import ALONE, Models, ModelSet
from calibration.scoring.columns import Slices
from calibration.settings import gates
from calibration.settings.gathering import required
from calibration.settings.grades import Grades
from calibration.settings.groups import ColumnOptions, ReportOptions

if TYPE_CHECKING:
    from calibration.jobs.job import Job

# Gives a table with at least the named columns, and those of the scoring.
AddScores = Callable[[ModelSet, Sequence[str]], Frame]
_Segmentations = tuple[tuple[str, ...], ...]
_MOST_MODEL_IDS = 100
_HIDDEN = "__leafcal_model"  # so that no added column takes the name of one of the table's
_log = logging.getLogger("leafcal")


def run(job: "Job") -> Result:
    settings, paths = job.settings, job.model_paths
    folder = required(settings.report, "report")
    if not paths and not settings.reporting.probability:
        raise InputError("Say what to evaluate, with --model, --models or --probability.")
    models = job.models(paths)
    labels = job.label_columns(models.values())
    evaluation = Evaluation(labels, models, settings.reporting)
    check_folder(job.reach(folder))
    scoring, texts = evaluation.scoring, [*labels.ids, *labels.row_keys, *evaluation.segment_names]
    source = job.read_input(scoring.features, texts, evaluation.wanted)
    used = [one.name for one in (scoring.features if settings.reporting.search else scoring.used)]
    tables = job.tables(source, labels, [*used, *evaluation.wanted])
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

    labels: LabelColumns
    models: Models
    options: ReportOptions

    def __post_init__(self) -> None:
        if self.models and self.options.probability:
            raise InputError(f"Give {option('model')} or {option('probability')}, not both.")
        if any(gate.on_segments for gate in self._gates()) and not self.options.by:
            raise InputError(
                f"A gate judges the segments, and there are none.\nAdd {option('by')}."
            )
        for name in self.models or [ALONE]:
            self._grades(name)
        if self.options.search and not self.models:
            raise InputError(f"A search looks through a model's features.\nGive {option('model')}.")
        for model in self.models.values() if self.options.search else ():
            model.spreads("a search")

    def _gates(self) -> list[gates.Gate]:
        return gates.parse(self.options.gate, (*metrics.METRICS, "rows"), self.models)

    def _grades(self, model: str) -> Grades | None:
        if self.options.grades is None:
            return None
        edges = self.models[model].record.baseline.probability_edges if self.models else None
        return Grades.of(self.options.grades, edges)

    @property
    def scoring(self) -> ModelSet:
        hidden = {_HIDDEN + name: model for name, model in self.models.items()}
        return ModelSet.of(hidden, ColumnOptions())

    @property
    def segment_names(self) -> list[str]:
        """Each may be a column: a name can hold a comma."""
        by = [name for text in self.options.by for name in (text, *text.split(","))]
        return [*by, *filter(None, [self.options.over])]

    @property
    def wanted(self) -> list[str]:
        """Every column but the features that the table may be asked for."""
        return [*self.labels.wanted, *self.segment_names, *self.options.probability]

    def run(self, tables: Tables, add_scores: AddScores | None = None) -> Report:
        by, over = self._segmentations(tables.rows)
        columns = self._predictions(tables.rows)
        labelled, target = self._labelled(tables, add_scores, self.scoring)
        sketches = (model.record.sketch_of(target.names) for model in self.models.values())
        with_periods = by if over is None or (over,) in by else (*by, (over,))
        known_ids = tuple(sorted(set().union(*sketches)))
        query = scan.TotalsQuery(columns, target, with_periods, known_ids, over)
        subject = self._subject(tables, list(columns), by)
        _log.info("Adding up the rows")
        grid = Grid(
            self.options.bins if self.options.binning == "uniform" else 1,
            bounds=tuple(sorted({b for one in subject.grades.values() for b in one.uppers[:-1]})),
        )
        queries = Queries(labelled, query)
        measured = scan.measure(queries.scan, query, grid)
        further = FurtherScans(queries, query, measured)
        repeat = further.allow_for_repeats(tables.rows, self.options, subject.grades)
        comparisons = further.compare(list(subject.judged), by_id=repeat)
        spots = None
        if self.options.search:
            spots = self._search(further, partial(self._labelled, tables, add_scores), by_id=repeat)
        return Report(
            Findings(measured, query, subject, self.options, self._gates(), comparisons, spots)
        )

    def _search(
        self,
        further: FurtherScans,
        labelled: Callable[[ModelSet], tuple[Frame, Target]],
        *,
        by_id: bool,
    ) -> list[dict[str, Any]]:
        """Score again with each row's slices, add up, and look."""
        _log.info("Searching the features for weak spots")
        runs = [(run, Slices.of(ColumnOptions(), run.model)) for run in self.scoring.runs]
        sliced = (replace(run, columns=(*run.columns, slices)) for run, slices in runs)
        further = replace(
            further, queries=Queries(labelled(ModelSet(tuple(sliced)))[0], further.query)
        )
        found = []
        for run, slices in runs:
            columns = (f"{run.prefix}probability", f"{run.prefix}slices")
            found += further.search(*columns, slices.slicings, self.options.tolerance, by_id=by_id)
        return sorted(found, key=lambda spot: -abs(spot["z"]))

    def _subject(self, tables: Tables, columns: list[str], by: _Segmentations) -> Subject:
        """With a model, or by default, `score` is only there to be compared with."""
        if self.models:
            judged = {_reported(name, "probability"): name for name in self.models}
            model_ids = [model.model_id for model in self.models.values()]
        else:
            judged = dict.fromkeys(columns if self.options.probability else columns[-1:], ALONE)
            model_ids = _published_by(tables.rows, list(judged))
        grades = {name: found for name, model in judged.items() if (found := self._grades(model))}
        segmented_by = [",".join(group) for group in by]
        return Subject(judged, self.models, model_ids, tables.warnings, segmented_by, grades)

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

    def _labelled(
        self, tables: Tables, add_scores: AddScores | None, models: ModelSet
    ) -> tuple[Frame, Target]:
        rows = tables.rows
        if self.models:
            kept = [name for name in rows.columns if names.has(self.wanted, name)]
            rows = add_scores(models, kept) if add_scores else frame_of(with_scores(rows, models))
        return self.labels.find_in(tables, scored=rows)

    def _predictions(self, table: Frame) -> dict[str, str]:
        """For each name in the report, its column in the scored table."""
        present = table.columns
        if not self.models:
            default = ["score", "probability"] if names.has(present, "score") else ["probability"]
            found = names.find_all(present, self.options.probability or default, "probability")
            return {name: name for name in found}
        return {
            _reported(name, column): f"{_HIDDEN}{name}_{column}"
            for name in self.models
            for column in ("score", "probability")
        }


def _reported(model: str, column: str) -> str:
    return column if model == ALONE else f"{model}_{column}"


def _published_by(table: Frame, columns: Sequence[str]) -> list[str]:
    """The models whose ids stand beside these columns, where leafcal published them."""
    beside = {re.sub("(?i)(probability|score)$", "model_id", name) for name in columns} - {*columns}
    found: set[str] = set()
    for name in filter(partial(names.has, beside), table.columns):
        ids = table.select({"id": table.key([name])}).totals(["id"], {})
        found.update(ids.collect(most=_MOST_MODEL_IDS)["id"])
    return sorted(value for value in found if re.fullmatch("[0-9a-f]{16}", value))
