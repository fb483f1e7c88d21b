"""Sketch the rows that a model learns from, and notice when it is given them again."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from calibration.checks import FailedCheck
from calibration.measures.reliability import metrics
from calibration.parts import ModelParts, seen
from calibration.parts.scorer import Scorer
from calibration.parts.seen import SeenRows, Sketch, Tally
from calibration.training.design import Design
from calibration.training.given import Origin


def remembered(scorer: Scorer, design: Design, origin: Origin) -> SeenRows:
    """Give the rows that a new model has learnt from: this sample, and those of its parent."""
    known = origin.seen
    if scorer.head.leaf_weight is None:
        known = replace(known, leaves=())
    is_grown_here = origin.parent is None and not origin.is_imported
    if not scorer.has_forest or not (is_grown_here or scorer.own_stages[1].reads_leaves):
        return known
    if not known.forest:
        read = replace(scorer, stages=()).used
        known = SeenRows(tuple(design.features.index(feature) for feature in read))
    if not known.places:
        return known
    hashes = known.hashes(_hashed_columns(design, known))
    sketches = seen.sketches_of(hashes, design.rows.label, design.unit, design.n_classes)
    return replace(known, forest=sketches) if is_grown_here else replace(known, leaves=sketches)


def own_share(sketches: Sequence[Sketch], parent: ModelParts, design: Design) -> float:
    """Give the share of the sample that a parent's `sketches` know, or 0 if it is harmless."""
    if not sketches:
        return 0.0
    record = parent.record
    marks = record.seen.marks(_hashed_columns(design, record.seen))
    counts = pd.DataFrame({"mark": marks, "label": design.rows.label}).value_counts()
    tallies = [Tally(mark, label, rows) for (mark, label), rows in counts.items()]
    lacks_labels = len(sketches) == 1
    fits_better = lacks_labels and record.fits_better(_auc(design.predict(parent.scorer), design))
    share = seen.own_share(sketches, tallies, fits_better)
    return share if share >= seen.TOO_MANY else 0.0


def check_seen(parent: ModelParts, design: Design) -> Iterator[FailedCheck]:
    """Fail where the parent's forest was grown on many of the sample's rows."""
    if share := own_share(parent.record.seen.forest, parent, design):
        yield FailedCheck(
            "seen",
            None,
            f"About {share:.0%} of these rows, with their labels, are those that the forest was "
            "trained on. It is too sure of them, and the calibrator would take that for the truth.",
            "Calibrate on rows that it has not seen, such as a later month's, or a holdout.",
        )


def _hashed_columns(design: Design, known: SeenRows) -> list[np.ndarray]:
    return [design.encoded(design.features[place]) for place in known.places]


def _auc(probability: np.ndarray, design: Design) -> float | None:
    if len(probability) > 1:
        return metrics.of_rows_of_classes(probability, design.label, design.weight)["auc"]
    return metrics.of_rows(probability[0], design.label[0], design.weight)["auc_low"]
