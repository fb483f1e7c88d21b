"""Fit the last stages, cross-validate them, and choose one."""

from dataclasses import dataclass

import numpy as np

from calibration.calibrators import BY_KIND, ON_LEAVES, Calibrator
from calibration.calibrators.leaves import LeafRegression
from calibration.calibrators.outputs import Evidence, UnfitError
from calibration.logits import row_losses

_AUTO = ("none", "shift", "platt", "beta", "leaf_lr", "blend")
_SIMPLER = {"platt": "shift"} | dict.fromkeys(("beta", "isotonic", *ON_LEAVES), "platt")
# The rows of the rarer class that each method needs.
_NEEDS = {"none": 0, "shift": 1, "isotonic": 3, "platt": 10, "beta": 20, "leaf_lr": 30, "blend": 30}


@dataclass(frozen=True)
class Chosen:
    """`probability` is the chosen method's, out of fold, where there were folds."""

    calibrator: Calibrator
    losses: dict[str, float]
    probability: np.ndarray | None
    notes: list[str]


def candidates(
    requested: str, rarer: int, *, has_folds: bool, has_leaves: bool
) -> tuple[list[str], list[str]]:
    """The methods worth fitting, simplest first, and a note where rows are too few for some."""

    def fits(kind: str) -> bool:
        return rarer >= _NEEDS[kind] and (has_folds or kind not in ON_LEAVES)

    too_few = f"The rarer class has only {rarer:,} rows, too few for"
    if requested == "auto":
        offered = [kind for kind in _AUTO if has_leaves or kind not in ON_LEAVES]
        kinds = [kind for kind in offered if fits(kind)] if has_folds else ["shift"]
        rest = [kind for kind in offered[2:] if kind not in kinds]
        return kinds, [f"{too_few} {', '.join(rest)}: chose among simpler ones."] if rest else []
    kind = requested
    while not fits(kind):
        kind = _SIMPLER[kind]
    return [kind], [] if kind == requested else [f"{too_few} {requested}: fell back to {kind}."]


def choose(
    kinds: list[str], evidence: Evidence, folds: list[np.ndarray], *, rescale: bool
) -> Chosen:
    """The method of least held-out log loss; the simpler wins a near tie."""
    fitted = {kind: _fit(kind, evidence, rescale) for kind in kinds}
    if not folds:
        calibrator, notes = fitted[kinds[0]]
        return Chosen(calibrator, {}, None, notes)

    # A method that fell back competes as the method that it became.
    calibrators = {calibrator.kind: calibrator for calibrator, _ in fitted.values()}
    probability = {
        kind: _out_of_fold(kind, evidence, folds, rescale)
        for kind in BY_KIND
        if kind in {"none", *calibrators}
    }
    losses = {
        kind: evidence.weight * row_losses(own, evidence.label) for kind, own in probability.items()
    }
    running = [kind for kind in losses if kind in calibrators]
    best = losses[min(running, key=lambda kind: losses[kind].mean())]
    kind = next(kind for kind in running if _near_tie(losses[kind], best))
    notes = fitted["platt" if len(kinds) > 1 and "platt" in kinds else kinds[0]][1]
    means: dict[str, float] = {kind: float(own.mean()) for kind, own in losses.items()}
    return Chosen(calibrators[kind], means, probability[kind], notes)


def _fit(kind: str, evidence: Evidence, rescale: bool) -> tuple[Calibrator, list[str]]:
    """Fit a method or, where it would reverse the ranking, the next simpler one that does not."""
    if kind == "leaf_lr" and not rescale:
        return LeafRegression(1.0, 0.0), []
    try:
        return BY_KIND[kind].fit(evidence), []
    except UnfitError as error:
        simpler, _ = _fit(_SIMPLER[kind], evidence, rescale)
        note = (
            f"{kind} would reverse or flatten the ranking, as {error}: fell back to {simpler.kind}."
        )
        return simpler, [note]


def _out_of_fold(
    kind: str, evidence: Evidence, folds: list[np.ndarray], rescale: bool
) -> np.ndarray:
    probability = np.empty(len(evidence.label))
    for held in folds:
        calibrator, _ = _fit(kind, evidence.take(~held), rescale)
        probability[held] = calibrator.apply(evidence.take(held))
    return probability


def _near_tie(losses: np.ndarray, best: np.ndarray) -> bool:
    """Whether the best leads by under half a standard error, or by under 0.02%."""
    lead = losses - best
    return bool(lead.mean() <= max(0.5 * lead.std() / np.sqrt(len(lead)), 2e-4 * best.mean()))
