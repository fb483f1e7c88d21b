"""Fit the calibrators that may serve, cross-validate them, and choose one."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from calibration.calibrators import Calibrator, Methods, methods_for, reads_leaves
from calibration.calibrators.base import HeldOutRows, UnfitError
from calibration.calibrators.classes import ClassScaling
from calibration.calibrators.leaves import LeafRegression
from calibration.parts.record import Params
from calibration.training import leaf_regression
from calibration.training.design import Design
from calibration.training.fit_inputs import FitInputs, Origin

_NO_FOLDS = "Too few rows or ids of a class to hold any out: fell back to none, uncalibrated."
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
    """The calibrator that won, and how. Without folds there are no `losses` or `probability`."""

    calibrator: Calibrator
    on_parent: bool
    losses: dict[str, float]  # each candidate's mean, out of fold
    probability: np.ndarray | None  # the winner's, out of fold
    notes: list[str]
    params: Params  # the calibrator's settings, as the model records them
    leaf_c: float | None = None  # the C of the regression on the leaves, if one was tried
    held_out: HeldOutRows | None = None  # what the calibrators were fitted on, but for a parent's

    @property
    def name(self) -> str:
        return Candidate(self.calibrator.kind, self.on_parent).name


def choose_calibrator(
    inputs: FitInputs, design: Design, origin: Origin, score: np.ndarray | None
) -> Chosen:
    """Fit the calibrator that was asked for or, for `auto`, the one of least held-out log loss.

    `score` is `(K, n)` and out of sample, or None where no row could be held out.
    """
    options = inputs.options
    params: Params = options.model_dump(exclude_defaults=True)
    if score is None:
        halves = np.full(design.label.shape, 0.5)
        rows = HeldOutRows(halves, halves, design.label, design.weight, origin.sampling_offset)
        uncalibrated = _methods(rows.label)["none"].fit(rows)
        return Chosen(uncalibrated, False, {}, None, [_NO_FOLDS], params)

    kinds, notes = _kinds_to_try(inputs, design, origin)
    leaf_c, leaf_logit = None, np.zeros(score.shape)
    if any(map(reads_leaves, kinds)):
        leaf_c, leaf_logit = leaf_regression.cross_fit(origin, design, options)
        params["C"] = leaf_c
    rows = HeldOutRows(score, leaf_logit, design.label, design.weight, origin.sampling_offset)

    # On its own rows a parent's ranking would win unfairly, so it runs only if it must be kept.
    may_compete = _may_reorder(inputs, origin) and not origin.parent_is_in_sample
    on_parent = None
    if origin.parent_scorer and (may_compete or _keeps_ranking(inputs, origin)):
        on_parent = replace(rows, score=design.predict(origin.parent_scorer))
    candidates = _candidates(kinds, has_parent=on_parent is not None)
    if origin.corrections or inputs.keep_ranking:
        # Only a calibrator that was asked for by name may lose the parent's ranking.
        candidates = [candidate for candidate in candidates if candidate.on_parent] or candidates

    chosen = _cross_validate(candidates, rows, on_parent or rows, design, options.rescale)
    return replace(chosen, notes=notes + chosen.notes, params=params, leaf_c=leaf_c, held_out=rows)


def _methods(label: np.ndarray) -> Methods:
    """Give the calibration methods that suit a `(K, n)` label."""
    return methods_for(several_classes=len(label) > 1)


def _builds_on_parent(kind: str) -> bool:
    """Whether this calibrator can be fitted on top of a parent's stages."""
    return kind not in ("auto", "none") and not reads_leaves(kind)


def _may_reorder(inputs: FitInputs, origin: Origin) -> bool:
    """Whether a regression on the leaves is allowed. `auto` never breaks a monotone constraint."""
    return inputs.calibrator != "auto" or not any(origin.monotone)


def _keeps_ranking(inputs: FitInputs, origin: Origin) -> bool:
    """Whether the order that a parent's stages give the rows must stay."""
    return inputs.keep_ranking or bool(origin.corrections) or _builds_on_parent(inputs.calibrator)


def _kinds_to_try(inputs: FitInputs, design: Design, origin: Origin) -> tuple[list[str], list[str]]:
    """Give the methods worth fitting, simplest first, and notes on those that cannot be."""
    requested, notes = inputs.calibrator, []
    must_stay_in_sample = origin.parent_is_in_sample and _keeps_ranking(inputs, origin)
    if must_stay_in_sample and requested not in ("none", "shift"):
        requested, notes = "shift", [_ONLY_THE_LEVEL]
    methods, n_rare = _methods(design.label), design.n_rare

    def can_fit(kind: str) -> bool:
        return n_rare >= methods[kind].least_rows and bool(design.folds or not reads_leaves(kind))

    whose = "class has" if design.n_classes == 2 else "classes have"
    too_few = f"The rarer {whose} only {n_rare:,} rows, too few for"
    if requested != "auto":
        kind = requested
        while not can_fit(kind):
            kind = methods[kind].simpler
        if kind != requested:
            notes.append(f"{too_few} {requested}: fell back to {kind}.")
        return [kind], notes

    offered = [kind for kind, method in methods.items() if method.in_auto]
    if design.span is not None:  # these two have no level to set
        offered = [kind for kind in offered if kind not in ("none", "temperature")]
    may_use_leaves = _may_reorder(inputs, origin) and not _keeps_ranking(inputs, origin)
    if not (may_use_leaves and leaf_regression.is_worth_trying(origin, design)):
        offered = [kind for kind in offered if not reads_leaves(kind)]
    kinds = list(filter(can_fit, offered)) if design.folds else ["shift"]
    left_out = [kind for kind in offered if kind not in ("none", "shift", *kinds)]
    if left_out:
        notes.append(f"{too_few} {', '.join(left_out)}: chose among simpler ones.")
    return kinds, notes


def _candidates(kinds: list[str], *, has_parent: bool) -> list[Candidate]:
    """List the candidates: each method on top of a parent's stages, on the score, or on both.

    Only `auto`, which has several kinds, tries both.
    """
    candidates = []
    for kind in kinds:
        if has_parent and _builds_on_parent(kind):
            candidates.append(Candidate(kind, on_parent=True))
        if len(kinds) > 1 or not candidates:
            candidates.append(Candidate(kind))
    return candidates


def _cross_validate(
    candidates: list[Candidate],
    on_forest: HeldOutRows,
    on_parent: HeldOutRows,
    design: Design,
    rescale: bool,
) -> Chosen:
    """Choose the candidate of least held-out log loss. The simpler wins a near tie."""

    def rows_for(candidate: Candidate) -> HeldOutRows:
        return on_parent if candidate.on_parent else on_forest

    fitted: dict[Candidate, Calibrator] = {}
    fallbacks: dict[Candidate, list[str]] = {}
    for candidate in candidates:
        calibrator, fallbacks[candidate] = fit(candidate.kind, rows_for(candidate), rescale)
        # A method that fell back competes as the method that it became.
        fitted[candidate._replace(kind=calibrator.kind)] = calibrator
    # Among several, the others' reasons for falling back would only repeat Platt's.
    notes = fallbacks.get(Candidate("platt"), fallbacks[candidates[0]])
    simplest_first = list(_methods(design.label))
    running = sorted(fitted, key=lambda c: (simplest_first.index(c.kind), not c.on_parent))
    if not design.folds:
        return Chosen(fitted[running[0]], running[0].on_parent, {}, None, notes, {})

    probability, losses = {}, {}
    for candidate in dict.fromkeys([Candidate("none"), *running]):
        probability[candidate] = _out_of_fold(candidate.kind, rows_for(candidate), design, rescale)
        losses[candidate] = design.losses(probability[candidate])
    best = min(running, key=lambda candidate: losses[candidate].mean())
    winner = next(
        other for other in running if is_near_tie(losses[other], losses[best], design.unit)
    )
    means = {candidate.name: float(loss.mean()) for candidate, loss in losses.items()}
    return Chosen(fitted[winner], winner.on_parent, means, probability[winner], notes, {})


def fit(kind: str, rows: HeldOutRows, rescale: bool) -> tuple[Calibrator, list[str]]:
    """Fit a method or, where it would reverse the ranking, the next simpler one that does not."""
    if kind == "leaf_lr" and not rescale:  # the regression's own logits, as they are
        if len(rows.label) > 1:
            return ClassScaling("leaf_lr", 0.0, 1.0, (0.0,) * len(rows.label), 1e-15), []
        return LeafRegression(1.0, 0.0), []
    method = _methods(rows.label)[kind]
    try:
        return method.fit(rows), []
    except UnfitError as error:
        simpler, _ = fit(method.simpler, rows, rescale)
        note = (
            f"{kind} would reverse or flatten the ranking, as {error}: fell back to {simpler.kind}."
        )
        return simpler, [note]


def _out_of_fold(kind: str, rows: HeldOutRows, design: Design, rescale: bool) -> np.ndarray:
    """Give `(K, n)` probabilities, each from the calibrator fitted on the other folds."""
    probability = np.empty(rows.label.shape)
    for held in design.folds:
        calibrator, _ = fit(kind, rows.take(~held), rescale)
        probability[:, held] = calibrator.apply(rows.take(held))
    return probability


def is_near_tie(
    losses: np.ndarray, best: np.ndarray, unit: np.ndarray, errors: float = 0.5
) -> bool:
    """Whether the `best` losses are not significantly lower than `losses`. All are `(n,)`.

    That is so if the mean gain is within `errors` standard errors, clustered by unit, or 0.02%.
    """
    lead = losses - best
    standard_error = np.linalg.norm(np.bincount(unit, lead - lead.mean())) / len(lead)
    return bool(lead.mean() <= max(errors * standard_error, 2e-4 * best.mean()))
