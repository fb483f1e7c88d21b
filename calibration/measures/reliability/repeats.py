"""Chance where ids repeat: the rows of one unit are not independent.

Adding up a unit's residuals before squaring them gives a variance that allows for this. Its ratio
to the same sum over single rows is the *design effect* (Kish 1965), by which a variance is
multiplied. It is 6 where each row stands six times, and near 1 for unrelated rows. A few large
units may all lie in one bin, grade or slice, so each of those has its own. A segment with
quantile or logit bins of its own takes that of the whole table's nearest bin.

The sums come from the scan's `UnitSample`, which is all of a small table. Where it has only a few
units of a segment, bin or slice, the effect is at least that of the group around it.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from calibration.logits import logit
from calibration.measures.reliability import ranking, segments
from calibration.measures.reliability.curve import NEAREST, Curve, DesignEffects, Edges
from calibration.measures.reliability.measured import Group, Measured
from calibration.measures.reliability.query import Rows
from calibration.measures.unit_sample import SampledRows, Units

_FEW_UNITS = 20


def unit_terms(units: Units, residual: np.ndarray, variance: np.ndarray) -> dict[str, np.ndarray]:
    """Give what each sampled row adds to the sums that `design_effect` takes.

    `variance` is that of the row's residual, if its prediction is true.
    """
    stands_for, others = units.sample.stands_for, units.size - 1
    return {
        "row_squares": stands_for * residual**2,
        "unit_squares": stands_for * residual * units.total(residual),
        "crowded_squares": stands_for * others * residual**2,
        "row_variance": stands_for * variance,
        "crowded_variance": stands_for * others * variance,
        "units": 1 / units.size,
    }


def design_effect(sums: pd.DataFrame, if_few_units: float | np.ndarray = 1.0) -> np.ndarray:
    """Give the design effect of each line of sums of `unit_terms`.

    It is never below 1, which would claim more than the rows show. Large units that happen to have
    no event have small residuals, and would pass for light ones. So their rows' correlation is
    also applied to the variance that the predictions expect.
    """
    with np.errstate(invalid="ignore", divide="ignore"):
        seen = sums["unit_squares"] / sums["row_squares"]
        correlation = (sums["unit_squares"] - sums["row_squares"]) / sums["crowded_squares"]
        correlation = np.where(sums["crowded_squares"] > 0, np.minimum(correlation, 1.0), 0.0)
        expected = 1 + correlation * sums["crowded_variance"] / sums["row_variance"]
    least = np.where(sums["units"] < _FEW_UNITS, if_few_units, 1.0)
    return np.asarray(np.fmax(np.fmax(seen, expected), least))


class _RowFigures(NamedTuple):
    """The sampled rows in one curve. `influence` is on AUC, and `top` is the top of the cell."""

    residual: np.ndarray
    variance: np.ndarray
    influence: np.ndarray
    logit: np.ndarray
    top: np.ndarray


def allow_for_repeats(measured: Measured, edges: Mapping[str, Edges]) -> None:
    """Give every curve its design effects, overall and in the bins of its `edges`."""
    sample = measured.sample
    weight = Rows(measured.query, sample.rows).weight
    segmentations = [measured.groups[:1]]
    for by in measured.query.by:
        segmentations.append([group for group in measured.groups if group.columns == by])
    indices = [_group_index(sample, groups) for groups in segmentations]

    for name, (prediction, label) in measured.sampled_curves().items():
        whole = measured.whole[name]
        cell = whole.index_of(prediction)
        figures = _RowFigures(
            residual=weight * (label - prediction),
            variance=weight**2 * prediction * (1 - prediction),
            influence=weight * ranking.auc_influence(whole)[label, cell],
            logit=logit(prediction.clip(NEAREST, 1 - NEAREST), 0.0),
            top=whole.high[cell],
        )
        for groups, index in zip(segmentations, indices, strict=True):
            curves = [group.curves[name] for group in groups]
            _set_effects(curves, index, sample, figures, edges[name], whole.effects)


def _group_index(sample: SampledRows, groups: Sequence[Group]) -> np.ndarray:
    """Give each sampled row's index among the groups of one segmentation."""
    index = np.zeros(len(sample.rows), np.int64)
    if groups[0].columns:
        rows = segments.by_segment(sample.rows, groups[0].columns)
        for number, group in enumerate(groups):
            index[rows.get(group.values, [])] = number
    return index


def _set_effects(
    curves: Sequence[Curve],
    group: np.ndarray,
    sample: SampledRows,
    rows: _RowFigures,
    edges: Edges,
    of_table: DesignEffects,
) -> None:
    """Set the effects of the curves of one segmentation. `group` is each row's index among them."""
    if sample.is_complete:
        of_table = DesignEffects()
    units, n_groups = Units(sample, group), len(curves)
    of_level = _sums(unit_terms(units, rows.residual, rows.variance), group, n_groups)
    of_rank = _sums(unit_terms(units, rows.influence, rows.variance), group, n_groups)
    level, rank = design_effect(of_level, of_table.level), design_effect(of_rank, of_table.rank)
    unit_rows = 1 + (of_level["crowded_variance"] / of_level["row_variance"]).fillna(0.0)

    centred = rows.logit - np.array([curve.mean_logit() for curve in curves])[group]
    of_slope = _sums(unit_terms(units, rows.residual * centred, rows.variance), group, n_groups)
    uncentred = np.bincount(group, sample.stands_for * (rows.residual * rows.logit) ** 2, n_groups)
    has_spread = of_slope["row_squares"] > 1e-9 * uncentred
    slope = np.where(has_spread, of_slope["unit_squares"] / of_slope["row_squares"], 1.0)
    slope = np.maximum(slope, np.where(of_slope["units"] < _FEW_UNITS, of_table.slope, 1.0))

    by_bin = {}
    for binning, inner_edges in edges.items():
        n_bins = len(inner_edges) + 1
        index = group * n_bins + np.searchsorted(inner_edges, rows.top)
        terms = unit_terms(Units(sample, index), rows.residual, rows.variance)
        if_few_units = 1.0 if sample.is_complete else np.repeat(level, n_bins)
        effects = design_effect(_sums(terms, index, n_groups * n_bins), if_few_units)
        by_bin[binning] = effects.reshape(n_groups, n_bins)

    for number, curve in enumerate(curves):
        curve.effects = DesignEffects(
            level=float(level[number]),
            slope=float(slope[number]),
            rank=float(rank[number]),
            unit_rows=float(unit_rows[number]),
            edges=edges,
            by_bin={binning: effects[number] for binning, effects in by_bin.items()},
        )


def _sums(terms: Mapping[str, np.ndarray], group: np.ndarray, n_groups: int) -> pd.DataFrame:
    return pd.DataFrame({name: np.bincount(group, term, n_groups) for name, term in terms.items()})
