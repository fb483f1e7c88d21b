"""All that an executor needs to turn columns into probabilities.

Rows run one way: features, then the inputs that are looked up, then the head, then the stages.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from calibration import calibrators
from calibration.calibrators import Calibrator, Stage
from calibration.calibrators.base import Values
from calibration.calibrators.correction import Correction
from calibration.errors import InputError, shown
from calibration.features import Feature, LocalTable, take_columns
from calibration.parts.heads import ForestHead, Head
from calibration.parts.lookups import Lookup
from calibration.parts.per_batch import per_batch

_CHUNK_ROWS = 16_384  # at a time, where each has hundreds of looked-up inputs, or many classes


@dataclass(frozen=True)
class Predicted:
    """A model's `(K, n)` scores and probabilities. A row that lacks a score has NaN.

    `score` and `probability` are those of the `positive` output, or else of the row's likeliest.
    """

    scores: np.ndarray
    probabilities: np.ndarray
    positive: int | None

    @per_batch
    def likeliest(self) -> np.ndarray:
        return self.probabilities.argmax(axis=0)

    @per_batch
    def score(self) -> np.ndarray:
        return self._chosen(self.scores)

    @per_batch
    def probability(self) -> np.ndarray:
        return self._chosen(self.probabilities)

    def _chosen(self, by_output: np.ndarray) -> np.ndarray:
        """Pick from `(K, n)` each row's entry for the positive class, or for its likeliest."""
        if self.positive is None:
            return by_output[self.likeliest, np.arange(by_output.shape[1])]
        return by_output[self.positive]


@dataclass(frozen=True, eq=False)
class Scorer:
    """Features, a head, and the stages that calibrate its scores.

    The stages are one calibrator, perhaps after those of a parent, and perhaps before a correction.
    Each reads the probability of the one before. Only the first, and a refresh, may read the
    leaves.
    """

    features: tuple[Feature, ...]
    head: Head
    stages: tuple[Stage, ...] = ()
    lookup: Lookup | None = None
    classes: tuple[str, ...] = ()  # where there are several

    def __reduce__(self) -> tuple[object, ...]:
        """Leave out what is cached: each process builds its own."""
        return Scorer, (self.features, self.head, self.stages, self.lookup, self.classes)

    @property
    def has_forest(self) -> bool:
        return isinstance(self.head, ForestHead)

    @property
    def forest_head(self) -> ForestHead:
        """The head, for what needs a forest. A model of score columns is refused."""
        if not isinstance(self.head, ForestHead):
            raise InputError(
                f"This model calibrates the column {shown(self.features[0].name)}: it has no "
                "forest, and so no leaves and no reasons.\n"
                "Calibrate the forest that made those scores instead."
            )
        return self.head

    @property
    def corrections(self) -> list[Correction]:
        return [stage for stage in self.stages if isinstance(stage, Correction)]

    def obeyed(self, constraints: dict[str, int]) -> dict[str, int]:
        """Give those of the forest's monotone constraints that the probability obeys.

        There are none after a regression on the leaves, which undoes them.
        """
        return {} if any(stage.reads_leaves for stage in self.stages) else constraints

    @property
    def own_stages(self) -> tuple[tuple[Stage, ...], Calibrator, Correction | None]:
        """The stages in three parts: any kept from a parent, the calibrator, any correction."""
        *earlier, last = self.stages
        if isinstance(last, Correction):
            *earlier, calibrator = earlier
            assert not isinstance(calibrator, Correction)
            return tuple(earlier), calibrator, last
        return tuple(earlier), last, None

    @cached_property
    def sources(self) -> list[tuple[int, ...]]:
        """For each input that a head may read, the indices of the features that it comes from."""
        sources: list[tuple[int, ...]] = [(index,) for index in range(len(self.features))]
        if self.lookup:
            sources += self.lookup.sources
        return sources

    @cached_property
    def read_directly(self) -> list[Feature]:
        """The features that the head reads as they are."""
        return [self.features[index] for index in self.head.reads if index < len(self.features)]

    @cached_property
    def looked_up(self) -> list[int]:
        """The inputs that the head reads from the lookup, in the lookup's own numbers."""
        first = len(self.features)
        return [index - first for index in self.head.reads if index >= first]

    @cached_property
    def _lookup_features(self) -> set[int]:
        return self.lookup.features_needed(self.looked_up) if self.lookup else set()

    @cached_property
    def used(self) -> tuple[Feature, ...]:
        """The features that decide a probability, in training order. Only these reach Python."""
        names = {feature.name for feature in self.read_directly}
        names |= {self.features[index].name for index in self._lookup_features}
        names |= {correction.feature.name for correction in self.corrections}
        return tuple(feature for feature in self.features if feature.name in names)

    @cached_property
    def readers(self) -> tuple[Feature, ...]:
        """The features to encode: the `used` ones, and each correction's column as categories."""
        segments = [correction.feature for correction in self.corrections]
        return tuple(dict.fromkeys([*self.used, *segments]))

    def read(self, table: LocalTable) -> Values:
        """Encode the `readers` from a pandas frame or an Arrow table.

        Raise `InputError` if the table lacks a feature, even an unused one.
        """
        names = [feature.name for feature in self.features]
        columns = dict(zip(names, take_columns(table, names, "feature"), strict=True))
        return {feature: feature.read(columns[feature.name]) for feature in self.readers}

    def head_inputs(self, values: Values) -> list[np.ndarray]:
        """Give the inputs that the head reads, in its order. Look up those that `values` lacks."""
        inputs = [values[feature] for feature in self.read_directly]
        if self.lookup is None or all(number in values for number in self.looked_up):
            return inputs + [values[number] for number in self.looked_up]
        by_index = {index: values[self.features[index]] for index in self._lookup_features}
        return inputs + self.lookup.look_up(self.features, by_index, self.looked_up)

    def predict(self, values: Values, n_rows: int, positive: int | None = None) -> Predicted:
        """Give the scores and calibrated probabilities of encoded rows.

        `positive` picks one of several classes. With no stages, the probabilities are the scores.
        """
        if not self.classes:
            positive = 0
        if n_rows <= _CHUNK_ROWS or not (self.lookup or self.classes):
            return Predicted(*self._predict_chunk(values, n_rows), positive)
        shape = (self.head.n_outputs, n_rows)
        scores, probabilities = np.empty(shape), np.empty(shape)
        for start in range(0, n_rows, _CHUNK_ROWS):
            rows = slice(start, min(start + _CHUNK_ROWS, n_rows))
            chunk = self._predict_chunk(take(values, rows), rows.stop - start)
            scores[:, rows], probabilities[:, rows] = chunk
        return Predicted(scores, probabilities, positive)

    def _predict_chunk(self, values: Values, n_rows: int) -> tuple[np.ndarray, np.ndarray]:
        """Run the head and the stages on all these rows at once."""
        from_head = self.head.predict(self.features, self.head_inputs(values), n_rows)
        by_step = calibrators.apply_stages(self.stages, replace(from_head, values=values))
        return from_head.score, by_step[-1]

    def leaves(self, values: Values, n_rows: int) -> np.ndarray:
        """Give the leaf that each row reaches, as rows x trees, in the library's own numbers."""
        return self.forest_head.leaves(self.head_inputs(values), n_rows)


def take(values: Values, rows: np.ndarray | slice) -> Values:
    """Select some rows of every column."""
    return {key: column[rows] for key, column in values.items()}
