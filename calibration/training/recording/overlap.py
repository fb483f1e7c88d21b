"""Notice that a model is being calibrated on the rows that its forest was grown on."""

import numpy as np

from calibration.model import sketch
from calibration.training.design import Design

_MOSTLY_DISTINCT = 0.9
_FEWEST_MET = 5


def row_sketch(design: Design) -> tuple[int, ...]:
    """The smallest hashes of the rows; none where rows are often equal by chance."""
    hashes = _distinct_hashes(design)
    if len(hashes) < _MOSTLY_DISTINCT * len(design.label):
        return ()
    return tuple(hashes[: sketch.SIZE].tolist())


def notes(
    design: Design, ids: np.ndarray, known_ids: tuple[int, ...], known_rows: tuple[int, ...]
) -> list[str]:
    """A warning where the ids, or else the features, are those of a parent's sketches."""
    if known_ids:
        met = set(known_ids).intersection(map(sketch.id_hash, ids))
        if met:
            return [sketch.overlap_warning(len(met), len(known_ids))]
    hashes = _distinct_hashes(design).tolist()
    largest_known = max(known_rows, default=-1)
    # The sketch holds every training row up to its largest hash, so these are a fair sample.
    sampled = [value for value in hashes if value <= largest_known]
    met = set(known_rows).intersection(sampled)
    if len(met) < max(_FEWEST_MET, len(sampled) / 4):
        return []
    return [
        f"About {len(met) / len(sampled):.0%} of these rows equal rows that the model was trained "
        "on. Figures on training rows mislead: calibrate on rows that the forest has not seen."
    ]


def _distinct_hashes(design: Design) -> np.ndarray:
    return np.unique(design.row_hashes >> np.uint64(11))  # 53 bits, which any JSON reader keeps
