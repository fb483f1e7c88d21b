"""From a parent's scorer and later rows to a refreshed scorer, where that is a gain."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from calibration.calibrators.correction import Correction
from calibration.calibrators.refresh import Refresh
from calibration.logits import row_losses
from calibration.parts.heads import ForestHead
from calibration.parts.record import Refreshed
from calibration.parts.scorer import Scorer
from calibration.timing import Horizon
from calibration.training.design import Design
from calibration.training.refresh.regression import Fitted, Leaves, Rows, thinned
from calibration.training.refresh.trials import Trials, step_of

_MOST_ROWS, _FEWEST_ROWS, _MOST_SCORES = 25_000, 8_000, 75_000  # the last is rows x outputs


class Parent(NamedTuple):
    """The model as it was given: its `(K, n)` probabilities, and the time of its last row."""

    scorer: Scorer
    probability: np.ndarray
    until: float


def unrefreshed(scorer: Scorer, *, keep_ranking: bool) -> Scorer:
    """Take the last refresh off a scorer, so that refreshes never pile up.

    Calibrators that were fitted on top of it go too, and corrections stay. Where the ranking must
    be kept, so does a refresh that has changed it.
    """
    for index, stage in enumerate(scorer.stages):
        if isinstance(stage, Refresh) and not (keep_ranking and stage.reads_leaves):
            corrections = [
                later for later in scorer.stages[index:] if isinstance(later, Correction)
            ]
            head = scorer.head
            if stage.reads_leaves:
                head = replace(scorer.forest_head, refresh_weight=None)
            return replace(scorer, head=head, stages=(*scorer.stages[:index], *corrections))
    return scorer


def refreshed(
    parent: Parent, base: Scorer, design: Design, horizon: Horizon | None, *, with_leaves: bool
) -> tuple[Scorer, Refreshed]:
    """Give the best of three: a new refresh of the `base`, the base alone, and the parent.

    The parent is judged only on rows that are later than its own, of which there must be some.
    """
    assert design.time is not None
    step, before = step_of(design.time, parent.until), design.predict(base)
    most = int(np.clip(_MOST_SCORES // len(before), _FEWEST_ROWS, _MOST_ROWS))
    age = (design.time.max() - design.time) / step
    kept, weight = thinned(before, design.label, design.weight, most, liking=1 / (2 + age))
    leaves = None
    if with_leaves and isinstance(base.head, ForestHead):
        leaves = Leaves.of(base.head.forest, design, kept)
    rows = Rows.of(before[:, kept], design.label[:, kept], weight, design.time[kept], leaves)
    trials = Trials.of(rows, design.unit[kept], step, horizon)
    if not trials.trials:
        return parent.scorer, Refreshed(None, None, None)

    recipe, losses = trials.choose()
    tested = trials.tested
    of_new = rows.weight[tested] * (rows.time[tested] > parent.until)
    is_base = base.stages == parent.scorer.stages
    if not is_base:  # the other trials lack what the parent lacks, and would only add noise
        of_new *= trials.is_up_to_date
    if not of_new.any():
        return parent.scorer, Refreshed(None, None, None)
    parents_losses = row_losses(parent.probability, design.label)[kept[tested]]
    loss = float(np.average(losses, weights=of_new))
    parents_loss = float(np.average(parents_losses, weights=of_new))
    if loss >= parents_loss or (recipe is None and is_base):
        return parent.scorer, Refreshed(None, parents_loss, parents_loss)
    if recipe is None:
        return base, Refreshed(None, loss, parents_loss)
    scorer = _with_stage(base, rows.fit(recipe), leaves)
    return scorer, Refreshed(recipe.half_life, loss, parents_loss)


def _with_stage(base: Scorer, fitted: Fitted, leaves: Leaves | None) -> Scorer:
    """Put a fitted refresh on top of a scorer, and any of its weights beside the leaves."""
    head = base.head
    if leaves and fitted.stage.reads_leaves:
        weights = leaves.in_forest(fitted.weights, base.forest_head.forest)
        head = replace(base.forest_head, refresh_weight=weights)
    return replace(base, head=head, stages=(*base.stages, fitted.stage))
