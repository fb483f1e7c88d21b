"""The steps of `evaluate`: check the settings, score if asked, scan, and make the report."""

import logging
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, get_args

from calibration import limits
from calibration.engine.scoring import Scoring
from calibration.errors import InputError, option, shown, suggestion
from calibration.model.parts import ModelParts
from calibration.options.shared import Binning, ColumnOptions, ReportOptions
from calibration.reliability import metrics, scan
from calibration.reliability.bins import edges_of
from calibration.reliability.cells import Grid
from calibration.report import Report
from calibration.report.findings import Findings, Subject
from calibration.values import gates, names
from calibration.values.labels import Target
from calibration.workflows.label_columns import LabelColumns
from calibration.workflows.tables import Tables, engine_of

# Gives a table with at least the named columns, and those of the scoring.
AddScores = Callable[[Scoring, Sequence[str]], Any]
_MOST_MODEL_IDS = 100
_PREFIX = "__leafcal_model_"
_log = logging.getLogger("leafcal")


@dataclass(frozen=True)
class Evaluation:
    """What to evaluate, before any table is read. Making one checks the options."""

    labels: LabelColumns
    model: ModelParts | None
    options: ReportOptions

    def __post_init__(self) -> None:
        binning, bins = self.options.binning, self.options.bins
        if self.model is not None and self.options.probability:
            raise InputError(f"Give {option('model')} or {option('probability')}, not both.")
        if binning not in (known := get_args(Binning)):
            raise InputError(f"Unknown binning {shown(binning)}.\n{suggestion(binning, known)}")
        if not isinstance(bins, Integral) or bins < 1:
            raise InputError(f"bins is {shown(bins)}.\nGive a whole number, 1 or more.")
        limits.check(bins, limits.BINS, "bins", "Ask for fewer.")
        self._gates()

    def _gates(self) -> list[gates.Gate]:
        return gates.parse(self.options.gate, (*metrics.NAMES, "rows"))

    @property
    def scoring(self) -> Scoring:
        return Scoring.of({_PREFIX: self.model} if self.model else {}, ColumnOptions())

    @property
    def segment_names(self) -> list[str]:
        """Each may be a column: a name can hold a comma."""
        return [name for text in self.options.by for name in (text, *text.split(","))]

    @property
    def wanted(self) -> list[str]:
        """Every column but the features that the table may be asked for."""
        return [*self.labels.wanted, *self.segment_names, *self.options.probability]

    def run(self, tables: Tables, add_scores: AddScores | None = None) -> Report:
        engine = engine_of(tables.rows)
        by = self._segmentations(tables.rows)
        scored, columns = self._with_predictions(tables.rows, add_scores)
        labelled, target = self.labels.find_in(replace(tables, rows=scored))
        query = scan.TotalsQuery(columns, target, by, self._id_sketch(target))
        _log.info("Adding up the rows")
        grid = Grid(int(self.options.bins) if self.options.binning == "uniform" else 1)
        measured = scan.measure(engine.scanner(labelled, query), query, grid)
        self._allow_for_repeats(tables.rows, labelled, query, measured)

        # With a model, or by default, `score` is only there to be compared with.
        judged = list(columns) if self.options.probability else list(columns)[-1:]
        model_ids = [self.model.model_id] if self.model else _published_by(tables.rows, judged)
        subject = Subject(judged, self.model, model_ids, tables.warnings)
        return Report(Findings(measured, query, subject, self.options, self._gates()))

    def _segmentations(self, table: Any) -> tuple[tuple[str, ...], ...]:
        """A comma parts the names of a segmentation, unless the whole text is a column's name."""
        engine = engine_of(table)
        present = engine.column_names(table)
        asked = (
            [text] if names.has(present, text) else text.split(",") for text in self.options.by
        )
        found = dict.fromkeys(tuple(names.find_all(present, group, "segment")) for group in asked)
        for group in found:  # an id given as a segment shows in the first rows
            first_rows = engine.first_rows(table, group, 2 * limits.SEGMENTS)
            scan.check_segments(group, len(set(first_rows)))
        return tuple(found)

    def _with_predictions(
        self, table: Any, add_scores: AddScores | None
    ) -> tuple[Any, dict[str, str]]:
        """The table, and for each name in the report its column there."""
        engine = engine_of(table)
        present = engine.column_names(table)
        if self.model is None:
            default = ["score"] * names.has(present, "score") + ["probability"]
            found = names.find_all(present, self.options.probability or default, "probability")
            return table, {name: name for name in found}
        kept = [name for name in present if names.has(self.wanted, name)]
        scored = add_scores(self.scoring, kept) if add_scores else engine.score(table, self.scoring)
        return scored, {name: _PREFIX + name for name in ("score", "probability")}

    def _allow_for_repeats(
        self, unscored: Any, labelled: Any, query: scan.TotalsQuery, measured: scan.Measured
    ) -> None:
        """The ids are read from the unscored rows, so that unique ones run no model again."""
        engine, ids = engine_of(labelled), query.target.ids
        curves = list(measured.groups[0].curves.values())
        has_ids = ids and set(ids) <= set(engine.column_names(unscored))
        if has_ids and engine.ids_repeat(unscored, ids, int(curves[0].rows.sum())):
            _log.info("Ids repeat: adding up the rows of each, to measure chance")
            bins, binning = int(self.options.bins), self.options.binning
            inner_edges = [edges_of(curve, bins, binning)[1:-1] for curve in curves]
            by_id = engine.totals_by_id(labelled, query, measured.classes, inner_edges)
            scan.allow_for_repeats(measured, query, by_id, inner_edges)

    def _id_sketch(self, target: Target) -> tuple[int, ...]:
        return self.model.record.sketch_of(target.ids) if self.model else ()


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
