"""A sample as numbers: the matrix that a forest reads, in a fixed order, and its folds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from calibration.calibrators.base import Values
from calibration.features import Feature
from calibration.forest.arrays import Forest
from calibration.logits import PerOutput, row_losses, to_outputs
from calibration.measures import units
from calibration.measures.reliability import metrics
from calibration.parts.lookups import Lookup, all_inputs
from calibration.parts.record import Figures
from calibration.parts.scorer import Scorer
from calibration.parts.seen import hash_rows
from calibration.training.fit_inputs import FitInputs
from calibration.training.folds import stratified_folds, training_rows
from calibration.training.growers.base import Rows
from calibration.training.stretches import Stretches

_LOOKED_UP_ROWS = 16_384  # at a time


@dataclass(frozen=True)
class Design:
    """The rows that training works on.

    The matrix has a column for each feature, and then any inputs of rates, taken out of fold.
    `rows` carries the user's weights, for fitting. `weight` stands for the population.
    """

    features: tuple[Feature, ...]
    rows: Rows
    weight: np.ndarray
    n_classes: int
    n_folds: int  # that are wanted
    sampling_offset: PerOutput  # to add to logits learnt here, as classes were downsampled
    feed_weight: np.ndarray  # stands for a night's rows: see `Sample.feed_weights`
    in_table: np.ndarray  # see `Sample.in_table`
    unseen: dict[Feature, np.ndarray]  # which rows hold a category that is new to a feature
    row_hashes: np.ndarray  # of the features alone
    draw: np.ndarray  # a random number for each row, shared by the rows of one unit
    columns_as_given: Mapping[str, pa.Array]  # some of the sample's, in the order of the rows
    set_aside: Mapping[Feature, np.ndarray] = field(default_factory=dict)  # hidden from the forest
    fold_inputs: Sequence[np.ndarray] = ()  # each fold's own columns of rates
    looked_up: Sequence[np.ndarray] = ()  # the inputs that an adopted forest looks up
    time: np.ndarray | None = None  # of each row, where the outcome has one
    # Where the level is to follow the time, each row's span: the periods that share a level.
    span: np.ndarray | None = None
    stretches: Stretches | None = None  # where those are the folds

    @classmethod
    def of(
        cls,
        inputs: FitInputs,
        features: Sequence[Feature],
        *,
        keep_order: bool = False,
        segment_columns: Sequence[str] = (),
    ) -> Self:
        """Encode the sample, sorted by id and content so that partitioning leaves no trace.

        `segment_columns` are kept as they were given too, for corrections to read as categories.
        """
        sample, n_rows = inputs.sample, len(inputs.sample.label)
        matrix, unseen = np.empty((n_rows, len(features))), {}
        for index, feature in enumerate(features):
            column = sample.columns[feature.name]
            values, n_unseen = feature.encode(column)
            matrix[:, index] = np.where(np.isnan(values), np.nan, values + 0.0)  # one NaN, one zero
            if n_unseen:
                unseen[feature] = feature.is_unseen(column)
        content = hash_rows([*matrix.T], start=pd.util.hash_array(sample.weight) + sample.label)
        if sample.time is not None:
            content = hash_rows([sample.time], start=content)
        order = np.arange(n_rows) if keep_order else _order(sample.ids, content)

        row_hashes = hash_rows([*matrix.T])[order]
        matrix, label, weight = matrix[order], sample.label[order], sample.weight[order]
        population = sample.population_weight()[order]
        keys = _unit_keys(sample.units[order], matrix, row_hashes, label).astype(object)
        unequal_weight = weight / weight.mean() if np.ptp(weight) else None
        return cls(
            features=tuple(features),
            rows=Rows(matrix, label.astype(np.int8), unequal_weight),
            weight=population / population.mean(),
            n_classes=sample.classes.count,
            n_folds=inputs.options.n_folds(n_rows),
            sampling_offset=sample.correction,
            feed_weight=sample.feed_weights()[0][order],
            in_table=sample.in_table[order],
            unseen={feature: is_unseen[order] for feature, is_unseen in unseen.items()},
            row_hashes=row_hashes,
            draw=pd.util.hash_array(f"fold {inputs.seed}:" + keys, categorize=False),
            columns_as_given={name: sample.columns[name].take(order) for name in segment_columns},
            time=None if sample.time is None else sample.time[order],
        )

    @cached_property
    def label(self) -> np.ndarray:
        """The label as `(K, n)` booleans, as the scores are. `rows.label` has the codes."""
        return np.asarray(self.rows.label == to_outputs(np.arange(self.n_classes))[:, None])

    @cached_property
    def unit(self) -> np.ndarray:
        """Each row's unit, numbered from 0 in random order."""
        return np.unique(self.draw, return_inverse=True)[1]

    @cached_property
    def folds(self) -> list[np.ndarray]:
        """A mask of held-out rows for each fold. There are none if a class has too few units."""
        if self.stretches:
            return self.stretches.held
        return stratified_folds(self.unit, self.label, self.n_folds)

    def apart_from(self, number: int) -> np.ndarray:
        """Mark the rows that one fold may learn from: all but its own, and any gap beside them."""
        if self.stretches:
            return self.stretches.apart[number]
        return ~self.folds[number]

    def trained_in(self, number: int) -> np.ndarray:
        """Mark the rows that one fold's forest is grown on, which must hold every class."""
        return training_rows(~self.apart_from(number), self.rows.label)

    @property
    def units_repeat(self) -> bool:
        """Whether some unit, such as a customer, has several rows."""
        return bool(self.unit.max() + 1 < len(self.unit))

    @property
    def n_rare(self) -> int:
        """The number of rows outside the largest class."""
        return len(self.weight) - int(np.bincount(self.rows.label).max())

    @property
    def matrix_features(self) -> list[Feature]:
        """The matrix's columns, as the forest is told of them."""
        features = [
            Feature(feature.name, "number") if feature in self.set_aside else feature
            for feature in self.features
        ]
        n_rates = self.rows.matrix.shape[1] - len(features)
        return features + [Feature(f"__leafcal_rate{index}", "number") for index in range(n_rates)]

    def for_class(self, code: int) -> Self:
        """Give the two-class design of one class against the rest."""
        rows = self.rows._replace(label=self.label[code].astype(np.int8))
        return replace(self, rows=rows, n_classes=2, sampling_offset=0.0)

    def with_rate_inputs(self, inputs: np.ndarray, by_fold: Sequence[np.ndarray] = ()) -> Self:
        """Put rates into the matrix, in place of any that it has. Each array is inputs x rows."""
        matrix = np.hstack([self.rows.matrix[:, : len(self.features)], inputs.T])
        return replace(self, rows=self.rows._replace(matrix=matrix), fold_inputs=by_fold)

    def with_lookup(self, lookup: Lookup | None) -> Self:
        """Compute and keep the inputs that an adopted forest looks up: rates or counters."""
        chunks = np.array_split(self.rows.matrix, len(self.weight) // _LOOKED_UP_ROWS + 1)
        by_chunk = [all_inputs(lookup, self.features, chunk) for chunk in chunks]
        return replace(self, looked_up=[np.concatenate(x) for x in zip(*by_chunk, strict=True)])

    def in_fold(self, number: int) -> Self:
        """Give the design with rates that know nothing of the labels that one fold holds out."""
        if not self.fold_inputs:
            return self
        return self.with_rate_inputs(self.fold_inputs[number])

    @cached_property
    def _index_of(self) -> dict[Feature, int]:
        return {feature: index for index, feature in enumerate(self.features)}

    def encoded(self, feature: Feature) -> np.ndarray:
        """Give a feature's `(n,)` numbers, whether or not the matrix holds them."""
        if feature in self.set_aside:
            return self.set_aside[feature]
        if feature in self._index_of:
            return self.rows.matrix[:, self._index_of[feature]]
        return feature.read(self.columns_as_given[feature.name])

    def columns(self, forest: Forest, rows: np.ndarray | slice) -> list[np.ndarray]:
        """Give the selected rows of each input that the forest splits on, for a `Runner`."""
        inputs = [*self.rows.matrix.T, *self.looked_up]
        return [inputs[index][rows] for index in forest.used_features()]

    def values(self, scorer: Scorer) -> Values:
        """Encode the rows for a scorer.

        Its rates are the matrix's out-of-fold ones, not its tables'.
        """
        values: dict[Feature | int, np.ndarray] = {}
        for feature in scorer.readers:
            values[feature] = self.encoded(feature)
        rates = self.rows.matrix.T[len(self.features) :]
        values.update(enumerate([*rates, *self.looked_up]))
        return values

    def predict(self, scorer: Scorer) -> np.ndarray:
        """Give the `(K, n)` probabilities of a scorer's last stage or, with none, its scores."""
        return scorer.predict(self.values(scorer), len(self.weight)).probabilities

    def losses(self, probability: np.ndarray) -> np.ndarray:
        """Give the `(n,)` weighted log losses, whose mean is the population's log loss."""
        return self.weight * row_losses(probability, self.label)

    def figures(self, probability: np.ndarray, rows: np.ndarray | slice = slice(None)) -> Figures:
        """Give the metrics of `(K, n)` probabilities. Two classes have more than several do."""
        probability, label, weight = probability[:, rows], self.label[:, rows], self.weight[rows]
        if self.n_classes > 2:
            return metrics.of_rows_of_classes(probability, label, weight)
        return metrics.of_rows(probability[0], label[0], weight)


def _unit_keys(
    ids: np.ndarray, matrix: np.ndarray, row_hashes: np.ndarray, label: np.ndarray
) -> np.ndarray:
    """Give each row the text that names its unit: its id, its group of copies, or its position."""
    _, first = np.unique(row_hashes, return_index=True)
    copies = units.Copies()
    if len(first) < len(row_hashes):
        tally = units.tally_of(row_hashes, label, ids)
        copies = units.Copies.of(tally, pd.DataFrame(matrix[first]))
    positions = np.arange(len(ids)).astype(str).astype(object)
    if any(ids):
        positions = " " + positions  # no id starts with a space
    return units.unit_keys(ids, row_hashes, positions, copies)


def _order(ids: np.ndarray, content: np.ndarray) -> np.ndarray:
    """Sort the rows by their ids, short ones first, and then by a hash of their content."""
    if not any(ids):
        return np.argsort(content)
    text = pa.array(ids, pa.large_string())
    keys = pa.table({"length": pc.utf8_length(text), "id": text, "content": content})
    return np.asarray(pc.sort_indices(keys, [(name, "ascending") for name in keys.column_names]))
