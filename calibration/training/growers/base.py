"""What the growers share."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
from sklearn.base import clone

from calibration.errors import InputError, listed, option, shown, suggestion
from calibration.features import Feature
from calibration.spelling import spell

MOST_ROUNDS = 1000
PATIENCE = 40
CodeOf = Callable[[object], int | None]  # None for a value that is no class


class Task(NamedTuple):
    seed: int
    n_rows: int
    n_classes: int


class Rows(NamedTuple):
    """A matrix of rows x features, with NaN for a missing value, and the classes' codes."""

    matrix: np.ndarray
    label: np.ndarray
    weight: np.ndarray | None

    def take(self, rows: np.ndarray) -> "Rows":
        weight = None if self.weight is None else self.weight[rows]
        return Rows(self.matrix[rows], self.label[rows], weight)


@dataclass(frozen=True)
class ForestCandidates:
    """Unfitted estimators to choose among. With `patience`, each stops early on held-out rows.

    `folds_at_once` is for estimators that use one thread.
    """

    kind: str
    estimators: Sequence[Any]
    patience: int | None = None
    folds_at_once: bool = False


class Grower(Protocol):
    def candidates(self, kind: str, params: Mapping[str, Any], task: Task) -> ForestCandidates:
        """leafcal's defaults for a sample of this size, under the user's settings."""

    def as_given(self, estimator: Any, seed: int) -> ForestCandidates:
        """A user's estimator, as it is."""

    def fit(
        self, estimator: Any, rows: Rows, features: Sequence[Feature], stop: tuple[Rows, int] | None
    ) -> int | None:
        """Fit in place. Given rows to stop on and a patience, give the best number of rounds."""


def canonical(params: Mapping[str, Any], known: Mapping[str, str], kind: str) -> dict[str, Any]:
    """Put each setting under its one name. `known` maps every name and alias to that name."""
    found: dict[str, Any] = {}
    for name, value in params.items():
        if name not in known:
            raise InputError(
                f"Unknown setting {shown(name)} in {option('forest.params')} for {kind}.\n"
                + suggestion(str(name), known)
            )
        earlier = found.setdefault(known[name], value)
        if earlier is not value and not np.array_equal(earlier, value):
            raise InputError(
                f"The setting {shown(known[name])} is given twice, under two of its names.\n"
                "Keep one of them."
            )
    return found


def recoded_class_weights(params: Mapping[str, Any], code_of: CodeOf, count: int) -> dict[str, Any]:
    """Of an estimator's settings, its class weights, keyed by the codes of `count` classes.

    >>> recoded_class_weights({"class_weight": {"churn": 5}}, lambda value: value == "churn", 2)
    {'class_weight': {0: 1, 1: 5}}
    """
    return {
        name: dict.fromkeys(range(count), 1) | _by_code(weights, code_of, count)
        for name, weights in params.items()
        if name.endswith(("class_weight", "class_weights")) and isinstance(weights, Mapping)
    }


def _by_code(weights: Mapping[Any, float], code_of: CodeOf, count: int) -> dict[int, float]:
    if not (unknown := [key for key in weights if code_of(key) is None]):
        return {int(code_of(key) or 0): weight for key, weight in weights.items()}
    if {spell(key) for key in weights} <= set(map(str, range(count))):
        return {int(spell(key)): weight for key, weight in weights.items()}
    raise InputError(
        f"class_weight names {listed(unknown)}, which the label does not hold.\n"
        "Key it by the label's own values."
    )


def unfitted_copy(estimator: Any) -> Any:
    """scikit-learn refuses to clone CatBoost, which copies any list among its settings."""
    if type(estimator).__module__.startswith("catboost."):
        return type(estimator)(**estimator.get_params())
    return clone(estimator)
