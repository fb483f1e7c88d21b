"""One model's part of `score`'s summary: its figures, its gates and its warnings."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from calibration.display import Page, figure, figures
from calibration.errors import counted
from calibration.model.parts import ModelParts
from calibration.monitoring.features import MAXIMA, FeatureDrift, FeedUnits, psi
from calibration.monitoring.totals import DriftTotals
from calibration.settings.gates import Gate

METRICS = ("rows", "mean_probability", "expected_auc", "psi", *MAXIMA)
EXPECTED_AUC_LIMIT = (
    "expected_auc assumes that the probabilities are still right. It sees a change in who is "
    "scored, and cannot see a change in how they behave."
)
_MOST_DESCRIBED = 10


class ModelDrift:
    """With no rows, every figure but `rows` is undefined."""

    def __init__(
        self, model: ModelParts, totals: DriftTotals, units: FeedUnits | None = None
    ) -> None:
        baseline = model.record.baseline
        self._features = list(FeatureDrift.each(model, totals, units))
        self._rows = totals.rows
        figures: dict[str, Any] = dict.fromkeys(METRICS) | {"rows": totals.rows}
        if scored := int(totals.in_bins.sum()):
            figures["mean_probability"] = float(totals.by_odds[1].sum() / scored)
            figures["expected_auc"] = _expected_auc(*totals.by_odds)
            figures["psi"] = psi(totals.in_bins, baseline.probability_shares)
        for maximum in MAXIMA if totals.rows else ():
            figures[maximum] = max((one.part_in(maximum) for one in self._features), default=0.0)
        if baseline.spreads is None:
            figures["max_feature_psi"] = None
        self._drifted = [one for one in self._worst_first("max_feature_psi") if one.is_alarming]
        self.figures = figures | {
            "drifted": [one.feature.name for one in self._drifted],
            "features": {one.feature.name: one.figures for one in self._features},
        }

    def outcome(self, gate: Gate) -> dict[str, Any]:
        """A gate on a maximum that fails names the features, and says how they have changed."""
        outcome = gate.check(self.figures)
        if outcome["passed"] or gate.metric not in MAXIMA or gate.sign == ">" or not self._rows:
            return outcome
        failing = [
            one for one in self._worst_first(gate.metric) if one.part_in(gate.metric) >= gate.bound
        ]
        return outcome | {
            "features": [one.feature.name for one in failing],
            "changes": [one.change() for one in failing[:_MOST_DESCRIBED]],
        }

    def raises_alarm(self, rules: Sequence[Gate]) -> bool:
        """Whether a warning or a failed gate rests on what chance can give."""
        on_psi = (rule for rule in rules if rule.metric == "max_feature_psi")
        return bool(self._drifted) or not all(self.outcome(rule)["passed"] for rule in on_psi)

    def warnings(self) -> list[str]:
        described, more = self._drifted[:_MOST_DESCRIBED], self._drifted[_MOST_DESCRIBED:]
        lines = [f"The feed has changed in {one.change()}" for one in described]
        return [*lines, f"It has changed in {len(more):,} more features."] if more else lines

    def _worst_first(self, maximum: str) -> Sequence[FeatureDrift]:
        return sorted(self._features, key=lambda one: -one.part_in(maximum))


def _expected_auc(rows: np.ndarray, positives: np.ndarray) -> float | None:
    """Each row counts as p of a positive and 1 - p of a negative, as in NannyML's CBPE."""
    negatives = rows - positives
    if not (pairs := positives.sum() * negatives.sum()):
        return None
    return float(positives @ (np.cumsum(negatives) - negatives / 2) / pairs)


def summary_page(summary: Mapping[str, Any]) -> Page:
    rows, notes = (
        counted(summary["rows"]),
        [EXPECTED_AUC_LIMIT, f"Route: {summary['route']}.", *summary["warnings"]],
    )
    if models := summary.get("models"):
        table = figures({name: {key: models[name][key] for key in METRICS[1:]} for name in models})
        return Page(f"Scored {rows} with {counted(len(models), 'model')}", [table, *notes])
    lines = "\n".join(f"{name:<17} {figure(summary[name])}" for name in METRICS[1:])
    features = summary["features"]
    most_changed = sorted(features, key=lambda name: -(features[name]["psi"] or 0))[:10]
    keys = ("psi", "outside_share", "null_share", "training_null_share", "unseen_share")
    table = figures({name: {key: features[name][key] for key in keys} for name in most_changed})
    return Page(
        f"Scored {rows} with model {summary['model_id']}",
        [lines, *notes, *([table.T] if features else [])],
    )
