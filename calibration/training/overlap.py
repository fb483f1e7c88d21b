"""Notice that a model is being calibrated on rows that it has learnt from."""

from itertools import takewhile

import numpy as np
import pandas as pd

from calibration.frames.sample import Sample
from calibration.model.parts import ModelParts
from calibration.model.record import SKETCH_SIZE, overlap_warning
from calibration.spelling import id_hash
from calibration.training.design import Design, hash_rows

_MOSTLY_DISTINCT = 0.9
_FEWEST_MET = 5


def row_sketch(design: Design) -> tuple[int, ...]:
    """The smallest hashes of the rows; none where rows are often equal by chance."""
    hashes = _distinct(design.row_hashes)
    by_unit = pd.DataFrame({"row": design.row_hashes, "unit": design.draw}).drop_duplicates()
    if len(hashes) < _MOSTLY_DISTINCT * len(by_unit):
        return ()
    return tuple(hashes[:SKETCH_SIZE].tolist())


def notes(
    design: Design, sample: Sample, parent: ModelParts, known_ids: tuple[int, ...]
) -> list[str]:
    """A warning where the ids, or else the features, are those of a parent's sketches."""
    record = parent.record
    if known_ids and (met := set(known_ids).intersection(map(id_hash, sample.ids))):
        return [overlap_warning(len(met), len(known_ids))]
    for known_rows, fitted in (
        (record.row_sketch, "the model"),
        (record.leaf_sketch, "the model's regression on the leaves"),
    ):
        if share := _share_met(design, known_rows):
            return [_warning(f"About {share:.0%} of these rows equal", fitted)]
    is_unsketched = parent.scorer.own_stages[1].reads_leaves and not record.leaf_sketch
    if is_unsketched and record.sampling == sample.sampling:
        return [_warning("By their counts, these are the", "the model")]
    return []


def _warning(opening: str, fitted: str) -> str:
    return (
        f"{opening} rows that {fitted} was trained on. "
        "Figures on training rows mislead: calibrate on rows that it has not seen."
    )


def _share_met(design: Design, known_rows: tuple[int, ...]) -> float:
    """The sketch may be older than the last features, which corrections have added."""
    n_features = len(design.features)
    n_added = len([*takewhile(lambda feature: feature.keeps_unseen, design.features[::-1])])
    for width in range(n_features, n_features - n_added - 1, -1) if known_rows else ():
        hashes = _distinct(hash_rows(design.rows.matrix[:, :width]))
        # The sketch holds every training row up to its largest hash, so these are a fair sample.
        sampled = hashes[hashes <= max(known_rows)].tolist()
        met = len(set(known_rows).intersection(sampled))
        if met >= max(_FEWEST_MET, len(sampled) / 4):
            return met / len(sampled)
    return 0.0


def _distinct(hashes: np.ndarray) -> np.ndarray:
    return np.unique(hashes >> np.uint64(11))  # 53 bits, which any JSON reader keeps
