"""Tell whether a column spells its categories as they were spelt for a forest's training."""

import re
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
import pyarrow as pa

from calibration.calendars import are_periods
from calibration.checks import FailedCheck
from calibration.features.arrow_columns import family, spelt
from calibration.features.categories import is_hidden
from calibration.importers.checks.numbers import FILL_IN
from calibration.importers.checks.trial import FITS_BETTER, Mended, Trial

_COMMON = 0.01  # of the rows
_FEWEST_ROWS = 30
_MOST_TRIED = 100  # of a column's values
_MOST_GONE = 8  # categories of training that no row holds, to try each of them
_WORDS_FOR_MISSING = (
    *("", "nan", "NaN", "None", "NA", "N/A", "<NA>", "null", "NULL", "?", "-999", "__NA__"),
    *("missing", "Missing", "MISSING", "unknown", "Unknown", "UNKNOWN"),
)
_AS_TRAINED = "Give the column as it was for training, in this table and in those that you score."


class CategoryColumn:
    """One category of a `Trial`'s rows, beside the codes of the values that training had."""

    def __init__(self, trial: Trial, index: int, column: pa.Array, known_codes: np.ndarray) -> None:
        self._trial = trial
        self._index = index
        self._feature = trial.features[index]
        self._known_codes = known_codes
        self._codes = trial.matrix[:, index]
        texts = column.cast(pa.string()) if family(column.type) == "text" else spelt(column)
        self._texts = pd.Series(texts.to_pylist(), dtype=object)
        self._is_known = np.isin(self._codes, known_codes)
        self._is_missing = self._texts.isna().to_numpy()
        # The share of the rows that hold each new value, the commonest first.
        self._new_shares = self._texts[~self._is_known].value_counts() / len(column)

    def check(self) -> Iterator[FailedCheck]:
        """Fail for the first slip that is found."""
        failure = self._respelt() or self._unfilled() or self._all_new() or self._renamed()
        if failure:
            yield failure

    def _failure(self, evidence: str, cure: str = _AS_TRAINED) -> FailedCheck:
        return self._trial.failure(self._index, evidence, cure)

    def _known_codes_of(self, texts: Sequence[str]) -> np.ndarray:
        """Encode some texts, and give only the codes that training had."""
        codes, _ = self._feature.encode(pa.array(texts, pa.string()))
        return codes[np.isin(codes, self._known_codes)]

    def _recoded(self, rows: np.ndarray, code: float) -> Mended:
        """Give the column with another code in some of its rows."""
        return {self._index: np.where(rows, code, self._codes)}

    def _are_new_periods(self) -> bool:
        """Whether the new values are months or the like, which are bound to be new."""
        return are_periods(self._feature.name, self._new_shares.index.tolist())

    def _respelt(self) -> FailedCheck | None:
        """Look for new values that the forest knows in another spelling.

        CatBoost's spelling of a value cannot be read from its hash, so the usual ones are tried.
        """
        if self._new_shares.empty:
            return None
        known_texts = (self._feature.categories[code] for code in self._known_codes.tolist())
        known_loosely = {_loosely(text) for text in known_texts if not is_hidden(text)}
        # CatBoost may list only the values that it splits on. Where the rows hold a known spelling
        # beside another, training may well have had both.
        held_too = set()
        if self._feature.hashed:
            held_too = set(map(_loosely, self._texts[self._is_known].dropna().unique()))

        spaced_share = respelt_share = 0.0
        for text, share in self._new_shares[:_MOST_TRIED].items():
            if _loosely(text) in held_too:
                continue
            bare = text.strip()
            cases = [bare, bare.lower(), bare.upper(), bare.title(), bare.capitalize()]
            if len(self._known_codes_of([f" {bare}"])):
                spaced_share += share
            elif _loosely(text) in known_loosely or len(self._known_codes_of(cases)):
                respelt_share += share
        if spaced_share >= _COMMON:
            return self._failure(
                f"The forest knows the values of {spaced_share:.0%} of the rows only after a "
                "space.",
                "Keep those spaces. In a CSV file, that takes "
                "input.options.ignoreLeadingWhiteSpace=false.",
            )
        if respelt_share >= _COMMON:
            return self._failure(
                f"The forest knows the values of {respelt_share:.0%} of the rows only in another "
                "letter case, or with other spaces or zeros, and takes them for new ones."
            )
        return None

    def _unfilled(self) -> FailedCheck | None:
        """Fail if training seems to have filled in missing values with a word like "unknown"."""
        missing_share = self._is_missing.mean()
        if missing_share < _COMMON:
            return None
        for code in np.setdiff1d(self._known_codes_of(_WORDS_FOR_MISSING), self._codes):
            filled = self._trial.fit_with(self._recoded(self._is_missing, code))
            if not np.array_equal(filled.scores, self._trial.as_given.scores):
                return self._failure(
                    f"It is missing in {missing_share:.0%} of the rows, and the forest knows a "
                    "word for that, which no row holds.",
                    FILL_IN,
                )
        return None

    def _all_new(self) -> FailedCheck | None:
        """Fail if the forest knows none of the values, unless they are ids or periods."""
        n_rows = self._texts.count()
        n_values = len(self._new_shares)
        if self._is_known.any() or not len(self._known_codes) or n_rows < _FEWEST_ROWS:
            return None
        # A column of ids has few rows for each value.
        if not 2 <= n_values <= n_rows / 5 or self._are_new_periods():
            return None
        return self._failure(f"The forest knows none of its {n_values:,} values.")

    def _renamed(self) -> FailedCheck | None:
        """Try the missing values, and the commonest new one, as each category that has gone."""
        gone = np.setdiff1d(self._known_codes, self._codes)
        if self._index not in self._trial.suspects or len(gone) > _MOST_GONE:
            return None
        candidates = {}
        if self._is_missing.any():
            candidates["its missing values are"] = self._is_missing
        if len(self._new_shares) and not self._are_new_periods():
            candidates["its commonest new value is"] = self._texts == self._new_shares.index[0]
        for words, rows in candidates.items():
            if any(self._trial.is_explained_by(self._recoded(rows, code)) for code in gone):
                return self._failure(
                    f"{FITS_BETTER} where {words} read as a category of training that no row holds."
                )
        return None


def _loosely(text: str) -> str:
    """Normalise a text: drop its letter case, leading zeros, and separators between words."""
    return re.sub(r"(?<=\w)[ _-]+(?=[^\W\d])|^0+(?=\d)", "", text.strip().casefold())


def check_assumed_list(trial: Trial, index: int) -> Iterator[FailedCheck]:
    """Fail where a forest stores no categories, and the table's own list is not that of training.

    Training's may have been sorted, or have had one value more or less.
    """
    if index not in trial.suspects:
        return
    categories, codes = trial.features[index].categories, trial.matrix[:, index]
    sorted_code = np.append(np.argsort(np.argsort(categories)), np.nan)
    candidates = [sorted_code[np.nan_to_num(codes, nan=-1).astype(int)]]
    for code in range(min(len(categories), _MOST_TRIED)):
        candidates.append(np.where(codes == code, np.nan, codes - (codes > code)))  # one less
        candidates.append(codes + (codes >= code))  # one more
    if any(trial.is_explained_by({index: column}) for column in candidates):
        yield trial.failure(
            index,
            "The forest stores no categories, and the rows fit it far better with other codes than "
            "those of this column's list.",
            "Give the column as a pandas category that lists those of training, in their order.",
        )
