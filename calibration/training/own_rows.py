"""Sketch the rows that a model learns from, and notice when it is given them again."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from calibration.checks import FailedCheck
from calibration.parts import ModelParts
from calibration.parts.record import OwnShares
from calibration.parts.scorer import Scorer
from calibration.parts.seen import UNMARKED, SeenRows, Tally, sketches_of
from calibration.timing import Periods
from calibration.training.design import Design
from calibration.training.fit_inputs import Origin

_A_SECOND = 1 / 86_400


def seen_rows(scorer: Scorer, design: Design, origin: Origin) -> SeenRows:
    """Sketch the rows that a new model was trained on: this sample's, and its parent's."""
    seen = origin.seen
    if scorer.head.leaf_weight is None:
        seen = replace(seen, leaves=())
    is_grown_here = origin.parent is None and not origin.is_imported
    _, calibrator, _ = scorer.own_stages
    if not scorer.has_forest or not (is_grown_here or calibrator.reads_leaves):
        return seen
    if not seen.forest:
        read_by_forest = replace(scorer, stages=()).used
        seen = SeenRows(tuple(design.features.index(feature) for feature in read_by_forest))
    if not seen.places:
        return seen
    hashes = seen.hashes(_hashed_columns(design, seen))
    sketches = sketches_of(hashes, design.rows.label, design.unit, design.n_classes)
    if is_grown_here:
        return replace(seen, forest=sketches)
    return replace(seen, leaves=sketches)


def own_shares(parent: ModelParts, design: Design) -> OwnShares:
    """Estimate the shares of the sample that a parent's forest and leaf weights were fitted on."""
    seen = parent.record.seen
    if not (seen.forest or seen.leaves):
        return OwnShares(0.0, 0.0)
    tallies = _tallies(seen.marks(_hashed_columns(design, seen)), design.rows.label)
    auc = None
    if seen.lacks_labels:
        figures = design.figures(design.predict(parent.scorer))
        auc = figures.get("auc_low", figures["auc"])  # several classes have no interval
    return parent.record.own_shares(tallies, auc)


def last_own_time(parent: ModelParts, design: Design) -> float:
    """Find the time of the last row that a parent's forest or leaves learnt from, by its sketches.

    Each period is judged by itself, so that many later rows cannot hide the forest's own. If
    none is found, it lies just before all of these rows.
    """
    assert design.time is not None
    seen, before_all = parent.record.seen, float(design.time.min()) - _A_SECOND
    if not (seen.forest or seen.leaves):
        return before_all
    marks, periods = seen.marks(_hashed_columns(design, seen)), Periods.of(design.time)
    period = periods.index(design.time)
    for index in reversed(range(len(periods))):
        rows = period == index
        tallies = _tallies(marks[rows], design.rows.label[rows])
        # Old formats' sketches lack labels, and with no AUC they match nothing.
        if any(parent.record.own_shares(tallies, auc=None)):
            return float(design.time[rows & (marks != UNMARKED)].max())
    return before_all


def _tallies(marks: np.ndarray, label: np.ndarray) -> list[Tally]:
    counts = pd.DataFrame({"mark": marks, "label": label}).value_counts()
    return [Tally(mark, code, rows) for (mark, code), rows in counts.items()]


def check_seen(shares: OwnShares) -> Iterator[FailedCheck]:
    """Fail where the parent's forest was grown on many of the sample's rows."""
    if shares.forest:
        yield FailedCheck(
            "seen",
            None,
            f"About {shares.forest:.0%} of these rows, with their labels, are those that the "
            "forest was trained on. It is too sure of them, and the calibrator would take that "
            "for the truth.",
            "Calibrate on rows that it has not seen, such as a later month's, or a holdout.",
        )


def _hashed_columns(design: Design, seen: SeenRows) -> list[np.ndarray]:
    """Give the sample's numbers for the features that the sketches hash."""
    return [design.encoded(design.features[index]) for index in seen.places]
