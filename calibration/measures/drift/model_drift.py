"""One model's part of a night's summary: its figures, its gates and its warnings."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from calibration.measures.drift.features import MAXIMA, FeatureDrift, FeedUnits, psi
from calibration.measures.drift.feed import check_feed
from calibration.measures.drift.ids import IdTotals
from calibration.measures.drift.totals import DriftTotals
from calibration.measures.gates import Gate, GateOutcome
from calibration.names import folded
from calibration.parts import ModelParts
from calibration.parts.record import Figures

METRICS = ("rows", "mean_probability", "expected_auc", "psi", *MAXIMA, "repeated_id_share")
CLASS_METRICS = ("mean_probability", "psi")
NEED_SPREADS = ("max_feature_psi", "max_outside_share")  # which a model of format 1 lacks
_BEYOND_CHANCE = ("max_feature_psi", "psi_beyond_chance")
_MOST_DESCRIBED = 10


class ModelDrift:
    """A feed against one model's training rows. With no rows, every figure but `rows` is None.

    Attributes:
        figures: The `METRICS`.
        classes: The `CLASS_METRICS` of each of several classes. It is empty for two.
        features: One for each feature that the model uses.
        failed_checks: What the check `feed` has found.
        drifted: The features that are warned of, worst first.
        gates: The outcome of each gate that judges this model.
    """

    def __init__(
        self,
        model: ModelParts,
        totals: DriftTotals,
        ids: IdTotals,
        gates: Sequence[Gate],
        units: FeedUnits | None = None,
    ) -> None:
        self.model, self.rows = model, totals.features.rows
        self.features = FeatureDrift.each(model, totals.features, units)
        self.figures = self._figures(totals) | {"repeated_id_share": ids.repeated_share}
        self.classes = _class_figures(model, totals)
        self.failed_checks = check_feed(self.features, ids.count_units(self.rows))
        broken = {failure.column for failure in self.failed_checks}
        self.drifted = [
            feature
            for feature in self._worst_first("max_feature_psi")
            if feature.is_alarming or feature.name in broken
        ]
        self.gates = [self._judge(gate) for gate in gates]

    def _figures(self, totals: DriftTotals) -> Figures:
        baseline = self.model.record.baseline
        figures: Figures = dict.fromkeys(METRICS) | {"rows": self.rows}
        rows, positives = totals.by_odds
        if rows.any():
            figures["mean_probability"] = float(positives.sum() / rows.sum())
            figures["expected_auc"] = _expected_auc(rows, positives)
            figures["psi"] = psi(totals.in_bins, baseline.probability_shares)
        for maximum in MAXIMA:
            if self.rows and (baseline.spreads or maximum not in NEED_SPREADS):
                parts = [feature.part_in(maximum) for feature in self.features]
                figures[maximum] = max(parts, default=0.0)
        return figures

    def _worst_first(self, maximum: str) -> list[FeatureDrift]:
        """Sort the features by their part in one of the `MAXIMA`."""
        return sorted(self.features, key=lambda feature: -feature.part_in(maximum))

    def _judge(self, gate: Gate) -> GateOutcome:
        """Judge a gate. One on a maximum that fails names the features, and their changes."""
        if gate.feature:
            return self._judge_feature(gate, gate.feature)
        if gate.scope:
            return gate.check_each((name, self.classes[name][gate.metric]) for name in self.classes)
        outcome = gate.check(self.figures[gate.metric])
        if outcome.passed or gate.metric not in MAXIMA or gate.sign == ">" or not self.rows:
            return outcome
        worst_first = self._worst_first(gate.metric)
        failing = [feature for feature in worst_first if feature.part_in(gate.metric) >= gate.bound]
        changes = [feature.change(gate.metric) for feature in failing[:_MOST_DESCRIBED]]
        return replace(outcome, failing=[feature.name for feature in failing], changes=changes)

    def _judge_feature(self, gate: Gate, name: str) -> GateOutcome:
        for feature in self.features:
            if folded(feature.name) == folded(name):
                outcome = gate.check(feature.figures[gate.metric])
                if outcome.passed or not self.rows:
                    return outcome
                return replace(outcome, changes=[feature.change(gate.metric)])
        # A feature that the model does not use is not read, and can harm no score.
        return GateOutcome(gate, None, passed=True)

    @property
    def raises_alarm(self) -> bool:
        """Whether a warning or a failed gate rests on an estimate of what chance can give."""
        failed = [outcome.gate.metric for outcome in self.gates if not outcome.passed]
        return bool(self.drifted) or any(metric in _BEYOND_CHANCE for metric in failed)

    def warnings(self) -> list[str]:
        """Describe the worst of the features that have drifted, and count the others."""
        described, more = self.drifted[:_MOST_DESCRIBED], self.drifted[_MOST_DESCRIBED:]
        lines = [f"The feed has changed in {feature.change()}" for feature in described]
        if more:
            lines.append(f"It has changed in {len(more):,} more features.")
        return lines


def _class_figures(model: ModelParts, totals: DriftTotals) -> dict[str, Figures]:
    """Give the mean probability and the PSI of each of several classes."""
    n_scored, by_class, start = totals.in_bins.sum(), {}, 0
    for entry, total in zip(model.record.classes, totals.class_sums, strict=True):
        counts = totals.in_class_bins[start : start + len(entry.probability_shares)]
        start += len(counts)
        figures: Figures = dict.fromkeys(CLASS_METRICS)
        if n_scored:
            figures["mean_probability"] = float(total / n_scored)
            figures["psi"] = psi(counts, entry.probability_shares)
        by_class[entry.value] = figures
    return by_class


def _expected_auc(rows: np.ndarray, positives: np.ndarray) -> float | None:
    """Give the AUC if the probabilities were right, from their counts and sums in rising steps.

    Each row counts as p of a positive and 1 - p of a negative, as in NannyML's CBPE.
    """
    negatives = rows - positives
    pairs = positives.sum() * negatives.sum()
    if not pairs:
        return None
    return float(positives @ (np.cumsum(negatives) - negatives / 2) / pairs)
