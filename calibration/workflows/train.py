"""The steps of `train` and `calibrate`: check the settings, draw the sample, fit."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Integral
from typing import Any

import pandas as pd
import pyarrow as pa
from threadpoolctl import threadpool_limits

from calibration import limits
from calibration.calibrators import BY_KIND
from calibration.errors import InputError, option, shown
from calibration.features import Feature, infer
from calibration.features.infer import holds_numbers
from calibration.model import Model
from calibration.training import adopting, class_weights, fitting, growing
from calibration.training.calibrator_params import CalibratorOptions, calibrator_options
from calibration.training.fitting import Job
from calibration.values import names
from calibration.values.labels import StrayLabelError, Target
from calibration.values.names import OneOrMany
from calibration.workflows.labelled_table import Labelling, engine_of

_SAVED_INDEX = r"__index_level_\d+__|Unnamed: 0"  # a pandas index that was saved with its table


@dataclass(frozen=True)
class Learning:
    """The settings that `train` and `calibrate` share. Making one checks them."""

    labelling: Labelling
    drop: OneOrMany
    calibrator: str
    calibrator_params: Mapping[str, Any] | None
    max_rows: int
    seed: int
    warnings: Sequence[str] = ()  # about the table
    options: CalibratorOptions = field(init=False)

    def __post_init__(self) -> None:
        options = calibrator_options(self.calibrator, self.calibrator_params or {})
        object.__setattr__(self, "options", options)
        for name, least, most in (("max_rows", 10, limits.SAMPLE_ROWS), ("seed", 0, 2**31 - 1)):
            value = getattr(self, name)
            if not isinstance(value, Integral) or not least <= int(value) <= most:
                raise InputError(
                    f"{name} is {shown(value)}.\n"
                    f"It must be a whole number from {least} to the limit of {most:,}."
                )

    def check_forest(self, forest: Any, params: Mapping[str, Any] | None) -> None:
        growing.recipe(forest, dict(params or {}), self.seed, self.max_rows)

    def train(
        self, table: Any, forest: Any, params: Mapping[str, Any] | None, category: OneOrMany
    ) -> Model:
        self.check_forest(forest, params)
        labelled, target = self.labelling.apply(table, None)
        offered = self._offered(labelled, target, None)
        categories = names.find_all(offered, names.as_list(category), "category")
        try:
            job = self._job(labelled, target, offered)
        except StrayLabelError:
            _refuse_descriptions(labelled, [name for name in offered if name not in categories])
            raise
        features = [
            infer(name, column, as_category=name in categories)
            for name, column in job.sample.columns.items()
        ]
        _refuse_words(table, features)
        recipe = growing.recipe(forest, dict(params or {}), job.seed, len(job.sample.label))
        for estimator in recipe.estimators:
            weights = class_weights.recoded(
                estimator.get_params(), job.sample.classes.means_positive
            )
            estimator.set_params(**weights)
        # An estimator of the user's is fitted as they would fit it, on their rows in their order.
        keep_order = isinstance(table, pd.DataFrame) and not isinstance(forest, str)
        with _repeatably():
            return fitting.train(job, recipe, features, keep_order=keep_order)

    def calibrate(self, table: Any, adoption: adopting.Adoption) -> Model:
        parent = adoption.parent
        method = BY_KIND.get(self.calibrator)
        if adoption.is_score_column and method and method.reads_leaves:
            raise InputError(
                f"{self.calibrator} reads a forest's leaves, and a column of scores has none.\n"
                "Choose auto, platt, beta, shift or isotonic."
            )
        labelled, target = self.labelling.apply(table, parent)
        columns = engine_of(table).column_names(labelled)
        wanted = adoption.columns(self._offered(labelled, target, parent))
        found = names.find_all(columns, wanted, "score" if adoption.is_score_column else "feature")
        if adoption.is_score_column:
            target = replace(target, score_column=found[0])
        job = self._job(labelled, target, found)
        features = adoption.features(job.sample.columns)
        _refuse_words(table, features)
        with _repeatably():
            return adoption.calibrate(job, features)

    def _offered(self, table: Any, target: Target, parent: Model | None) -> list[str]:
        """The columns that have no other role."""
        columns = engine_of(table).column_names(table)
        dropped = names.find_all(columns, names.as_list(self.drop), "dropped")
        keys = [own for own, _ in self.labelling.keys(parent)]
        taken = [target.label, *filter(None, [target.weight]), *target.ids, *keys, *dropped]
        free = (name for name in columns if not names.has(taken, name))
        return [name for name in free if not re.fullmatch(_SAVED_INDEX, name)]

    def _job(self, table: Any, target: Target, features: Sequence[str]) -> Job:
        if not features:
            raise InputError(
                f"No column is left to be a feature.\nCheck {option('drop')}, {option('id')} and "
                "the input."
            )
        limits.check(
            len(features), limits.FEATURES, "features", f"Leave some out with {option('drop')}."
        )
        names.find_all(features, features, "feature")  # refuses names that differ only in case
        sample = engine_of(table).draw(table, target, features, int(self.max_rows), int(self.seed))
        return Job(sample, target, self.calibrator, self.options, int(self.seed), self.warnings)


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
