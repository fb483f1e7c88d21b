"""The steps of `evaluate`: check the settings, score if asked, scan, and make the report."""

import logging
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, get_args

from calibration import limits, names
from calibration.errors import InputError, option, shown, suggestion
from calibration.evaluation import metrics, scan
from calibration.evaluation.cells import Grid
from calibration.frames.labels import Target
from calibration.report import Report
from calibration.report.findings import Findings, Subject
from calibration.scoring import ModelSet
from calibration.settings import gates
from calibration.settings.grades import Grades
from calibration.settings.groups import Binning, ColumnOptions, ReportOptions
from calibration.workflows import searching
from calibration.workflows.further_scans import FurtherScans
from calibration.workflows.label_columns import LabelColumns
from calibration.workflows.models import ALONE, Models
from calibration.workflows.tables import Tables, engine_of

# Gives a table with at least the named columns, and those of the scoring.
AddScores = Callable[[ModelSet, Sequence[str]], Any]
_Segmentations = tuple[tuple[str, ...], ...]
_MOST_MODEL_IDS = 100
_HIDDEN = "__leafcal_model"  # so that no added column takes the name of one of the table's
_log = logging.getLogger("leafcal")


@dataclass(frozen=True)
class Evaluation:
    """What to evaluate, before any table is read. Making one checks the options."""

    labels: LabelColumns
    models: Models
    options: ReportOptions

    def __post_init__(self) -> None:
        binning, bins = self.options.binning, self.options.bins
        if self.models and self.options.probability:
            raise InputError(f"Give {option('model')} or {option('probability')}, not both.")
        if binning not in (known := get_args(Binning)):
            raise InputError(f"Unknown binning {shown(binning)}.\n{suggestion(binning, known)}")
        if not isinstance(bins, Integral) or bins < 1:
            raise InputError(f"bins is {shown(bins)}.\nGive a whole number, 1 or more.")
        limits.check(bins, limits.BINS, "bins", "Ask for fewer.")
        tolerance = self.options.tolerance
        if not isinstance(tolerance, Real) or not 0 < tolerance <= 1:
            raise InputError(
                f"tolerance is {shown(tolerance)}.\n"
                "Give a share above 0 and at most 1, such as 0.1."
            )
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
        return gates.parse(self.options.gate, (*metrics.NAMES, "rows"), self.models)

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
        engine = engine_of(tables.rows)
        by, over = self._segmentations(tables.rows)
        columns = self._predictions(tables.rows)
        labelled, target = self._labelled(tables, self.scoring, add_scores)
        sketches = (model.record.sketch_of(target.names) for model in self.models.values())
        with_periods = by if over is None or (over,) in by else (*by, (over,))
        known_ids = tuple(sorted(set().union(*sketches)))
        query = scan.TotalsQuery(columns, target, with_periods, known_ids, over)
        subject = self._subject(tables, list(columns), by)
        _log.info("Adding up the rows")
        grid = Grid(
            int(self.options.bins) if self.options.binning == "uniform" else 1,
            bounds=tuple(sorted({b for one in subject.grades.values() for b in one.uppers[:-1]})),
        )
        measured = scan.measure(engine.scanner(labelled, query), query, grid)
        further = FurtherScans(labelled, query, measured)
        repeat = further.allow_for_repeats(tables.rows, self.options, subject.grades)
        comparisons = further.compare(list(subject.judged), by_id=repeat)
        spots = None
        if self.options.search:
            scoring = searching.with_slices(self.scoring)
            sliced, _ = self._labelled(tables, scoring, add_scores)
            spots = searching.search(
                sliced, scoring, query, measured, self.options.tolerance, by_id=repeat
            )
        return Report(
            Findings(measured, query, subject, self.options, self._gates(), comparisons, spots)
        )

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

    def _segmentations(self, table: Any) -> tuple[_Segmentations, str | None]:
        """`by` and `over`, as the table spells them. A comma parts names, unless it is in one."""
        engine = engine_of(table)
        present = engine.column_names(table)
        asked = (
            [text] if names.has(present, text) else text.split(",") for text in self.options.by
        )
        found = dict.fromkeys(tuple(names.find_all(present, group, "segment")) for group in asked)
        over = self.options.over and names.find(present, self.options.over, "period")
        for group in [*found, *([(over,)] if over else [])]:  # an id shows in the first rows
            first_rows = engine.first_rows(table, group, 2 * limits.SEGMENTS)
            scan.check_segments(group, len(set(first_rows)), over)
        return tuple(found), over or None

    def _labelled(
        self, tables: Tables, scoring: ModelSet, add_scores: AddScores | None
    ) -> tuple[Any, Target]:
        engine, rows = engine_of(tables.rows), tables.rows
        if self.models:
            kept = [name for name in engine.column_names(rows) if names.has(self.wanted, name)]
            rows = add_scores(scoring, kept) if add_scores else engine.score(rows, scoring)
        return self.labels.find_in(tables, scored=rows)

    def _predictions(self, table: Any) -> dict[str, str]:
        """For each name in the report, its column in the scored table."""
        present = engine_of(table).column_names(table)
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


def _published_by(table: Any, columns: Sequence[str]) -> list[str]:
    """The models whose ids stand beside these columns, where leafcal published them."""
    engine = engine_of(table)
    present = engine.column_names(table)
    beside = {re.sub("(?i)(probability|score)$", "model_id", name) for name in columns} - {*columns}
    found = {
        value
        for name in present
        if names.has(beside, name)
        for value in engine.distinct(table, name, _MOST_MODEL_IDS)
    }
    return sorted(value for value in found if re.fullmatch("[0-9a-f]{16}", value))
