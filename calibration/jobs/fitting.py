"""The steps of `train` and `calibrate` on any table: check the settings, draw the sample, fit."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
from threadpoolctl import threadpool_limits

from calibration import limits, names
from calibration.calibrators import methods_for, reads_leaves
from calibration.checks import Checks
from calibration.engines import Frame
from calibration.engines.sample import draw
from calibration.errors import InputError, listed, option, shown
from calibration.features import Feature, as_arrow, infer
from calibration.features.infer import holds_numbers
from calibration.importers.base import refuse_features
from calibration.jobs.importing import open_forest
from calibration.jobs.labelling import Tables
from calibration.measures.drift.feed import check_sample
from calibration.measures.labels import StrayLabelError
from calibration.outcome import ALL, Outcome
from calibration.parts import ModelParts
from calibration.parts.record import BaseRate
from calibration.settings.grades import Grades, word_for
from calibration.settings.groups import FittingOptions, ForestOptions
from calibration.spelling import find_class
from calibration.training import growing, monotone, newest_rows
from calibration.training.adopting import AdoptedModel, Adoption
from calibration.training.building import grow_and_calibrate
from calibration.training.fit_inputs import FitInputs, checked_params
from calibration.training.growers.base import ForestCandidates, Task, recoded_class_weights
from calibration.training.imported import AdoptedForest
from calibration.training.rates import can_take_rates
from calibration.training.score_column import AdoptedScoreColumn, AdoptedScoreColumns


def check(outcome: Outcome, fitting: FittingOptions, forest: ForestOptions | None = None) -> None:
    """Refuse options that cannot work. With listed classes, that needs no table."""
    checked_params(fitting.calibrator, fitting.calibrator_params)
    outcome.refuse_negative_unlabelled()
    if outcome.has_several and outcome.positive is not None:
        find_class(outcome.positive, outcome.classes)
    if fitting.base_rate is not None and outcome.has_several:
        raise InputError(
            f"{option('base-rate')} is for two classes, and there are {len(outcome.classes)}.\n"
            f"Give each class's rows a {option('weight')} instead."
        )
    if fitting.grades is not None:
        outcome.require_one_class("grades")
        if not word_for(fitting.grades):
            Grades.of(fitting.grades, None)
    known = ["auto", *methods_for(several_classes=outcome.has_several)]
    if fitting.calibrator not in known and outcome.classes != ALL:
        raise InputError(
            f"{fitting.calibrator} is not for {'several' if outcome.has_several else 'two'} "
            f"classes.\nChoose from {', '.join(known)}."
        )
    if not forest:
        return
    candidates = _candidates(forest, outcome, fitting.seed, fitting.max_rows)
    monotone.check(forest.monotone, fitting.calibrator, several_classes=outcome.has_several)
    if any(forest.monotone.values()):
        monotone.constrain(candidates, [])


def _candidates(
    forest: ForestOptions, outcome: Outcome, seed: int, n_rows: int
) -> ForestCandidates:
    task = Task(seed, n_rows, len(outcome.classes) if outcome.has_several else 2)
    return growing.candidates(forest.forest, dict(forest.forest_params), task)


def train(
    tables: Tables, outcome: Outcome, fitting: FittingOptions, forest: ForestOptions, checks: Checks
) -> ModelParts:
    """Grow a forest and calibrate it. The `outcome` is resolved in the `tables`."""
    check(outcome, fitting, forest)
    labelled = tables.labelled()
    offered = _offered(labelled, outcome, fitting)
    categories = names.find_all(offered, forest.category, "category")
    names.find_all(offered, forest.monotone, "monotone feature")
    try:
        inputs = _draw(tables, labelled, outcome, offered, fitting, checks)
    except StrayLabelError:
        _refuse_descriptions(labelled, [name for name in offered if name not in categories])
        raise
    sample = inputs.sample
    absent = sample.absent_classes
    if absent:
        raise InputError(
            f"No training row has the class {listed(absent)}, so nothing can be learnt of it.\n"
            f"Leave it out of {option('classes')}, or check the label and any holdout."
        )
    candidates = _candidates(forest, outcome, inputs.seed, len(sample.label))
    with_rates = (
        forest.category_rates and isinstance(forest.forest, str) and can_take_rates(candidates)
    )
    most_kept = limits.RATED_CATEGORIES if with_rates else limits.SPLIT_CATEGORIES
    # A row with no label yet will be scored too, so it has a say in a column's kind.
    features = [
        infer(name, as_arrow(column), as_category=name in categories, most_kept=most_kept)
        for name, column in zip(sample.columns, sample.with_left_out().columns, strict=True)
    ]
    _refuse_words(tables.rows, features)
    directions = monotone.in_order(forest.monotone, features)
    if any(directions):
        monotone.constrain(candidates, directions)
    for estimator in candidates.estimators:
        weights = recoded_class_weights(
            estimator.get_params(), sample.classes.code_of, sample.classes.count
        )
        estimator.set_params(**weights)
    # An estimator of the user's is fitted as they would fit it, on their rows in their order.
    keep_order = isinstance(tables.rows.table, pd.DataFrame) and not isinstance(forest.forest, str)
    with one_blas_thread():
        return grow_and_calibrate(
            inputs, candidates, features, keep_order=keep_order, with_rates=with_rates
        )


def calibrate(
    tables: Tables,
    outcome: Outcome,
    fitting: FittingOptions,
    adoption: Adoption,
    checks: Checks,
    correct_by: str | None,
    keep_ranking: bool,
) -> ModelParts:
    """Calibrate a source of scores. The `outcome` is a `checked_outcome`."""
    inputs, features = draw_for(adoption, tables, outcome, fitting, checks, correct_by=correct_by)
    if adoption.parent:
        checks.enforce(check_sample(inputs.sample, adoption.parent))
    with one_blas_thread():
        return adoption.calibrate(replace(inputs, keep_ranking=keep_ranking), features)


def checked_outcome(
    tables: Tables, outcome: Outcome, fitting: FittingOptions, adoption: Adoption, checks: Checks
) -> Outcome:
    """Give a resolved outcome the source's classes, and refuse what that source cannot do."""
    outcome = adopted_outcome(outcome, fitting, adoption)
    if adoption.parent:
        shares = {entry.value: entry.share for entry in adoption.parent.record.classes}
        tables.check_classes(shares, checks)
    if adoption.n_score_columns and reads_leaves(fitting.calibrator):
        methods = methods_for(several_classes=outcome.has_several)
        others = [kind for kind in methods if not reads_leaves(kind)]
        raise InputError(
            f"{fitting.calibrator} reads a forest's leaves, and a column of scores has none.\n"
            f"Choose from auto, {', '.join(others)}."
        )
    return outcome


def draw_for(
    adoption: Adoption,
    tables: Tables,
    outcome: Outcome,
    fitting: FittingOptions,
    checks: Checks,
    *,
    correct_by: str | None = None,
    after: float | None = None,
) -> tuple[FitInputs, Sequence[Feature]]:
    """Draw a sample of the columns that a source of scores reads, and give its features too."""
    labelled = tables.labelled()
    columns = labelled.columns
    wanted = adoption.columns(_offered(labelled, outcome, fitting))
    read = names.find_all(columns, wanted, "score" if adoption.n_score_columns else "feature")
    score_columns = read[: adoption.n_score_columns]
    if correct_by is not None:
        correct_by = names.find(columns, correct_by, "segment")
        if correct_by in (outcome.label, outcome.weight):
            raise InputError(
                f"{shown(correct_by)} is the label or the weight, which a new row does not have.\n"
                f"Give {option('correct-by')} a column such as a region or a product."
            )
    drawn = list(dict.fromkeys([*read, *names.as_list(correct_by)]))
    inputs = _draw(tables, labelled, outcome, drawn, fitting, checks, score_columns, after)
    features = adoption.features({name: inputs.sample.columns[name] for name in read})
    _refuse_words(tables.rows, features)
    return replace(inputs, correct_by=correct_by), features


def refuse_reordering(outcome: Outcome, calibrator: str, correct_by: str | None) -> None:
    """Refuse, beside `keep_ranking`, whatever would change the order of the rows."""
    if outcome.has_several:
        cause = "several classes"
    elif correct_by is not None:
        cause = option("correct-by")
    elif reads_leaves(calibrator):
        cause = f"the calibrator {calibrator}"
    else:
        return
    raise InputError(f"{option('keep-ranking')} cannot hold with {cause}.\nLeave it out.")


def adopted_outcome(outcome: Outcome, fitting: FittingOptions, adoption: Adoption) -> Outcome:
    """Give the outcome the classes that the source's outputs stand for, once they are known."""
    if outcome.classes != ALL:
        class_names, count = adoption.outputs(outcome.classes)
        outcome = outcome.for_outputs(class_names, count, is_named=adoption.parent is not None)
    if fitting.base_rate is not None and fitting.calibrator == "none":
        raise InputError(
            f"The calibrator none leaves the scores as they are, so {option('base-rate')} would "
            "do nothing.\nChoose shift, which moves only their level."
        )
    check(outcome, fitting)
    return outcome


def _offered(table: Frame, outcome: Outcome, fitting: FittingOptions) -> list[str]:
    """Give the columns that have no other role."""
    taken = [*outcome.columns, *names.find_all(table.columns, fitting.drop, "dropped")]
    free = (name for name in table.columns if not names.has(taken, name))
    return [name for name in free if not names.is_saved_index(name)]


def _draw(
    tables: Tables,
    labelled: Frame,
    outcome: Outcome,
    features: Sequence[str],
    fitting: FittingOptions,
    checks: Checks,
    score_columns: Sequence[str] = (),
    after: float | None = None,
) -> FitInputs:
    """Draw the sample of these columns, and give it with the settings of the fit."""
    if not features:
        raise InputError(
            "No column is left to be a feature.\n"
            f"Check {option('drop')}, {option('id')} and the input."
        )
    limits.check(
        len(features), limits.FEATURES, "features", f"Leave some out with {option('drop')}."
    )
    names.find_all(features, features, "feature")  # refuses names that differ only in case
    # Of several classes, a model predicts all. A positive one is only for grades and a report.
    of_all = replace(outcome, positive=None) if outcome.has_several else outcome
    sample = draw(labelled, of_all, features, fitting.max_rows, fitting.seed, score_columns, after)
    sample = newest_rows.with_thin_end_pooled(sample)
    if outcome.time and sample.time is not None and after is None:
        checks.enforce(newest_rows.check_arrived(outcome, sample.time, sample.label))
    base_rate = None
    if fitting.base_rate is not None:
        if not np.ptp(sample.label):
            raise InputError(
                f"The rows to refresh on hold one class, so {option('base-rate')} cannot weigh "
                "them.\nWait for more labels."
            )
        base_rate = BaseRate(fitting.base_rate, sample.positive_share)
        sample = sample.with_base_rate(fitting.base_rate)
    return FitInputs(
        sample=sample,
        base_rate=base_rate,
        outcome=outcome,
        calibrator=fitting.calibrator,
        options=checked_params(fitting.calibrator, fitting.calibrator_params),
        seed=fitting.seed,
        checks=checks,
        warnings=tables.warnings,
        unmatched_labels=tables.unmatched_labels,
        grades=fitting.grades,
    )


def one_blas_thread() -> threadpool_limits:
    """Keep BLAS from parting a long sum among threads: its last bit would depend on the cores."""
    return threadpool_limits(1, "blas")


def _refuse_words(table: Frame, features: Sequence[Feature]) -> None:
    """Refuse text among the numbers anywhere in the table, as it would stop the first night."""
    numbers = [feature.name for feature in features if feature.kind == "number"]
    table.refuse_words(names.find_all(table.columns, numbers, "feature"))


def _refuse_descriptions(table: Frame, columns: Sequence[str]) -> None:
    """Refuse a row of descriptions under the header, whose label would pass for a third class."""
    by_column = zip(*table.first_rows(columns, 1000), strict=True)
    pairs = zip(columns, by_column, strict=True)
    table.refuse_words([name for name, values in pairs if holds_numbers(pa.array(values))])


def adoption_of(
    forest: object, score_column: str | Mapping[str, str] | None, features: Sequence[str]
) -> Adoption:
    """Open the source of scores: one or more columns, a leafcal model, or another library's."""
    if len(features) == 1:  # as in --features A,B,C
        features = [name.strip() for name in features[0].split(",")]
    if score_column is None and not isinstance(forest, ModelParts):
        return AdoptedForest(open_forest(forest, features))
    if features:
        raise refuse_features()
    if isinstance(forest, ModelParts):
        return AdoptedModel(forest)
    if isinstance(score_column, Mapping):
        return AdoptedScoreColumns(score_column)
    return AdoptedScoreColumn(str(score_column))
