"""Tell whether a column spells its categories as they were spelt for a forest's training."""

import re
from collections.abc import Iterator
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa

from calibration.calendars import are_periods, is_period
from calibration.checks import FailedCheck
from calibration.features import Feature
from calibration.features.columns import family, spelt
from calibration.features.hashing import is_hidden
from calibration.importers.checks.trial import Trial
from calibration.importers.checks.numbers import Slip, not_coded

_COMMON = 0.01  # of the rows
_FEWEST_ROWS = 30
_TRIED_VALUES, _TRIED_GONE = 100, 8
_FOR_MISSING = (
    *("", "nan", "NaN", "None", "NA", "N/A", "<NA>", "null", "NULL", "?", "-999", "__NA__"),
    *("missing", "Missing", "MISSING", "unknown", "Unknown", "UNKNOWN"),
)
_AS_TRAINED = "Give the column as it was for training, in this table and in those that you score."


class GivenCategory:
    """A column of a `Trial`'s rows, beside the codes of the categories that training had."""

    def __init__(self, trial: Trial, place: int, column: pa.Array, known: np.ndarray) -> None:
        self._trial, self._place, self._known = trial, place, known
        self._feature: Feature = trial.features[place]
        self._codes = trial.matrix[:, place]
        as_text = column.cast(pa.string()) if family(column.type) == "text" else spelt(column)
        self._texts = pd.Series(as_text.to_pylist(), dtype=object)
        self._is_known = np.isin(self._codes, known)
        self._is_missing = self._texts.isna().to_numpy()
        unknown = self._texts[~self._is_known & ~self._is_missing]
        self._unknown_shares = unknown.value_counts() / len(column)

    def check(self) -> Iterator[FailedCheck]:
        """Fail for the first slip that is found."""
        failure = self._respelt() or self._filled() or self._all_new() or self._renamed()
        if failure:
            yield failure

    def _failure(self, evidence: str, cure: str = _AS_TRAINED) -> FailedCheck:
        return FailedCheck("inputs", self._feature.name, evidence, cure)

    def _codes_known_for(self, texts: list[str]) -> np.ndarray:
        codes = self._feature.encode(pa.array(texts, pa.string()))[0]
        return np.asarray(codes[np.isin(codes, self._known)])

    @cached_property
    def _listed_loosely(self) -> set[str]:
        texts = (self._feature.categories[code] for code in self._known.tolist())
        return {_loosely(text) for text in texts if not is_hidden(text)}

    def _respelt(self) -> FailedCheck | None:
        """CatBoost's own spelling of a value cannot be read, so the usual ones are tried."""
        spaced = respelt = 0.0
        # CatBoost may list only the values that it splits on. Where the rows hold a known spelling
        # beside another, training may well have had both.
        beside = set()
        if self._feature.hashed:
            beside = set(map(_loosely, self._texts[self._is_known].dropna().unique()))
        for text, share in self._unknown_shares[:_TRIED_VALUES].items():
            if _loosely(text) in beside:
                continue
            bare = text.strip()
            cases = [bare, bare.lower(), bare.upper(), bare.title(), bare.capitalize()]
            if len(self._codes_known_for([f" {bare}"])):
                spaced += share
            elif _loosely(text) in self._listed_loosely or len(self._codes_known_for(cases)):
                respelt += share
        if spaced >= _COMMON:
            return self._failure(
                f"The forest knows the values of {spaced:.0%} of the rows only after a space.",
                "Keep those spaces. In a CSV file, that takes "
                "input.options.ignoreLeadingWhiteSpace=false.",
            )
        if respelt >= _COMMON:
            return self._failure(
                f"The forest knows the values of {respelt:.0%} of the rows only in another letter "
                "case, or with other spaces or zeros, and takes them for new ones."
            )
        return None

    def _filled(self) -> FailedCheck | None:
        """Look for a word for missing that training had, and that no row holds."""
        if self._is_missing.mean() < _COMMON:
            return None
        failure = self._failure(
            f"It is missing in {self._is_missing.mean():.0%} of the rows, and the forest knows a "
            "word for that, which no row holds.",
            "Fill in the missing values as for training, or hand over the pipeline that does.",
        )
        for code in np.setdiff1d(self._codes_known_for(list(_FOR_MISSING)), self._codes):
            if self._trial.changes_scores(self._recoded(failure, self._is_missing, code)):
                return failure
        return None

    def _recoded(self, failure: FailedCheck, rows: np.ndarray, code: float) -> Slip:
        return Slip(failure, {self._place: np.where(rows, code, self._codes)})

    @cached_property
    def _are_new_periods(self) -> bool:
        return are_periods(self._feature.name, self._unknown_shares.index.tolist())

    def _all_new(self) -> FailedCheck | None:
        """A column of ids has only new values too, but few rows for each."""
        n_rows, n_values = int((~self._is_missing).sum()), len(self._unknown_shares)
        if self._is_known.any() or not len(self._known) or n_rows < _FEWEST_ROWS:
            return None
        if not 2 <= n_values <= n_rows / 5 or self._are_new_periods:
            return None
        return self._failure(f"The forest knows none of its {n_values:,} values.")

    def _renamed(self) -> FailedCheck | None:
        """Try the commonest new value, and the missing ones, as each category that has gone."""
        gone = np.setdiff1d(self._known, self._codes)
        if self._place not in self._trial.suspects or len(gone) > _TRIED_GONE:
            return None
        candidates = {"its missing values are": self._is_missing}
        if len(self._unknown_shares) and not self._are_new_periods:
            is_commonest = (self._texts == self._unknown_shares.index[0]).to_numpy()
            candidates["its commonest new value is"] = is_commonest
        for words, rows in candidates.items():
            failure = self._failure(
                f"The rows fit the forest far better where {words} read as a category of "
                "training that no row holds."
            )
            slips = (self._recoded(failure, rows, code) for code in gone if rows.any())
            if any(map(self._trial.is_explained_by, slips)):
                return failure
        return None


def _loosely(text: str) -> str:
    """Leave out letter case, leading zeros, and what stands between two words."""
    return re.sub(r"(?<=\w)[ _-]+(?=[^\W\d])|^0+(?=\d)", "", text.strip().casefold())


def check_assumed(trial: Trial, place: int) -> Iterator[FailedCheck]:
    """Fail where a forest stores no categories, and the table's own list is not that of training.

    Training's may have been sorted, or have had one value more or less.
    """
    feature, codes = trial.features[place], trial.matrix[:, place]
    if place not in trial.suspects:
        return
    failure = FailedCheck(
        "inputs",
        feature.name,
        "The forest stores no categories, and the rows fit it far better with other codes than "
        "those of this column's list.",
        "Give the column as a pandas category that lists those of training, in their order.",
    )
    ranks = np.append(np.argsort(np.argsort(feature.categories)), np.nan)
    recoded = [ranks[np.nan_to_num(codes, nan=-1).astype(int)]]
    for code in range(min(len(feature.categories), _TRIED_VALUES)):
        recoded.append(np.where(codes == code, np.nan, codes - (codes > code)))
        recoded.append(codes + (codes >= code))
    if any(trial.is_explained_by(Slip(failure, {place: column})) for column in recoded):
        yield failure


def check_codes(trial: Trial) -> Iterator[FailedCheck]:
    """Fail for a number that the forest splits by sets of codes, where no row holds such a code."""
    forest = trial.forest
    starts = forest.border_start()[:-1][forest.border_count > 1]
    is_set = forest.borders[starts + 1] - forest.borders[starts] > 0.5
    coded = forest.feature[forest.border_count > 1][is_set]
    for place in np.intersect1d(coded, trial.numbers).tolist():
        name, borders, column = (
            trial.features[place].name,
            forest.borders_of(place),
            trial.matrix[:, place],
        )
        values = column[~np.isnan(column)]
        is_among = (values > borders.min() - 1) & (values < borders.max() + 1)
        if len(np.unique(values)) > 1 and not is_among.any() and not is_period(name):
            yield not_coded(name, "No row holds a code that the forest knows.")
