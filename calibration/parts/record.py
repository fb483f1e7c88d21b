"""What a model remembers of its training. Every field is part of the saved format."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from calibration.checks import FailedCheck
from calibration.logits import PerOutput
from calibration.parts.seen import TOO_MANY, SeenRows, Tally, own_share
from calibration.parts.spread import Spread
from calibration.settings.grades import Grades
from calibration.timing import Horizon

Params = dict[str, object]  # settings, as JSON holds them
Figures = dict[str, float | None]  # metrics by name: None where one is not defined
# The names under which a forest's `Params` may hold monotone constraints.
MONOTONE_SETTINGS = ("monotone_constraints", "monotone_constraint", "mc", "monotonic_cst")
_CLEARLY_BETTER = 0.005  # in AUC. The final forest saw more rows than a fold's, and gains a little.


@dataclass(frozen=True)
class Sampling:
    """The rows behind a model. A rate is the share of a class's rows that the sample kept.

    With several classes the last three are None.
    """

    table_rows: int
    excluded: dict[str, int]
    rows: int
    positives: int | None
    positive_rate: float | None
    negative_rate: float | None


@dataclass(frozen=True)
class Baseline:
    """What the training rows looked like, for a later feed to be compared with.

    `probability_shares` has one entry more than `probability_edges`, which are its inner edges.
    `rows` is the number of equal rows that would give the shares as precisely. A feature whose
    rows are alike within a unit has fewer, by the factor in `design_effects`.
    """

    null_share: dict[str, float]
    unseen_share: dict[str, float]
    probability_edges: tuple[float, ...]
    probability_shares: tuple[float, ...]
    spreads: dict[str, Spread]  # empty in format 1, which kept none
    rows: float
    design_effects: dict[str, float]
    repeated_id_share: float | None  # in the sample; None where that is not known
    correlations: dict[str, tuple[float, ...]]  # of some used numbers' ranks, each with all

    def __post_init__(self) -> None:
        if len(self.probability_shares) != len(self.probability_edges) + 1:
            raise ValueError("the baseline's shares do not match its edges")
        if self.rows < 1:
            raise ValueError("the baseline has no rows")
        if any(len(row) != len(self.correlations) for row in self.correlations.values()):
            raise ValueError("the baseline's correlations are not square")
        if min(self.design_effects.values(), default=1) < 1:
            raise ValueError("a design effect is below 1")

    def bounds(self, name: str) -> np.ndarray:
        """Give the thresholds above which a feature's rows are counted for drift.

        Format 1 has none.
        """
        if not self.spreads:
            return np.empty(0)
        return self.spreads[name].bounds

    def rows_behind(self, name: str) -> float:
        """Give one feature's effective sample size: the rows, divided by its design effect."""
        return self.rows / self.design_effects.get(name, 1.0)


@dataclass(frozen=True)
class Choice:
    """How the calibrator was chosen. Losses and metrics are out of fold."""

    requested: str
    params: Params
    candidates: dict[str, float]
    metrics: dict[str, Figures]  # of the `score` and of the `probability`
    notes: tuple[str, ...]


@dataclass(frozen=True)
class ClassRecord:
    """One of several classes: its share of the population, and its probabilities' baseline."""

    value: str
    share: float
    probability_edges: tuple[float, ...]
    probability_shares: tuple[float, ...]

    def __post_init__(self) -> None:
        if len(self.probability_shares) != len(self.probability_edges) + 1:
            raise ValueError("a class's shares do not match its edges")


@dataclass(frozen=True)
class BaseRate:
    """The share of positives that the user `stated`, and the one that the table had."""

    stated: float
    in_table: float


@dataclass(frozen=True)
class Moved:
    """How far the sample's probabilities lie from the parent's, and the share in a new grade."""

    mean: float
    largest: float
    changed_grade: float | None


@dataclass(frozen=True)
class Later:
    """How a model fitted on the earlier periods alone did on the `rows` that followed."""

    log_loss: float
    auc: float | None
    observed_over_expected: float | None
    rows: int


@dataclass(frozen=True)
class Refreshed:
    """What a refresh found. Both losses are held out, on the rows that were new to the parent.

    `half_life_days` is None where the parent's probabilities were kept, and the losses are None
    where no row was new.
    """

    half_life_days: float | None
    log_loss: float | None
    parent_log_loss: float | None


@dataclass(frozen=True)
class Timeline:
    """What a model knows of time. `trained_until` is the time of its forest's last training row.

    For a forest that was brought in, or a score column, it is that of the calibrator's last row.
    `fitted_until` is that of the last row that the probabilities rest on, which a refresh moves.
    """

    column: str
    horizon: Horizon | None
    trained_until: float
    fitted_until: float
    later: Later | None = None
    refresh: Refreshed | None = None
    event_keys: tuple[str, ...] = ()  # on which a log of events was joined, as `on` writes them

    @property
    def is_refitted(self) -> bool:
        """Whether the probabilities rest on later rows than those behind `later`."""
        return self.fitted_until > self.trained_until


class OwnShares(NamedTuple):
    """The shares of some rows that the forest, and the regression on its leaves, learnt from."""

    forest: float
    leaves: float


@dataclass(frozen=True)
class Record:
    """All that a model remembers beside what it scores with."""

    label: str
    positive: str | None  # None with several classes
    ids: tuple[str, ...]
    keys: tuple[str, ...]  # of the labels' join, where they and not the ids made the units
    weight: str | None
    base_rate: BaseRate | None
    seed: int
    parent: str | None
    forest: str
    forest_params: Params
    # The logit that the forest lacks for having seen a thinned sample, perhaps for each class.
    score_correction: PerOutput
    sampling: Sampling
    choice: Choice
    baseline: Baseline
    seen: SeenRows
    monotone: dict[str, int]  # 1 or -1 for each feature that the forest is monotone in
    importance: dict[str, float] | None  # each used feature's mean absolute effect on the sample
    classes: tuple[ClassRecord, ...]
    grades: Grades | None
    graded_class: str | None  # of several, the one that the grades are for, where that is known
    moved: Moved | None
    unmatched_labels: int | None  # the joined labels that found no row, where that was counted
    checks: tuple[FailedCheck, ...]  # those that failed, and were accepted
    timeline: Timeline | None = None

    @property
    def class_names(self) -> tuple[str, ...]:
        return tuple(entry.value for entry in self.classes)

    def own_shares(self, tallies: Sequence[Tally], auc: float | None) -> OwnShares:
        """Estimate what share of some rows the model was trained on. Under `TOO_MANY` counts as 0.

        `auc` is the model's on these rows, or better the low end of its interval. It counts only
        where the sketches lack labels.
        """
        held_out = self.choice.metrics.get("probability", {}).get("auc")
        fits_better = auc is not None and held_out is not None and auc > held_out + _CLEARLY_BETTER
        shares = []
        for sketches in (self.seen.forest, self.seen.leaves):
            share = own_share(sketches, tallies, fits_better)
            shares.append(share if share >= TOO_MANY else 0.0)
        return OwnShares(*shares)

    def was_trained_on(self, tallies: Sequence[Tally], auc: float | None) -> bool:
        """Whether the model was trained on so many of some rows that their metrics mislead."""
        return any(self.own_shares(tallies, auc))
