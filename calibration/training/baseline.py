"""What the training table looked like, for drift and for reasons."""

import numpy as np
import pandas as pd

from calibration.features import Feature, as_arrow, take_columns
from calibration.features.categories import is_hidden
from calibration.features.feature import UNSEEN
from calibration.forest.arrays import Forest
from calibration.forest.runner import Runner
from calibration.limits import LARGEST
from calibration.logits import row_losses
from calibration.measures.sample import Sample
from calibration.parts.effects import effects
from calibration.parts.record import Baseline, ClassRecord
from calibration.parts.scorer import Scorer, take
from calibration.parts.spread import (
    MOST_SLICES,
    CategorySpread,
    NumberSpread,
    Spread,
    design_effect,
    evenly_by_weight,
    rank_correlations,
)
from calibration.training.design import Design

_DECILES = np.arange(1, 10) / 10
_FINE = np.array([1, 2, *range(5, 100, 5), 98, 99]) / 100
_COMMON_SHARE, _MOST_COMMON = 0.01, 20
_MOSTLY_ONE = 0.5
_MOST_CORRELATED, _CORRELATED_ROWS = 50, 5000
_OWN_BIN_SHARE = 0.05  # of the rows, from which on one number has a bin to itself
_LEAVES_AT_ONCE = 2**21  # rows x trees
_UNREACHED = 1e-9  # the cover of a leaf that no row reaches, in rows
_MOST_ROWS, _FEWEST_ROWS = 20_000, 500
_MOST_VISITS = 200_000_000  # rows x leaves, which take a few tenths of a second


def describe_rows(
    scorer: Scorer,
    design: Design,
    sample: Sample,
    out_of_fold: np.ndarray | None,
    since: float | None = None,
) -> tuple[Baseline, tuple[ClassRecord, ...]]:
    """Compute the baseline for drift, over the sample and the rows that were left out of it.

    Of several classes, the baseline's own deciles are those of each row's likeliest. With
    `since`, only the rows from that time on are described.
    """
    left_out = np.full(len(sample.left_out), sample.feed_weights()[1])
    of_all = np.append(design.feed_weight, left_out)
    described: np.ndarray | slice = slice(None)
    if since is not None:
        assert design.time is not None
        described = np.append(design.time, sample.all_times()[len(design.time) :]) >= since
    of_all /= of_all[described].sum()
    share = of_all[described]
    null_share, unseen_share, spreads, design_effects = {}, {}, {}, {}
    for feature in scorer.features:
        name = feature.name
        values, is_unseen = _with_left_out(feature, design, sample)
        column, is_unseen = values[described], is_unseen[described]
        unseen_share[name] = float(share[is_unseen].sum())
        null_share[name] = round(float(share[np.isnan(column) & ~is_unseen].sum()), 12)
        spreads[name] = _spread(feature, column, share, null_share[name])
        if design.units_repeat:
            bins = spreads[name].bin_of(values[: len(design.unit)])
            design_effects[name] = design_effect(bins, design.unit, of_all[: len(design.unit)])

    probability, expected = _probabilities(scorer, design, sample, out_of_fold)
    probability, expected = probability[:, described], expected[:, described]
    population = design.weight / design.weight.sum()
    classes = []
    for code, name in enumerate(scorer.classes):
        edges, in_bins = _deciles(probability[code], expected[code], share)
        classes.append(ClassRecord(name, float(population @ design.label[code]), edges, in_bins))
    edges, in_bins = _deciles(probability.max(axis=0), expected.max(axis=0), share)
    ids = sample.ids[sample.ids != ""]
    baseline = Baseline(
        null_share,
        unseen_share,
        edges,
        in_bins,
        spreads,
        rows=max(1 / float((share**2).sum()), 1.0),
        design_effects=design_effects,
        repeated_id_share=1 - len(pd.unique(ids)) / len(ids) if len(ids) else None,
        correlations=_correlations(scorer, design),
    )
    return baseline, tuple(classes)


def _correlations(scorer: Scorer, design: Design) -> dict[str, tuple[float, ...]]:
    """Give the rank correlations of the first used numbers, to detect swapped columns later."""
    numbers = [feature for feature in scorer.used if feature.kind == "number"][:_MOST_CORRELATED]
    if len(numbers) < 2:
        return {}
    rows = evenly_by_weight(design.feed_weight, _CORRELATED_ROWS)
    matrix = rank_correlations([design.encoded(feature)[rows] for feature in numbers])
    pairs = zip(numbers, matrix.round(2) + 0.0, strict=True)
    return {feature.name: tuple(row.tolist()) for feature, row in pairs}


def _with_left_out(
    feature: Feature, design: Design, sample: Sample
) -> tuple[np.ndarray, np.ndarray]:
    """Give a feature's numbers, and a mask of unseen categories, for the baseline's rows.

    Those are the sample's rows, and then the left-out ones. An unseen value's number is NaN.
    """
    in_sample = design.encoded(feature)
    column = as_arrow(take_columns(sample.left_out, [feature.name], "feature")[0])
    others, n_unseen = feature.encode(column)
    is_unseen = np.append(
        design.unseen.get(feature, (in_sample <= UNSEEN) & feature.keeps_unseen),
        feature.is_unseen(column) if n_unseen else np.zeros(len(others), bool),
    )
    return feature.without_unseen(np.append(in_sample, others)), is_unseen


def _probabilities(
    scorer: Scorer, design: Design, sample: Sample, out_of_fold: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """Give the `(K, n)` probabilities of the baseline's rows, and those to expect of new rows.

    The second are out of fold where the model has overfitted, and else the same as the first.
    """
    probability = expected = design.predict(scorer)
    if out_of_fold is not None:
        loss_in_sample = design.weight @ row_losses(probability, design.label)
        # A model that has memorised its rows is surer of them than it will be of new ones.
        if loss_in_sample < 0.8 * design.weight @ row_losses(out_of_fold, design.label):
            expected = out_of_fold
    if not len(sample.left_out):
        return probability, expected
    others = scorer.predict(scorer.read(sample.left_out), len(sample.left_out)).probabilities
    return np.append(probability, others, axis=-1), np.append(expected, others, axis=-1)


def _deciles(
    probability: np.ndarray, expected: np.ndarray, share: np.ndarray
) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """Give the probabilities' inner deciles, and the share of the `expected` ones between them."""
    is_scored = ~np.isnan(probability)
    probability, expected = probability[is_scored], expected[is_scored]
    share = share[is_scored] / share[is_scored].sum()
    values, index = np.unique(probability, return_inverse=True)
    last = _last_below(np.cumsum(np.bincount(index, share)), _DECILES)
    edges = (values[last] + values[last + 1]) / 2
    in_bins = np.bincount(np.searchsorted(edges, expected), share, len(edges) + 1)
    return tuple(edges.tolist()), tuple(in_bins.tolist())


def _spread(feature: Feature, column: np.ndarray, share: np.ndarray, null_share: float) -> Spread:
    """Describe one feature's values. `share` is each row's, and adds up to 1."""
    known = ~np.isnan(column)
    values, index = np.unique(np.clip(column[known], -LARGEST, LARGEST), return_inverse=True)
    values = values + 0.0  # one zero, whichever row came first
    by_value = np.bincount(index, share[known], len(values))
    if feature.kind == "category":
        has_text = np.array([not is_hidden(feature.categories[int(code)]) for code in values], bool)
        commonest = np.argsort(-by_value, kind="stable")
        commonest = commonest[has_text[commonest]][:MOST_SLICES]
        common = [
            part for part in by_value[commonest[:_MOST_COMMON]].tolist() if part >= _COMMON_SHARE
        ]
        others = max(round(1 - null_share - sum(common), 12), 0.0)
        return CategorySpread(
            tuple(values[commonest].astype(int).tolist()), (*common, others, null_share)
        )
    if not len(values):
        return NumberSpread((), (0.0, 1.0), (), 0.0, None, 0.0)
    at_or_below = np.cumsum(by_value) / by_value.sum()
    edges, fine_edges = _drift_edges(values, at_or_below), _edges(values, at_or_below, _FINE)
    in_bins = np.bincount(np.searchsorted(edges, values), by_value, len(edges) + 1)
    low, median, high = values[[0, int(np.searchsorted(at_or_below, 0.5)), -1]].tolist()
    return NumberSpread(edges, (*in_bins.tolist(), null_share), fine_edges, low, median, high)


def _last_below(at_or_below: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """Give the indices of the distinct values at the quantile `levels`, but for the largest.

    `at_or_below` is the cumulative share of the sorted distinct values.
    """
    last = np.unique(np.searchsorted(at_or_below, levels * at_or_below[-1] - 1e-12))
    return last[last < len(at_or_below) - 1]


def _edges(values: np.ndarray, at_or_below: np.ndarray, levels: np.ndarray) -> tuple[float, ...]:
    """Give bin edges at the quantile `levels`. Each lies between two distinct values.

    Rounding then cannot move tied rows across an edge.
    """
    last = _last_below(at_or_below, levels)
    if len(values) > 1 and at_or_below[-2] < levels[-1]:  # a common top value gets its own bin
        last = np.union1d(last, [len(values) - 2])
    return tuple(_roundest(*values[index : index + 2].tolist()) for index in last)


def _drift_edges(values: np.ndarray, at_or_below: np.ndarray) -> tuple[float, ...]:
    """Cut at the deciles, and closely on both sides of each common value.

    Where the usual 0 turns into a code such as -999, the rows then change their bin. Where most
    rows have one value, the deciles would all lie on it, so the other rows are cut by themselves.
    """
    shares = np.diff(at_or_below, prepend=0)
    common = np.flatnonzero(shares >= _OWN_BIN_SHARE)
    last = _last_below(at_or_below, _DECILES)
    if len(values) > 1 and shares.max() > _MOSTLY_ONE:
        shares[shares.argmax()] = 0
        last = _last_below(np.cumsum(shares), _DECILES)
    last = np.setdiff1d(last, [*common, *(common - 1)])
    edges = {_roundest(*values[index : index + 2].tolist()) for index in last}
    padded = np.concatenate([[-np.inf], values, [np.inf]])
    for index in common:
        below, value, above = padded[index : index + 3].tolist()
        step = max(1.0, 1e-5 * abs(value))
        if value > -LARGEST:
            edges.add(_roundest(max(below, value - step), value))
        if value < LARGEST:
            edges.add(_roundest(value, min(above, value + step)))
    return tuple(sorted(edges))


def _roundest(low: float, high: float) -> float:
    """Give a number between two others, with as few significant digits as possible.

    >>> _roundest(59, 60), _roundest(1234.5, 1399.9)
    (59.5, 1300.0)
    """
    middles = (float(f"{(low + high) / 2:.{digits}g}") for digits in range(1, 18))
    return next((middle for middle in middles if low < middle < high), low)


def leaf_covers(forest: Forest, design: Design) -> np.ndarray:
    """Give the share of the population that reaches each leaf. Those of one tree add up to 1."""
    runner, weight = Runner(forest), design.weight
    cover = np.zeros(forest.n_leaves)
    step = _LEAVES_AT_ONCE // forest.n_trees
    for start in range(0, len(weight), step):
        rows = slice(start, start + step)
        leaves = runner.leaves(design.columns(forest, rows), len(weight[rows]))
        cover += np.bincount(leaves.ravel(), weight[rows].repeat(forest.n_trees), len(cover))
    return np.maximum(cover / weight.sum(), _UNREACHED / len(weight))


def importances(scorer: Scorer, design: Design) -> dict[str, float]:
    """Give each used feature's mean absolute effect. Of a large sample, a random part stands in."""
    most = np.clip(
        _MOST_VISITS // scorer.forest_head.forest.leaf_value.size, _FEWEST_ROWS, _MOST_ROWS
    )
    rows = np.random.default_rng(0).permutation(len(design.weight))[:most]
    by_feature, _ = effects(scorer, take(design.values(scorer), rows), len(rows))
    means = np.average(np.abs(by_feature), axis=1, weights=design.weight[rows])
    return {feature.name: float(mean) for feature, mean in zip(scorer.used, means, strict=True)}
