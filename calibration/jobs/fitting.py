"""The steps of `train` and `calibrate` on any table: check the settings, draw the sample, fit."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd
import pyarrow as pa
from threadpoolctl import threadpool_limits

from calibration import limits, names, storage
from calibration.calibrators import methods_for
from calibration.errors import InputError, listed, option, shown
from calibration.features import Feature, infer
from calibration.features.infer import holds_numbers
from calibration.frames import Frame
from calibration.frames.labels import StrayLabelError, Target
from calibration.frames.sample import draw
from calibration.importers import fitted
from calibration.importers.base import refuse_features
from calibration.importers.files import load_booster
from calibration.importers.sklearn.pipeline import SklearnPipeline, has_steps, last_step
from calibration.jobs.labelling import ALL, LabelColumns, Tables
from calibration.model import Model, parts_of
from calibration.settings.grades import Grades, word_for
from calibration.settings.groups import FittingOptions, ForestOptions
from calibration.spelling import find_class
from calibration.training import growing, monotone
from calibration.training.adopting import Adoption, OfImported, OfModel
from calibration.training.fitting import grow_and_calibrate
from calibration.training.given import FitInputs, checked_params
from calibration.training.growers.base import ForestCandidates, Task, recoded_class_weights
from calibration.training.rates import can_take_rates
from calibration.training.score_column import OfScoreColumn, OfScoreColumns


def check(
    labels: LabelColumns, fitting: FittingOptions, forest: ForestOptions | None = None
) -> None:
    """Refuse options that cannot work. With listed classes, that needs no table."""
    checked_params(fitting.calibrator, fitting.calibrator_params)
    labels.require_labels()
    if labels.has_several and labels.options.positive is not None:
        find_class(labels.options.positive, labels.classes)
    if fitting.grades is not None:
        labels.require_one_class("grades")
        if not word_for(fitting.grades):
            Grades.of(fitting.grades, None)
    known = ["auto", *methods_for(several_classes=labels.has_several)]
    if fitting.calibrator not in known and labels.classes != ALL:
        raise InputError(
            f"{fitting.calibrator} is not for {'several' if labels.has_several else 'two'} "
            f"classes.\nChoose from {', '.join(known)}."
        )
    if not forest:
        return
    candidates = _candidates(forest, labels, fitting.seed, fitting.max_rows)
    monotone.check(forest.monotone, fitting.calibrator, several_classes=labels.has_several)
    if any(forest.monotone.values()):
        monotone.constrain(candidates, [])


def _candidates(
    forest: ForestOptions, labels: LabelColumns, seed: int, n_rows: int
) -> ForestCandidates:
    task = Task(seed, n_rows, len(labels.classes) if labels.has_several else 2)
    return growing.candidates(forest.forest, dict(forest.forest_params), task)


def train(
    tables: Tables, labels: LabelColumns, fitting: FittingOptions, forest: ForestOptions
) -> Model:
    check(labels := labels.counted(tables), fitting, forest)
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
    if absent := sample.absent_classes:
        raise InputError(
            f"No training row has the class {listed(absent)}, so nothing can be learnt of it.\n"
            f"Leave it out of {option('classes')}, or check the label and any holdout."
        )
    candidates = _candidates(forest, labels, inputs.seed, len(sample.label))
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
        weights = recoded_class_weights(
            estimator.get_params(), sample.classes.code_of, sample.classes.count
        )
        estimator.set_params(**weights)
    # An estimator of the user's is fitted as they would fit it, on their rows in their order.
    keep_order = isinstance(tables.rows.table, pd.DataFrame) and not isinstance(forest.forest, str)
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
    keep_ranking: bool,
) -> Model:
    labels = adoption_labels(labels.counted(tables), fitting, adoption)
    methods = methods_for(several_classes=labels.has_several)
    method = methods.get(fitting.calibrator)
    reorders = {
        "several classes": labels.has_several,
        option("correct-by"): correct_by is not None,
        f"the calibrator {fitting.calibrator}": method and method.reads_leaves,
    }
    if keep_ranking and (cause := next(filter(reorders.get, reorders), None)):
        raise InputError(f"{option('keep-ranking')} cannot hold with {cause}.\nLeave it out.")
    if adoption.n_score_columns and method and method.reads_leaves:
        others = [kind for kind, other in methods.items() if not other.reads_leaves]
        raise InputError(
            f"{fitting.calibrator} reads a forest's leaves, and a column of scores has none.\n"
            f"Choose from auto, {', '.join(others)}."
        )
    labelled, target = labels.find_in(tables)
    columns = labelled.columns
    wanted = adoption.columns(_offered(labelled, target, labels.row_keys, fitting))
    found = names.find_all(columns, wanted, "score" if adoption.n_score_columns else "feature")
    if adoption.n_score_columns:
        target = replace(target, score_columns=tuple(found[: adoption.n_score_columns]))
    if correct_by is not None:
        correct_by = names.find(columns, correct_by, "segment")
        if correct_by in (target.label, target.weight):
            raise InputError(
                f"{shown(correct_by)} is the label or the weight, which a new row does not have.\n"
                f"Give {option('correct-by')} a column such as a region or a product."
            )
    drawn = list(dict.fromkeys([*found, *filter(None, [correct_by])]))
    inputs = replace(
        _draw(labelled, target, drawn, fitting, tables.warnings),
        correct_by=correct_by,
        keep_ranking=keep_ranking,
    )
    features = adoption.features({name: inputs.sample.columns[name] for name in found})
    _refuse_words(tables.rows, features)
    with _repeatably():
        return adoption.calibrate(inputs, features)


def adoption_labels(
    labels: LabelColumns, fitting: FittingOptions, adoption: Adoption
) -> LabelColumns:
    """With the classes that the source's outputs stand for, once they are known and can work."""
    if labels.classes != ALL:
        labels = labels.for_outputs(*adoption.outputs(labels.classes))
    check(labels, fitting)
    return labels


def _offered(
    table: Frame, target: Target, keys: Sequence[str], fitting: FittingOptions
) -> list[str]:
    """The columns that have no other role."""
    columns = table.columns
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
    table: Frame,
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
    positive = target.positive
    if len(target.classes) > 2:  # of which a positive one is only for grades and a report
        target = replace(target, positive=None)
    sample = draw(table, target, features, fitting.max_rows, fitting.seed)
    params = checked_params(fitting.calibrator, fitting.calibrator_params)
    return FitInputs(
        sample, target, fitting.calibrator, params, fitting.seed, warnings, fitting.grades, positive
    )


def _repeatably() -> Any:
    """BLAS parts a long sum among its threads, so the last bit would depend on the cores."""
    return threadpool_limits(1, "blas")


def _refuse_words(table: Frame, features: Sequence[Feature]) -> None:
    """Stray text may lie outside the sample, and would then stop the first night's scoring."""
    numbers = [feature.name for feature in features if feature.kind == "number"]
    table.refuse_words(names.find_all(table.columns, numbers, "feature"))


def _refuse_descriptions(table: Frame, columns: Sequence[str]) -> None:
    """A third label may be one cell of a row of words under the header. Say that instead."""
    first = zip(columns, zip(*table.first_rows(columns, 1000), strict=True), strict=True)
    table.refuse_words([name for name, values in first if holds_numbers(pa.array(values))])


def adoption_of(
    forest: Any, score_column: str | Mapping[str, str] | None, features: Sequence[str]
) -> Adoption:
    """`forest` is a leafcal model, a fitted estimator, pipeline or booster, or the path of one."""
    if len(features) == 1:  # as in --features A,B,C
        features = [name.strip() for name in features[0].split(",")]
    is_path = isinstance(forest, str | os.PathLike)
    is_sparks = (
        storage.is_folder(forest)
        if is_path
        else type(forest).__module__.startswith(("pyspark.ml", "xgboost.spark"))
    )
    if features and (is_sparks or score_column is not None or isinstance(forest, Model)):
        raise refuse_features()
    if isinstance(score_column, Mapping):
        return OfScoreColumns(score_column)
    if score_column is not None:
        return OfScoreColumn(score_column)
    if isinstance(forest, Model):
        return OfModel(parts_of(forest))
    if is_sparks:
        from calibration.importers.spark_ml import SparkPipeline

        return OfImported(SparkPipeline(storage.as_uri(forest) if is_path else forest))
    model = load_booster(forest) if is_path else fitted.unwrapped(forest)
    fitted.classes_of(last := last_step(model))  # refuses one that is not fitted
    if getattr(last, "get_cat_feature_indices", list)():
        from calibration.importers.catboost.categories import CatBoostForest, CatBoostPipeline

        return OfImported(
            (CatBoostPipeline if has_steps(model) else CatBoostForest)(model, features)
        )
    return OfImported(
        (SklearnPipeline if has_steps(model) else fitted.FittedForest)(model, features)
    )
