"""A night's summary: each model's figures, gates and warnings, and what concerns the whole run.

`NightSummary.as_json` is what users get and outputs store. docs/reference.md lists its keys.
"""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from calibration.checks import Checks
from calibration.display import Page, figure, figures
from calibration.errors import counted
from calibration.measures.drift.model_drift import METRICS, ModelDrift
from calibration.parts import ModelParts
from calibration.scoring import ALONE

StoredSummary = Mapping[str, Any]  # the JSON that this or an earlier release wrote
EXPECTED_AUC_LIMIT = (
    "expected_auc is not measured: it assumes that the probabilities are still right. It sees a "
    "change in who is scored, and cannot see a change in how they behave."
)
_REMARKS = {"expected_auc": " (not measured)", "max_feature_psi": " (beyond chance)"}
_SHOWN_OF_FEATURES = ["psi", "outside_share", "null_share", "training_null_share", "unseen_share"]


@dataclass(frozen=True)
class Staged:
    """What a summary tells of scores that were written.

    Attributes:
        replaced_ids: The models behind the scores that these would replace, by their names.
        guarded_cells: The cells of CSV that got an apostrophe against a spreadsheet's formulas.
    """

    replaced_ids: Mapping[str, str]
    guarded_cells: int


@dataclass(frozen=True)
class NightSummary:
    """The result of `score`, `publish` and `drift`.

    Attributes:
        models: Each model's part, by its name. That is `ALONE` unless the models have names.
        checks: The run's checks, of which the summary lists those that failed.
        route: How the rows reached Python: direct or udf, and None for pandas.
        rows_lacking: For each column, the rows whose file lacks it.
        staged: None where nothing is written.
    """

    models: Mapping[str, ModelDrift]
    checks: Checks
    warnings: Sequence[str]
    route: str | None
    run_date: str | None = None
    rows_lacking: Mapping[str, int] = field(default_factory=dict)
    staged: Staged | None = None

    @property
    def _any_model(self) -> ModelDrift:
        """One of the models, for the figures that they all share."""
        return next(iter(self.models.values()))

    @property
    def rows(self) -> int:
        return self._any_model.rows

    def failures(self) -> list[str]:
        """Give the lines that say why the night must not be published. A good night has none."""
        lines = self.checks.stopping
        for name, drift in self.models.items():
            for outcome in drift.gates:
                lines += outcome.failure(name)
        return lines

    def as_json(self) -> dict[str, object]:
        """Give the summary as JSON holds it. A model that runs alone has its keys at the top."""
        entries = {name: self._model_entry(name) for name in self.models}
        summary = entries.get(ALONE) or {
            "model_id": None,
            "rows": self.rows,
            "repeated_id_share": self._any_model.figures["repeated_id_share"],
            "gates": [
                {"model": name, **outcome.as_json()}
                for name, drift in self.models.items()
                for outcome in drift.gates
            ],
            "models": entries,
        }
        summary |= {
            "route": self.route,
            "checks": self.checks.entries(),
            "warnings": self.warnings,
            "run_date": self.run_date,
            "rows_lacking": self.rows_lacking,
        }
        if self.staged:
            summary.setdefault("replaced_model_id", None)
            summary["guarded_cells"] = self.staged.guarded_cells
        return summary

    def _model_entry(self, name: str) -> dict[str, object]:
        drift = self.models[name]
        model_id, registered = drift.model.model_id, drift.model.registered
        entry: dict[str, object] = {"model_id": model_id, "lineage": _lineage(drift.model)}
        if registered:
            entry |= {"model_uri": registered.uri, "model_version": registered.version}
        entry |= drift.figures
        entry["drifted"] = [feature.name for feature in drift.drifted]
        entry["features"] = {feature.name: feature.figures for feature in drift.features}
        if drift.classes:
            entry["classes"] = drift.classes
        entry["gates"] = [outcome.as_json() for outcome in drift.gates]
        if self.staged:
            replaced_id = self.staged.replaced_ids.get(name)
            entry["replaced_model_id"] = None if replaced_id == model_id else replaced_id
        return entry

    def as_page(self) -> Page:
        """Give the summary as a terminal shows it."""
        title = f"Scored {counted(self.rows)} with"
        notes = [EXPECTED_AUC_LIMIT, f"Route: {self.route}.", *self.warnings]
        if ALONE not in self.models:
            table = figures({name: drift.figures for name, drift in self.models.items()})
            return Page(f"{title} {counted(len(self.models), 'model')}", [table[1:], *notes])
        drift = self.models[ALONE]
        lines = [
            f"{name:<17} {figure(drift.figures[name])}{_REMARKS.get(name, '')}"
            for name in METRICS[1:]
        ]
        parts: list[str | pd.DataFrame] = ["\n".join(lines)]
        if drift.classes:
            parts.append(figures(drift.classes).T)
        parts += notes
        most_changed = sorted(drift.features, key=lambda feature: -(feature.figures["psi"] or 0))
        if most_changed:
            table = figures({feature.name: feature.figures for feature in most_changed[:10]})
            parts.append(table.T[_SHOWN_OF_FEATURES])
        return Page(f"{title} model {drift.model.model_id}", parts)


def _lineage(model: ModelParts) -> dict[str, object]:
    """Say where a model came from, so that a history can tell one change of model from another.

    `forest_id` is a digest of the trees' splits, which a refresh or a recalibration leaves alone.
    """
    forest_id, timeline = None, model.record.timeline
    if model.scorer.has_forest:
        forest = model.scorer.forest_head.forest
        splits = (forest.roots, forest.feature, forest.borders, forest.left, forest.right)
        forest_id = hashlib.sha256(b"".join(array.tobytes() for array in splits)).hexdigest()[:12]
    is_refresh = timeline is not None and timeline.refresh is not None
    return {"parent": model.record.parent, "is_refresh": is_refresh, "forest_id": forest_id}


def by_model(summary: StoredSummary) -> Mapping[str, StoredSummary]:
    """Give each model's part of a stored summary, by the model's name."""
    return dict(summary.get("models", {ALONE: summary}))
