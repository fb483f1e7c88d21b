"""The steps of `train` and `calibrate`: check the settings, draw the sample, fit."""

from collections.abc import Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any

import pandas as pd
import pyarrow as pa
from threadpoolctl import threadpool_limits

from calibration import limits, names
from calibration.calibrators import BY_KIND
from calibration.errors import InputError, option, shown
from calibration.features import Feature, infer
from calibration.features.infer import holds_numbers
from calibration.frames.labels import StrayLabelError, Target
from calibration.model import Model
from calibration.settings.groups import FittingOptions, ForestOptions
from calibration.training import growing, monotone
from calibration.training.adopting import Adoption
from calibration.training.fitting import grow_and_calibrate
from calibration.training.given import FitInputs, checked_params
from calibration.training.growers.base import recoded_class_weights
from calibration.training.rates import can_take_rates
from calibration.workflows.label_columns import LabelColumns
from calibration.workflows.tables import Tables, engine_of


def check(fitting: FittingOptions, forest: ForestOptions | None = None) -> None:
    """Refuse options that cannot work, before any table is read."""
    checked_params(fitting.calibrator, fitting.calibrator_params)
    for name, least, most in (("max_rows", 10, limits.SAMPLE_ROWS), ("seed", 0, 2**31 - 1)):
        value = getattr(fitting, name)
        if not isinstance(value, Integral) or not least <= int(value) <= most:
            raise InputError(
                f"{name} is {shown(value)}.\n"
                f"It must be a whole number from {least} to the limit of {most:,}."
            )
    if forest:
        candidates = growing.candidates(
            forest.forest, dict(forest.forest_params), fitting.seed, fitting.max_rows
        )
        if forest.category_rates not in (True, False):
            raise InputError(
                f"category_rates is {shown(forest.category_rates)}.\nGive True or False."
            )
        monotone.check(forest.monotone, fitting.calibrator)
        if any(forest.monotone.values()):
            monotone.constrain(candidates, [])


def train(
    tables: Tables, labels: LabelColumns, fitting: FittingOptions, forest: ForestOptions
) -> Model:
    labelled, target = labels.find_in(tables)
    offered = _offered(labelled, target, labels.row_keys, fitting)
    categories = names.find_all(offered, forest.category, "category")
    names.find_all(offered, forest.monotone, "monotone feature")
    try:
        inputs = _draw(labelled, target, offered, fitting, tables.warnings)
    except StrayLabelError:
        _refuse_descriptions(labelled, [name for name in offered if name not in categories])
        raise
    sample = inputs.sample
    candidates = growing.candidates(
        forest.forest, dict(forest.forest_params), inputs.seed, len(sample.label)
    )
    with_rates = (
        forest.category_rates and isinstance(forest.forest, str) and can_take_rates(candidates)
    )
    most_kept = limits.RATED_CATEGORIES if with_rates else limits.SPLIT_CATEGORIES
    features = [
        infer(name, column, as_category=name in categories, most_kept=most_kept)
        for name, column in sample.columns.items()
    ]
    _refuse_words(tables.rows, features)
    if any(directions := monotone.in_order(forest.monotone, features)):
        monotone.constrain(candidates, directions)
    for estimator in candidates.estimators:
        weights = recoded_class_weights(estimator.get_params(), sample.classes.means_positive)
        estimator.set_params(**weights)
    # An estimator of the user's is fitted as they would fit it, on their rows in their order.
    keep_order = isinstance(tables.rows, pd.DataFrame) and not isinstance(forest.forest, str)
    with _repeatably():
        return grow_and_calibrate(
            inputs, candidates, features, keep_order=keep_order, with_rates=with_rates
        )


def calibrate(
    tables: Tables,
    labels: LabelColumns,
    fitting: FittingOptions,
    adoption: Adoption,
    correct_by: str | None,
) -> Model:
    method = BY_KIND.get(fitting.calibrator)
    if adoption.is_score_column and method and method.reads_leaves:
        others = [kind for kind, other in BY_KIND.items() if not other.reads_leaves]
        raise InputError(
            f"{fitting.calibrator} reads a forest's leaves, and a column of scores has none.\n"
            f"Choose from auto, {', '.join(others)}."
        )
    labelled, target = labels.find_in(tables)
    columns = engine_of(labelled).column_names(labelled)
    wanted = adoption.columns(_offered(labelled, target, labels.row_keys, fitting))
    found = names.find_all(columns, wanted, "score" if adoption.is_score_column else "feature")
    if adoption.is_score_column:
        target = replace(target, score_column=found[0])
    if correct_by is not None:
        correct_by = names.find(columns, correct_by, "segment")
        if correct_by in (target.label, target.weight):
            raise InputError(
                f"{shown(correct_by)} is the label or the weight, which a new row does not have.\n"
                f"Give {option('correct-by')} a column such as a region or a product."
            )
    drawn = list(dict.fromkeys([*found, *filter(None, [correct_by])]))
    inputs = replace(
        _draw(labelled, target, drawn, fitting, tables.warnings), correct_by=correct_by
    )
    features = adoption.features({name: inputs.sample.columns[name] for name in found})
    _refuse_words(tables.rows, features)
    with _repeatably():
        return adoption.calibrate(inputs, features)


def _offered(table: Any, target: Target, keys: Sequence[str], fitting: FittingOptions) -> list[str]:
    """The columns that have no other role."""
    columns = engine_of(table).column_names(table)
    dropped = names.find_all(columns, fitting.drop, "dropped")
    taken = [
        target.label,
        *filter(None, [target.weight]),
        *target.ids,
        *target.keys,
        *keys,
        *dropped,
    ]
    free = (name for name in columns if not names.has(taken, name))
    return [name for name in free if not names.is_saved_index(name)]


def _draw(
    table: Any,
    target: Target,
    features: Sequence[str],
    fitting: FittingOptions,
    warnings: Sequence[str],
) -> FitInputs:
    if not features:
        raise InputError(
            "No column is left to be a feature.\n"
            f"Check {option('drop')}, {option('id')} and the input."
        )
    limits.check(
        len(features), limits.FEATURES, "features", f"Leave some out with {option('drop')}."
    )
    names.find_all(features, features, "feature")  # refuses names that differ only in case
    seed = int(fitting.seed)
    sample = engine_of(table).draw(table, target, features, int(fitting.max_rows), seed)
    params = checked_params(fitting.calibrator, fitting.calibrator_params)
    return FitInputs(sample, target, fitting.calibrator, params, seed, warnings)


def _repeatably() -> Any:
    """BLAS parts a long sum among its threads, so the last bit would depend on the cores."""
    return threadpool_limits(1, "blas")


def _refuse_words(table: Any, features: Sequence[Feature]) -> None:
    """Stray text may lie outside the sample, and would then stop the first night's scoring."""
    engine = engine_of(table)
    numbers = [feature.name for feature in features if feature.kind == "number"]
    engine.refuse_words(table, names.find_all(engine.column_names(table), numbers, "feature"))


def _refuse_descriptions(table: Any, columns: Sequence[str]) -> None:
    """A third label may be one cell of a row of words under the header. Say that instead."""
    engine = engine_of(table)
    first = zip(columns, zip(*engine.first_rows(table, columns, 1000), strict=True), strict=True)
    engine.refuse_words(table, [name for name, values in first if holds_numbers(pa.array(values))])
