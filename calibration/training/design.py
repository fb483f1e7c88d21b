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
from calibration.logits import PerOutput, to_outputs
from calibration.measures import units
from calibration.measures.sample import Sample
from calibration.measures.units import SMALL_GROUP
from calibration.parts.lookups import Lookup, all_inputs
from calibration.parts.scorer import Scorer
from calibration.parts.seen import hash_rows
from calibration.training.growers.base import Rows


@dataclass(frozen=True)
class Design:
    """`rows` carries the user's weights, for fitting; `weight` stands for the population.

    The matrix has a column for each feature, and then any inputs of rates, taken out of fold.
    """

    features: tuple[Feature, ...]
    rows: Rows
    weight: np.ndarray
    n_classes: int
    correction: PerOutput
    feed_weight: np.ndarray  # stands for a night's rows: see `Sample.feed_weights`
    in_table: np.ndarray  # as in the sample
    unseen: dict[Feature, np.ndarray]  # which rows hold a category that is new to a feature
    row_hashes: np.ndarray  # of the features alone
    draw: np.ndarray  # a random number for each row, shared by the rows of one unit
    columns_as_given: Mapping[str, pa.Array]  # the sample's, in the order of the rows
    set_aside: Mapping[Feature, np.ndarray] = field(default_factory=dict)  # hidden from the forest
    fold_inputs: Sequence[np.ndarray] = ()  # each fold's own columns of rates
    looked_up: Sequence[np.ndarray] = ()  # the inputs that an adopted forest looks up

    @classmethod
    def of(
        cls,
        sample: Sample,
        features: Sequence[Feature],
        seed: int,
        *,
        keep_order: bool = False,
        also: Sequence[str] = (),
    ) -> Self:
        """Unless `keep_order`, sort rows by id and content, so partitioning leaves no trace.

        `also` names the columns that are to be read in other ways than by `features`.
        """
        n_rows = len(sample.label)
        matrix, unseen = np.empty((n_rows, len(features))), {}
        population = sample.population_weight()
        for place, feature in enumerate(features):
            column = sample.columns[feature.name]
            values, n_unseen = feature.encode(column)
            matrix[:, place] = np.where(np.isnan(values), np.nan, values + 0.0)  # one NaN, one zero
            if n_unseen:
                unseen[feature] = feature.is_unseen(column)
        row_hashes = hash_rows([*matrix.T])
        content = hash_rows([*matrix.T], start=pd.util.hash_array(sample.weight) + sample.label)
        order = np.arange(n_rows) if keep_order else _order(sample.ids, content)
        matrix = matrix[order]
        keys = _unit_keys(sample.units[order], matrix, row_hashes[order], sample.label[order])
        weight, population = sample.weight[order], population[order]
        return cls(
            features=tuple(features),
            rows=Rows(
                matrix,
                sample.label[order].astype(np.int8),
                weight / weight.mean() if np.ptp(weight) else None,
            ),
            weight=population / population.mean(),
            n_classes=sample.classes.count,
            correction=sample.correction,
            feed_weight=sample.feed_weights()[0][order],
            in_table=sample.in_table[order],
            unseen={feature: is_unseen[order] for feature, is_unseen in unseen.items()},
            row_hashes=row_hashes[order],
            draw=pd.util.hash_array(f"fold {seed}:" + keys.astype(object), categorize=False),
            columns_as_given={name: sample.columns[name].take(order) for name in also},
        )

    @cached_property
    def label(self) -> np.ndarray:
        """The label as `(K, n)` booleans, as the scores are."""
        return np.asarray(self.rows.label == to_outputs(np.arange(self.n_classes))[:, None])

    def for_class(self, code: int) -> Self:
        """One of several against the rest."""
        rows = self.rows._replace(label=self.label[code].astype(np.int8))
        return replace(self, rows=rows, n_classes=2, correction=0.0)

    def seen_without(self, held: np.ndarray) -> np.ndarray:
        """The rows that a fold trains on. A class that it would lack is not held out."""
        return ~held | ~np.isin(self.rows.label, self.rows.label[~held])

    @cached_property
    def unit(self) -> np.ndarray:
        """Each row's unit, numbered from 0 in random order."""
        return np.unique(self.draw, return_inverse=True)[1]

    @property
    def units_repeat(self) -> bool:
        return bool(self.unit.max() + 1 < len(self.unit))

    @property
    def rarer(self) -> int:
        """The number of rows outside the largest class."""
        return len(self.weight) - int(np.bincount(self.rows.label).max())

    def columns(self, forest: Forest, rows: np.ndarray | slice) -> list[np.ndarray]:
        """Some rows as a `Runner` of this forest takes them."""
        inputs = [*self.rows.matrix.T, *self.looked_up]
        return [inputs[place][rows] for place in forest.used_features()]

    @property
    def inputs(self) -> list[Feature]:
        """The matrix's columns, as the forest is told of them."""
        own = [
            Feature(one.name, "number") if one in self.set_aside else one for one in self.features
        ]
        n_rates = self.rows.matrix.shape[1] - len(own)
        return own + [Feature(f"__leafcal_rate{number}", "number") for number in range(n_rates)]

    def with_rate_inputs(self, inputs: np.ndarray, by_fold: Sequence[np.ndarray] = ()) -> Self:
        """Each array is inputs x rows."""
        matrix = np.hstack([self.rows.matrix[:, : len(self.features)], inputs.T])
        return replace(self, rows=self.rows._replace(matrix=matrix), fold_inputs=by_fold)

    def with_lookup(self, lookup: Lookup | None) -> Self:
        chunks = np.array_split(self.rows.matrix, len(self.weight) // 16_384 + 1)
        by_chunk = [all_inputs(lookup, self.features, chunk) for chunk in chunks]
        return replace(self, looked_up=[*map(np.concatenate, zip(*by_chunk, strict=True))])

    def in_fold(self, number: int) -> Self:
        """With rates that know nothing of the labels that this fold holds out."""
        return self.with_rate_inputs(self.fold_inputs[number]) if self.fold_inputs else self

    @cached_property
    def _places(self) -> dict[Feature, int]:
        return {feature: place for place, feature in enumerate(self.features)}

    def encoded(self, feature: Feature) -> np.ndarray:
        if feature in self.set_aside:
            return self.set_aside[feature]
        if feature in self._places:
            return self.rows.matrix[:, self._places[feature]]
        return feature.encode(self.columns_as_given[feature.name])[0]

    def values(self, scorer: Scorer, rows: np.ndarray | slice) -> Values:
        """Some rows as this scorer takes them. Their rates are those of the matrix."""
        values: dict[Feature | int, np.ndarray] = {}
        for feature in scorer.readers:
            values[feature] = self.encoded(feature)[rows]
        rates = self.rows.matrix.T[len(self.features) :]
        for number, column in enumerate([*rates, *self.looked_up]):
            values[number] = column[rows]
        return values

    def predict(self, scorer: Scorer) -> np.ndarray:
        """The probability of the scorer's last stage, or with none its score."""
        return scorer.predictions(self.values(scorer, slice(None)), len(self.weight))[-1].score


def _unit_keys(
    ids: np.ndarray, matrix: np.ndarray, features: np.ndarray, label: np.ndarray
) -> np.ndarray:
    _, first = np.unique(features, return_index=True)
    copies = units.Copies()
    if len(first) < len(features):
        copies = units.Copies.of(units.tally_of(features, label, ids), pd.DataFrame(matrix[first]))
    places = np.arange(len(ids)).astype(str).astype(object)
    # No id starts with a space.
    return units.unit_keys(ids, features, " " + places if any(ids) else places, copies)


def _order(ids: np.ndarray, content: np.ndarray) -> np.ndarray:
    if not any(ids):
        return np.argsort(content)
    text = pa.array(ids, pa.large_string())
    keys = pa.table({"length": pc.utf8_length(text), "id": text, "content": content})
    return np.asarray(pc.sort_indices(keys, [(name, "ascending") for name in keys.column_names]))


def deal(unit: np.ndarray, label: np.ndarray, wanted: int) -> list[np.ndarray]:
    """Masks of held-out rows. Rows of one unit stay together, and each fold has both classes.

    Where that cannot be, there are no folds.
    """
    if len(label) > 1:
        return _deal_classes(unit, label, wanted)
    rare = label[0] if 2 * label.sum() <= label.size else ~label[0]
    rare_rows = np.bincount(unit, rare)
    count = min(wanted, int(np.count_nonzero(rare_rows)))
    # Dealing the units round, those with the rarer class first and large ones before small, keeps
    # the classes' shares. Otherwise a fold of many events is scored by a forest that saw few.
    by_size = (np.where(rows > SMALL_GROUP, -rows, 0) for rows in (np.bincount(unit), rare_rows))
    fold = np.argsort(np.lexsort([*by_size, rare_rows == 0]))[unit] % count
    masks = [fold == number for number in range(count)]
    return masks if count > 1 and not any(rare[mask].all() for mask in masks) else []


def _deal_classes(unit: np.ndarray, label: np.ndarray, wanted: int) -> list[np.ndarray]:
    """Deal the units round in the order of their rarest class, so each class is spread evenly."""
    rarity = np.argsort(np.argsort(label.sum(axis=1), kind="stable"))[label.argmax(axis=0)]
    rows, rarest = np.bincount(unit), np.full(unit.max() + 1, len(label))
    np.minimum.at(rarest, unit, rarity)
    if len(rows) < len(label) * 2:
        return []
    count = min(wanted, len(rows))
    fold = np.argsort(np.lexsort([np.where(rows > SMALL_GROUP, -rows, 0), rarest]))[unit] % count
    return [fold == number for number in range(count)]
