"""One model's part of `score`'s summary: its figures, its gates and its warnings."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from calibration.checks import FailedCheck
from calibration.display import Page, figure, figures
from calibration.errors import counted
from calibration.measures.drift.features import MAXIMA, FeatureDrift, FeedUnits, psi
from calibration.measures.drift.feed import check_feed
from calibration.measures.drift.totals import DriftTotals
from calibration.measures.gates import Gate
from calibration.names import folded
from calibration.parts import ModelParts

METRICS = ("rows", "mean_probability", "expected_auc", "psi", *MAXIMA, "repeated_id_share")
CLASS_METRICS = ("mean_probability", "psi")
EXPECTED_AUC_LIMIT = (
    "expected_auc is not measured: it assumes that the probabilities are still right. It sees a "
    "change in who is scored, and cannot see a change in how they behave."
)
_REMARKS = {"expected_auc": " (not measured)", "max_feature_psi": " (beyond chance)"}
_BEYOND_CHANCE = ("max_feature_psi", "psi_beyond_chance")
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
        if not baseline.spreads:
            figures["max_feature_psi"] = figures["max_outside_share"] = None
        figures["repeated_id_share"] = totals.ids.repeated_share
        self.failed_checks: list[FailedCheck] = check_feed(
            self._features, totals.ids.count_units(totals.rows)
        )
        broken = {failure.column for failure in self.failed_checks}
        self._drifted = [
            one
            for one in self._worst_first("max_feature_psi")
            if one.is_alarming or one.feature.name in broken
        ]
        self.figures: dict[str, Any] = figures | {
            "drifted": [one.feature.name for one in self._drifted],
            "features": {one.feature.name: one.figures for one in self._features},
        }
        if model.record.classes:
            self.figures["classes"] = dict(_of_classes(model, totals))

    def outcome(self, gate: Gate) -> dict[str, Any]:
        """A gate on a maximum that fails names the features, and says how they have changed."""
        if gate.feature is not None:
            return self._outcome_of_feature(gate, gate.feature)
        if gate.scope:
            return gate.check_each([*self.figures["classes"].items()])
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

    def _outcome_of_feature(self, gate: Gate, name: str) -> dict[str, Any]:
        for drift in self._features:
            if folded(drift.feature.name) == folded(name):
                outcome = gate.check(drift.figures)
                is_explained = outcome["passed"] or not self._rows
                return outcome if is_explained else outcome | {"changes": [drift.change()]}
        # A feature that the model does not use is not read, and can harm no score.
        return gate.check({gate.metric: None}) | {"passed": True}

    def raises_alarm(self, rules: Sequence[Gate]) -> bool:
        """Whether a warning or a failed gate rests on what chance can give."""
        on_psi = (rule for rule in rules if rule.metric in _BEYOND_CHANCE)
        return bool(self._drifted) or not all(self.outcome(rule)["passed"] for rule in on_psi)

    def warnings(self) -> list[str]:
        described, more = self._drifted[:_MOST_DESCRIBED], self._drifted[_MOST_DESCRIBED:]
        lines = [f"The feed has changed in {one.change()}" for one in described]
        return [*lines, f"It has changed in {len(more):,} more features."] if more else lines

    def _worst_first(self, maximum: str) -> Sequence[FeatureDrift]:
        return sorted(self._features, key=lambda one: -one.part_in(maximum))


def _of_classes(model: ModelParts, totals: DriftTotals) -> Iterator[tuple[str, dict[str, Any]]]:
    classes, scored = model.record.classes, totals.in_bins.sum()
    ends = np.cumsum([len(one.probability_shares) for one in classes])
    for one, total, counts in zip(
        classes, totals.class_sums, np.split(totals.in_class_bins, ends), strict=False
    ):
        found = (
            (float(total / scored), psi(counts, one.probability_shares)) if scored else (None, None)
        )
        yield one.value, dict(zip(CLASS_METRICS, found, strict=True))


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
    lines = "\n".join(
        f"{name:<17} {figure(summary[name])}{_REMARKS.get(name, '')}" for name in METRICS[1:]
    )
    features = summary["features"]
    most_changed = sorted(features, key=lambda name: -(features[name]["psi"] or 0))[:10]
    keys = ("psi", "outside_share", "null_share", "training_null_share", "unseen_share")
    table = figures({name: {key: features[name][key] for key in keys} for name in most_changed})
    classes = [figures(summary["classes"]).T] if "classes" in summary else []
    return Page(
        f"Scored {rows} with model {summary['model_id']}",
        [lines, *classes, *notes, *([table.T] if features else [])],
    )
