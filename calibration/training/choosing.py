"""Fit the last stages, cross-validate them, and choose one."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from calibration.calibrators import Calibrator, Methods, methods_for, reads_leaves
from calibration.calibrators.base import HeldOutRows, UnfitError
from calibration.calibrators.classes import ClassScaling
from calibration.calibrators.leaves import LeafRegression
from calibration.errors import listed
from calibration.forest.arrays import Forest
from calibration.logits import row_losses
from calibration.parts.scorer import Scorer
from calibration.training import leaf_regression
from calibration.training.design import Design
from calibration.training.given import FitInputs, Origin

_ONLY_THE_LEVEL = (
    "The parent's regression on the leaves was fitted on these rows, so they can tell its level "
    "and not its slope: fell back to shift."
)


class Candidate(NamedTuple):
    """A method, and whether it starts from a parent's ranking or from the forest's prediction."""

    kind: str
    on_parent: bool = False

    @property
    def name(self) -> str:
        return f"{self.kind} on the parent" if self.on_parent else self.kind


@dataclass(frozen=True)
class Chosen:
    """`probability` is the chosen method's, out of fold, where there were folds."""

    calibrator: Calibrator
    on_parent: bool
    losses: dict[str, float]
    probability: np.ndarray | None
    notes: list[str]

    @property
    def name(self) -> str:
        return Candidate(self.calibrator.kind, self.on_parent).name


def _known(label: np.ndarray) -> Methods:
    return methods_for(several_classes=len(label) > 1)


def _builds_on_parent(kind: str) -> bool:
    return kind not in ("auto", "none") and not reads_leaves(kind)


def methods(
    requested: str, design: Design, *, has_folds: bool, use_leaves: bool
) -> tuple[list[str], list[str]]:
    """The methods worth fitting, simplest first, and a note where rows are too few for some."""
    known, rarer = _known(design.label), design.rarer

    def can_fit(kind: str) -> bool:
        method = known[kind]
        return rarer >= method.least_rows and (has_folds or not method.reads_leaves)

    whose = "class has" if design.n_classes == 2 else "classes have"
    too_few = f"The rarer {whose} only {rarer:,} rows, too few for"
    if requested == "auto":
        offered = [
            kind
            for kind, method in known.items()
            if method.in_auto and (use_leaves or not method.reads_leaves)
        ]
        kinds = [kind for kind in offered if can_fit(kind)] if has_folds else ["shift"]
        rest = [kind for kind in offered if kind not in ("none", "shift", *kinds)]
        return kinds, [f"{too_few} {', '.join(rest)}: chose among simpler ones."] if rest else []
    kind = requested
    while not can_fit(kind):
        kind = known[kind].simpler
    return [kind], [] if kind == requested else [f"{too_few} {requested}: fell back to {kind}."]


def choose(
    kinds: list[str],
    evidence: HeldOutRows,
    parent: HeldOutRows | None,
    folds: list[np.ndarray],
    unit: np.ndarray,
    *,
    rescale: bool,
    needs_parent: bool,
) -> Chosen:
    """The method of least held-out log loss; the simpler wins a near tie.

    `parent` holds a parent's ranking in the place of the score, where it has one of its own. With
    `needs_parent`, no candidate that would lose that ranking runs, unless it was asked for by name.
    """

    def evidence_for(candidate: Candidate) -> HeldOutRows:
        return parent if parent and candidate.on_parent else evidence

    calibrators: dict[Candidate, Calibrator] = {}
    fallbacks: dict[Candidate, list[str]] = {}
    candidates = _candidates(kinds, has_parent=parent is not None)
    if needs_parent:
        candidates = [candidate for candidate in candidates if candidate.on_parent] or candidates
    for candidate in candidates:
        calibrator, fallbacks[candidate] = _fit(candidate.kind, evidence_for(candidate), rescale)
        # A method that fell back competes as the method that it became.
        calibrators[candidate._replace(kind=calibrator.kind)] = calibrator
    # Among several, the others' reasons for falling back would only repeat Platt's.
    notes = fallbacks.get(Candidate("platt"), next(iter(fallbacks.values())))
    by_simplicity = list(_known(evidence.label))
    running = sorted(
        calibrators, key=lambda one: (by_simplicity.index(one.kind), not one.on_parent)
    )
    if not folds:
        return Chosen(calibrators[running[0]], running[0].on_parent, {}, None, notes)

    probability = {
        candidate: _out_of_fold(candidate.kind, evidence_for(candidate), folds, rescale)
        for candidate in dict.fromkeys([Candidate("none"), *running])
    }
    losses = {
        candidate: evidence.weight * row_losses(predicted, evidence.label)
        for candidate, predicted in probability.items()
    }
    best = min(running, key=lambda candidate: losses[candidate].mean())
    winner = next(other for other in running if near_tie(losses[other], losses[best], unit))
    mean_losses = {candidate.name: float(loss.mean()) for candidate, loss in losses.items()}
    return Chosen(calibrators[winner], winner.on_parent, mean_losses, probability[winner], notes)


def _candidates(kinds: list[str], *, has_parent: bool) -> list[Candidate]:
    """A method that keeps a ranking keeps the parent's. `auto` also tries it on the score."""
    found = []
    for kind in kinds:
        if has_parent and _builds_on_parent(kind):
            found.append(Candidate(kind, on_parent=True))
        if len(kinds) > 1 or not found:
            found.append(Candidate(kind))
    return found


def _fit(kind: str, evidence: HeldOutRows, rescale: bool) -> tuple[Calibrator, list[str]]:
    """Fit a method or, where it would reverse the ranking, the next simpler one that does not."""
    method = _known(evidence.label)[kind]
    if kind == "leaf_lr" and not rescale:
        if len(evidence.label) > 1:
            return ClassScaling("leaf_lr", 0.0, 1.0, (0.0,) * len(evidence.label), 1e-15), []
        return LeafRegression(1.0, 0.0), []
    try:
        return method.fit(evidence), []
    except UnfitError as error:
        simpler, _ = _fit(method.simpler, evidence, rescale)
        note = (
            f"{kind} would reverse or flatten the ranking, as {error}: fell back to {simpler.kind}."
        )
        return simpler, [note]


def _out_of_fold(
    kind: str, evidence: HeldOutRows, folds: list[np.ndarray], rescale: bool
) -> np.ndarray:
    probability = np.empty(evidence.label.shape)
    for held in folds:
        calibrator, _ = _fit(kind, evidence.take(~held), rescale)
        probability[:, held] = calibrator.apply(evidence.take(held))
    return probability


def near_tie(losses: np.ndarray, best: np.ndarray, unit: np.ndarray, errors: float = 0.5) -> bool:
    """Whether the best leads by under so many standard errors, or by under 0.02%."""
    lead = losses - best
    standard_error = np.linalg.norm(np.bincount(unit, lead - lead.mean())) / len(lead)
    return bool(lead.mean() <= max(errors * standard_error, 2e-4 * best.mean()))


def winner(
    inputs: FitInputs,
    design: Design,
    origin: Origin,
    folds: list[np.ndarray],
    fold_forests: list[Forest],
    score: np.ndarray | None,
) -> tuple[Chosen, dict[str, Any]]:
    """The last stage, and the calibrator's settings with the C that was found."""
    params: dict[str, Any] = inputs.options.model_dump(exclude_defaults=True)
    if score is None:
        note = "Too few rows or ids of a class to hold any out: fell back to none, uncalibrated."
        scores = np.full(design.label.shape, 0.5)
        unseen = HeldOutRows(scores, scores, design.label, design.weight, origin.score_correction)
        return Chosen(_known(design.label)["none"].fit(unseen), False, {}, None, [note]), params
    # A regression on the leaves gives each leaf a free weight, which undoes a constraint.
    may_reorder = inputs.calibrator != "auto" or not any(origin.monotone)
    is_corrected = bool(origin.ranking and origin.ranking.corrections)
    keeps_ranking = inputs.keep_ranking or is_corrected or _builds_on_parent(inputs.calibrator)
    requested, fallbacks = inputs.calibrator, []
    if origin.ranking_is_in_sample and keeps_ranking and requested not in ("none", "shift"):
        requested, fallbacks = "shift", [_ONLY_THE_LEVEL]
    kinds, notes = methods(
        requested,
        design,
        has_folds=bool(folds),
        use_leaves=leaf_regression.is_worth_trying(fold_forests)
        and may_reorder
        and not inputs.keep_ranking
        and not (is_corrected and inputs.calibrator == "auto"),
    )
    leaf_logit = np.zeros(score.shape)
    if any(map(reads_leaves, kinds)):
        params["C"], leaf_logit = leaf_regression.cross_fit(
            fold_forests, design, folds, inputs.options
        )
    evidence = HeldOutRows(score, leaf_logit, design.label, design.weight, origin.score_correction)
    parent = None
    # On its own rows a parent's ranking would win unfairly, so it runs only if it must be kept.
    may_compete = may_reorder and not origin.ranking_is_in_sample
    if origin.ranking and (may_compete or keeps_ranking):
        parent = replace(evidence, score=design.predict(origin.ranking))
    chosen = choose(
        kinds,
        evidence,
        parent,
        folds,
        design.unit,
        rescale=inputs.options.rescale,
        needs_parent=is_corrected or inputs.keep_ranking,
    )
    return replace(chosen, notes=fallbacks + notes + chosen.notes), params


def promises_lost(scorer: Scorer, origin: Origin, constraints: dict[str, int]) -> Iterator[str]:
    """What the forest or the parent had, and a calibrator that was asked for by name gives up."""
    if constraints and scorer.stages[0].reads_leaves:
        yield (
            f"{scorer.stages[0].kind} does not keep the forest's monotone constraints on "
            f"{listed(constraints)}: the probability may move the other way. auto keeps them."
        )
    if origin.ranking and origin.ranking.corrections and not scorer.own_stages[0]:
        columns = listed(correction.feature.name for correction in origin.ranking.corrections)
        yield (
            f"{scorer.stages[0].kind} starts from the forest, so the parent's correction by "
            f"{columns} is gone. Any other calibrator keeps it."
        )
