"""Grow a forest on each fold, choose its shape and number of trees, and grow the final one."""

import json
import logging
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from calibration import importers, limits
from calibration.calibrators import logistic
from calibration.errors import InputError, first_line, option
from calibration.forest.arrays import Forest
from calibration.forest.runner import Runner
from calibration.importers import exactness
from calibration.importers.base import Converted
from calibration.logits import from_logits, to_logits
from calibration.training import growers, monotone
from calibration.training.design import Design
from calibration.training.growers.base import ForestCandidates, Rows, Task, unfitted_copy

_ROUNDS_WITHOUT_FOLDS = 30
_TRIAL_RATE, _TRIAL_PATIENCE = 0.15, 10
_PARTNER_GAIN = 0.001
_FOR_TWO = ("is_unbalance", "scale_pos_weight", "monotone_constraints", "monotonic_cst")
_NOT_RECORDED = ("n_jobs", "verbose", "verbosity", "feature_types", "thread_count")
_log = logging.getLogger("leafcal")


@dataclass(frozen=True)
class Grown:
    """The final forest, each fold's forest, and each row's score from the fold that left it out."""

    kind: str
    params: dict[str, Any]
    forest: Forest
    fold_forests: list[Forest]
    score: np.ndarray
    monotone: Sequence[int]
    notes: Sequence[str]


@dataclass(frozen=True)
class _Trial:
    estimator: Any
    forests: list[Forest]
    rounds: list[int]
    score: np.ndarray


def candidates(forest: Any, params: dict[str, Any], task: Task) -> ForestCandidates:
    """Read `forest`, a kind or an unfitted estimator, and refuse settings that cannot work."""
    if isinstance(forest, str):
        found = growers.of_kind(forest).candidates(forest, params, task)
    elif hasattr(forest, "get_params"):
        estimator = unfitted_copy(forest)
        if params:
            raise InputError(
                "Give forest_params with a kind of forest; an estimator is used as it is."
            )
        found = growers.of_package(importers.package_of(forest)).as_given(estimator, task.seed)
    else:
        raise importers.unsupported(forest)
    settings = found.estimators[0].get_params()
    if task.n_classes > 2 and (names := [name for name in _FOR_TWO if settings.get(name)]):
        raise InputError(
            f"The forest's setting {names[0]} is for two classes.\n"
            f"Leave it out. class_weight and {option('weight')} can weigh several."
        )
    if isinstance(trees := settings["n_estimators"], int):
        limits.check(trees, limits.TREES, "trees", "Ask for fewer.")
    return found


def grow(candidates: ForestCandidates, design: Design, folds: list[np.ndarray]) -> Grown:
    trials = [
        _cross_fit(candidates, estimator, design, folds, shape)
        for shape, estimator in enumerate(
            candidates.estimators if folds else candidates.estimators[:1]
        )
    ]
    chosen = _best_one_or_two(trials, design) if len(trials) > 1 else trials
    finals = [_final(candidates, trial, design, len(folds)) for trial in chosen]
    params, *partner = (settings for _, settings in finals)
    first, _ = finals[0]
    return Grown(
        kind=candidates.kind,
        params=params | {"averaged_with": partner[0]} if partner else params,
        forest=Forest.mean([converted.forest for converted, _ in finals]),
        fold_forests=[
            Forest.mean(of_fold)
            for of_fold in zip(*(trial.forests for trial in chosen), strict=True)
        ],
        score=from_logits(_mean_logit(chosen)) if partner else chosen[0].score,
        monotone=first.monotone or (),
        notes=first.notes,
    )


def held_out_logits(
    candidates: ForestCandidates, design: Design, folds: list[np.ndarray]
) -> np.ndarray:
    """From a quick trial of the first shape alone."""
    estimator = unfitted_copy(candidates.estimators[0])
    if candidates.patience:
        estimator.set_params(
            learning_rate=max(estimator.get_params()["learning_rate"], _TRIAL_RATE)
        )
    alone = replace(
        candidates, estimators=[estimator], patience=candidates.patience and _TRIAL_PATIENCE
    )
    return to_logits(_cross_fit(alone, estimator, design, folds, 0).score)


def _best_one_or_two(trials: list[_Trial], design: Design) -> list[_Trial]:
    """The best shape, and a second one if their mean earns the cost of scoring both."""

    def loss(*members: _Trial) -> float:
        return logistic.rescaled_loss(_mean_logit(members), design.label, design.weight)

    best = min(trials, key=loss)
    others = [trial for trial in trials if trial is not best]
    partner = min(others, key=lambda other: loss(best, other))
    if loss(best, partner) * (1 + _PARTNER_GAIN) < loss(best):
        return [best, partner]
    return [best]


def _mean_logit(trials: Sequence[_Trial]) -> np.ndarray:
    return np.mean([to_logits(trial.score) for trial in trials], axis=0)


def _final(
    candidates: ForestCandidates, trial: _Trial, design: Design, n_folds: int
) -> tuple[Converted, dict[str, Any]]:
    estimator = unfitted_copy(trial.estimator)
    if candidates.patience:
        # The final forest sees more rows than a fold's did, and can use a few more rounds.
        rounds = np.mean(trial.rounds) * (1 + 0.25 / n_folds) if n_folds else _ROUNDS_WITHOUT_FOLDS
        estimator.set_params(
            n_estimators=min(round(rounds), estimator.get_params()["n_estimators"] or 100)
        )
    _log.info("Fitting the final %s forest", candidates.kind)
    converted, _ = _fit(candidates, estimator, design, design.rows, None)
    exactness.check(converted, design.rows.matrix)
    return converted, _settings(estimator)


def _cross_fit(
    candidates: ForestCandidates,
    estimator: Any,
    design: Design,
    folds: list[np.ndarray],
    shape: int,
) -> _Trial:
    n_shapes = len(candidates.estimators)
    which = f", tree shape {shape + 1} of {n_shapes}," if n_shapes > 1 else ""
    _log.info("Fitting %s%s on %d folds", candidates.kind, which, len(folds))
    score = np.full(design.label.shape, np.nan)

    def fit_fold(number: int) -> tuple[Forest, int]:
        held, own = folds[number], design.in_fold(number)
        stop = (own.rows.take(held), candidates.patience) if candidates.patience else None
        converted, rounds = _fit(
            candidates,
            _scaled(estimator, 1 - held.mean()),
            own,
            own.rows.take(design.seen_without(held)),
            stop,
        )
        forest = converted.forest
        forest.validate(converted.n_features)
        sums = Runner(forest).sums(own.columns(forest, held), int(held.sum()))
        score[:, held] = forest.score(sums[0])
        return forest, rounds or 0

    with ThreadPoolExecutor(os.cpu_count() if candidates.folds_at_once else 1) as pool:
        fitted = list(pool.map(fit_fold, range(len(folds))))
    return _Trial(estimator, [forest for forest, _ in fitted], [n for _, n in fitted], score)


def _scaled(estimator: Any, share: float) -> Any:
    """A fold's estimator, with as many rows to a leaf as the final forest will have.

    With smaller leaves it would overfit more than the final one, whose scores the calibrator would
    then misjudge: by a tenth, for a class-weighted forest on a rare event. A limit on depth cannot
    be lowered in proportion.
    """
    caps = {
        name: max(2, round(cap * share))
        for name, cap in estimator.get_params().items()
        if name in ("max_leaf_nodes", "num_leaves", "max_leaves")
        and isinstance(cap, int)
        and cap > 1
    }
    return unfitted_copy(estimator).set_params(**caps)


def _fit(
    candidates: ForestCandidates,
    estimator: Any,
    design: Design,
    rows: Rows,
    stop: tuple[Rows, int] | None,
) -> tuple[Converted, int | None]:
    grower = growers.of_kind(candidates.kind)
    monotone.leave_free(estimator, len(design.features), len(design.inputs))
    try:
        rounds = grower.fit(estimator, rows, design.inputs, stop)
    except Exception as error:
        # Each library has its own error classes, and all of them mean a bad setting here.
        if isinstance(error, MemoryError):
            raise
        raise InputError(
            f"{candidates.kind} could not be fitted: {first_line(error)}\n"
            "Check the forest's settings."
        ) from error
    return importers.library_of(estimator).convert(estimator), rounds


def _settings(estimator: Any) -> dict[str, Any]:
    """The plain settings, as JSON holds them, without those that cannot change the trees."""
    plain = {
        name: value.item() if isinstance(value, np.generic) else value
        for name, value in estimator.get_params().items()
        if name not in _NOT_RECORDED and value is not None
    }
    text = json.dumps(plain, default=lambda value: type(value).__name__, skipkeys=True)
    return dict(json.loads(text, parse_constant=str))
