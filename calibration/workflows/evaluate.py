"""The steps of `evaluate`: check the settings, score if asked, scan, and make the report."""

import logging
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any, get_args

from calibration import limits
from calibration.errors import InputError, option, shown, suggestion
from calibration.model import Model
from calibration.reliability import metrics, scan
from calibration.reliability.bins import Binning, edges_of
from calibration.reliability.cells import Grid
from calibration.report import Report
from calibration.values import gates, names
from calibration.values.labels import Target
from calibration.values.names import OneOrMany
from calibration.workflows.labelled_table import Labelling, engine_of

# Gives a table with at least the named columns, and the model's under the given prefix.
AddScores = Callable[[Sequence[str], str], Any]
_MOST_MODEL_IDS = 100
_PREFIX = "__leafcal_own_"
_log = logging.getLogger("leafcal")


@dataclass(frozen=True)
class Evaluation:
    """The settings of `evaluate`. Making one checks them."""

    labelling: Labelling
    model: Model | None
    probability: OneOrMany
    by: OneOrMany
    bins: int
    binning: Binning
    gate: OneOrMany
    warnings: Sequence[str] = ()  # about the table

    def __post_init__(self) -> None:
        if self.model is not None and names.as_list(self.probability):
            raise InputError(f"Give {option('model')} or {option('probability')}, not both.")
        if self.binning not in (known := get_args(Binning)):
            raise InputError(
                f"Unknown binning {shown(self.binning)}.\n{suggestion(self.binning, known)}"
            )
        if not isinstance(self.bins, Integral) or self.bins < 1:
            raise InputError(f"bins is {shown(self.bins)}.\nGive a whole number, 1 or more.")
        limits.check(self.bins, limits.BINS, "bins", "Ask for fewer.")
        self._gates()

    def _gates(self) -> list[gates.Gate]:
        return gates.parse(names.as_list(self.gate), (*metrics.NAMES, "rows"))

    def run(self, table: Any, add_scores: AddScores | None = None) -> Report:
        engine = engine_of(table)
        present = engine.column_names(table)
        by, asked = self._by(present), names.as_list(self.probability)
        for group in by:  # an id given as a segment shows in the first rows
            scan.check_segments(
                group, len(set(engine.first_rows(table, group, 2 * limits.SEGMENTS)))
            )
        unscored = table
        if self.model is None:
            default = ["score"] * names.has(present, "score") + ["probability"]
            columns = {
                name: name for name in names.find_all(present, asked or default, "probability")
            }
        else:
            columns = {name: _PREFIX + name for name in ("score", "probability")}
            kept = [name for name in present if names.has(self.wanted(), name)]
            table = (
                add_scores(kept, _PREFIX)
                if add_scores
                else engine.score(table, self.model, _PREFIX, False)
            )
        labelled, target = self.labelling.apply(table, self.model)
        question = scan.Question(columns, target, by, self._id_sketch(target))
        _log.info("Adding up the rows")
        grid = Grid(int(self.bins) if self.binning == "uniform" else 1)
        measured = scan.measure(engine.scanner(labelled, question), question, grid)
        n_rows = int(measured.groups[0].curves[next(iter(columns))].rows.sum())
        if (
            target.ids
            and set(target.ids) <= set(present)
            and engine.ids_repeat(unscored, target.ids, n_rows)
        ):
            _log.info("Ids repeat: adding up the rows of each, to measure chance")
            curves = measured.groups[0].curves.values()
            inner_edges = [edges_of(curve, int(self.bins), self.binning)[1:-1] for curve in curves]
            by_id = engine.totals_by_id(labelled, question, measured.classes, inner_edges)
            scan.allow_for_repeats(measured, question, by_id, inner_edges)
        # With a model, or by default, `score` is only there to be compared with.
        judged = list(columns) if asked else list(columns)[-1:]
        model_ids = [self.model.model_id] if self.model else _published_by(unscored, judged)
        return Report(
            measured,
            question,
            int(self.bins),
            self.binning,
            self.model,
            model_ids,
            judged,
            self._gates(),
            self.warnings,
        )

    def wanted(self) -> list[str]:
        """Every column but the features that the table may be asked for."""
        own, model = self.labelling, self.model
        ids = names.as_list(own.id) or (model._record.ids if model else ())
        by = [part for text in names.as_list(self.by) for part in (text, *text.split(","))]
        keys = [key for key, _ in own.keys(model)]
        weight = [own.weight] if own.weight else []
        return [own.label_name(model), *weight, *ids, *keys, *by, *names.as_list(self.probability)]

    def _by(self, present: list[str]) -> tuple[tuple[str, ...], ...]:
        """A comma parts the names of a segmentation, unless the whole text is a column's name."""
        groups = (
            [text] if names.has(present, text) else text.split(",")
            for text in names.as_list(self.by)
        )
        return tuple(
            dict.fromkeys(tuple(names.find_all(present, own, "segment")) for own in groups)
        )

    def _id_sketch(self, target: Target) -> tuple[int, ...]:
        """The model's, if these rows are known by the same ids."""
        if self.model is None:
            return ()
        record = self.model._record
        ours, theirs = ([names.folded(name) for name in own] for own in (target.ids, record.ids))
        return record.id_sketch if ours == theirs else ()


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
