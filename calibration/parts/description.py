"""A model as `inspect` shows it: as JSON, and as a page.

Both are made from the model's typed parts. Only `describe` gives dicts, for the user.
"""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any

import pandas as pd

from calibration.display import Page, exclusions, figures
from calibration.errors import counted
from calibration.features.categories import is_hidden
from calibration.names import class_columns
from calibration.parts import ModelParts
from calibration.parts.heads import ForestHead
from calibration.parts.lookups.rates import Rates
from calibration.parts.record import Moved
from calibration.parts.scorer import Scorer
from calibration.parts.time_description import later_sentence, time_entries, time_lines

_SHOWN_IMPORTANCES, _SHOWN_SHIFTS, _SHOWN_NAMES = 15, 30, 40


@dataclass(frozen=True)
class _Shifts:
    """One correction's shifts for one output. `of_class` is None for two classes."""

    column: str
    of_class: str | None
    by_value: dict[str, float]
    missing: float
    slope: float

    def entry(self) -> dict[str, object]:
        """Give the shifts as they stand in the JSON of `inspect`."""
        entry: dict[str, object] = {"column": self.column}
        if self.of_class is not None:
            entry["class"] = self.of_class
        return entry | {"shifts": self.by_value, "missing_shift": self.missing, "slope": self.slope}

    def table(self) -> pd.DataFrame:
        """Give the largest shifts, for the page."""
        shifts = list(self.by_value.items())
        if self.missing:
            shifts.append(("(null)", self.missing))
        largest = sorted(shifts, key=lambda pair: -abs(pair[1]))[:_SHOWN_SHIFTS]
        whose = "" if self.of_class is None else f" of {self.of_class}"
        title = f"shift{whose} by {self.column}, in log odds"
        if len(shifts) > _SHOWN_SHIFTS:
            title += f", the largest {len(largest)} of {len(shifts):,}"
        return figures({title: dict(largest)})


def _shifts(scorer: Scorer) -> Iterator[_Shifts]:
    """Give each correction's shifts. Of several classes, leave out those that it does not shift."""
    for correction in scorer.corrections:
        feature = correction.feature
        for name, shifts in zip(scorer.classes or [None], correction.tables.tolist(), strict=True):
            if name is None or any(shifts):
                by_value = dict(zip(feature.categories, shifts, strict=False))
                yield _Shifts(feature.name, name, by_value, shifts[-1], correction.slope)


def _forest_size(scorer: Scorer) -> tuple[int, int]:
    """Count the trees and the leaves. A model of score columns has none."""
    if isinstance(scorer.head, ForestHead):
        return scorer.head.forest.n_trees, scorer.head.forest.n_leaves
    return 0, 0


def _rated_columns(scorer: Scorer) -> list[list[str]]:
    """Give the one or two columns of each table of rates."""
    if not isinstance(scorer.lookup, Rates):
        return []
    tables = scorer.lookup.tables
    return [[scorer.features[index].name for index in table.places] for table in tables]


def describe(model: ModelParts) -> dict[str, Any]:
    """Give what `leafcal inspect --json` prints."""
    scorer, record = model.scorer, model.record
    parents_stages, calibrator, _ = scorer.own_stages
    n_trees, n_leaves = _forest_size(scorer)
    classes = [
        {"value": entry.value, "column": column, "share": entry.share}
        for entry, column in zip(record.classes, class_columns(scorer.classes), strict=True)
    ]
    grades = record.grades
    return {
        "model_id": model.model_id,
        "format": model.format,
        "parent": record.parent,
        "label": record.label,
        "positive": record.positive,
        "classes": classes or None,
        "id": list(record.ids),
        "weight": record.weight,
        "base_rate": record.base_rate.stated if record.base_rate else None,
        **time_entries(record.timeline),
        "seed": record.seed,
        "sample": asdict(record.sampling),
        "unmatched_labels": record.unmatched_labels,
        "features": _feature_entries(model),
        "forest": {
            "kind": record.forest,
            "trees": n_trees,
            "leaves": n_leaves,
            "params": dict(record.forest_params),
        },
        "calibrator": {
            "kind": calibrator.kind,
            "starts_from": parents_stages[-1].kind if parents_stages else "score",
            "requested": record.choice.requested,
            "params": dict(record.choice.params),
            "candidates": dict(record.choice.candidates),
        },
        "grades": dict(zip(grades.names, grades.uppers, strict=True)) if grades else None,
        "moved": asdict(record.moved) if record.moved else None,
        "category_rates": _rated_columns(scorer),
        "corrections": [shifts.entry() for shifts in _shifts(scorer)],
        "out_of_fold": {name: dict(metrics) for name, metrics in record.choice.metrics.items()},
        "notes": list(record.choice.notes),
        "checks": [failure.entry() for failure in record.checks],
    }


def _feature_entries(model: ModelParts) -> list[dict[str, object]]:
    """Describe each feature for the JSON of `inspect`. Hidden categories are only counted."""
    used = {feature.name for feature in model.scorer.used}
    importance, constraints = model.record.importance, model.scorer.obeyed(model.record.monotone)
    return [
        {
            "name": feature.name,
            "kind": feature.kind,
            "categories": [text for text in feature.categories if not is_hidden(text)],
            "n_categories": len(feature.categories),
            "used": feature.name in used,
            "null_share": model.record.baseline.null_share[feature.name],
            "importance": None if importance is None else importance.get(feature.name, 0.0),
            "monotone": constraints.get(feature.name, 0),
        }
        for feature in model.scorer.features
    ]


def most_important(model: ModelParts) -> dict[str, float]:
    """Give the features that move the probability most, and by how much on average."""
    ranked = sorted((model.record.importance or {}).items(), key=lambda pair: -pair[1])
    return dict(ranked[:_SHOWN_IMPORTANCES])


def movement(moved: Moved) -> str:
    """Say how far a model's probabilities lie from its parent's."""
    text = (
        f"The probabilities moved by {100 * moved.mean:.2f} percentage points on average, and by "
        f"at most {100 * moved.largest:.1f}."
    )
    if moved.changed_grade is not None:
        text += f" Of the rows, {moved.changed_grade:.1%} change grade."
    return text


def settings_of(model: ModelParts) -> dict[str, str]:
    """Give the settings that a model was trained with, as their keys and texts."""
    record = model.record
    settings = {"forest": record.forest, "calibrator": record.choice.requested, "seed": record.seed}
    if record.weight:
        settings["weight"] = record.weight
    if record.base_rate:
        settings["base_rate"] = record.base_rate.stated
    settings |= {f"forest.params.{key}": value for key, value in record.forest_params.items()}
    settings |= {f"calibrator.params.{key}": value for key, value in record.choice.params.items()}
    return {
        key: f"{value:.6g}" if isinstance(value, float) else str(value)
        for key, value in settings.items()
    }


def model_page(model: ModelParts, *, with_importances: bool = True) -> Page:
    """Give what `leafcal inspect` prints, and a notebook shows."""
    record = model.record
    parts: list[str | pd.DataFrame] = ["\n".join([*_origin_lines(model), *_feature_lines(model)])]
    if with_importances and record.importance:
        parts.append(figures({"mean effect, in log odds": most_important(model)}))
    parts += [shifts.table() for shifts in _shifts(model.scorer)]
    if record.choice.candidates:
        parts.append(figures({"out-of-fold log loss": _candidates(model)}))
    if record.choice.metrics:
        title = "out of fold"
        if record.timeline and record.timeline.refresh:
            title += ", before any refresh"
        parts.append(figures(record.choice.metrics).rename_axis(columns=title))
    if record.timeline and record.timeline.later:
        parts.append(later_sentence(record.timeline.later, record.timeline, bool(record.classes)))
    parts += [failure.entry()["message"] for failure in record.checks]
    return Page(f"leafcal model {model.model_id}", [*parts, *record.choice.notes])


def _origin_lines(model: ModelParts) -> Iterator[str]:
    """Say what the model is made of, and what it was fitted on."""
    record, sample = model.record, model.record.sampling
    parents_stages, calibrator, _ = model.scorer.own_stages
    n_trees, n_leaves = _forest_size(model.scorer)
    size = f", {counted(n_trees, 'tree')}, {n_leaves:,} leaves" if n_trees else ""
    yield f"Forest: {record.forest}{size}."
    on_top = f" on top of the parent's {parents_stages[-1].kind}" if parents_stages else ""
    yield f"Calibrator: {calibrator.kind}{on_top} (asked for {record.choice.requested})."

    event, positives = f" = {record.positive}", f", {sample.positives or 0:,} positive"
    if record.classes:
        shares = ", ".join(f"{entry.value} ({entry.share:.1%})" for entry in record.classes)
        event, positives = f", with the classes {shares}", ""
    yield f"Label: {record.label}{event}. Id: {', '.join(record.ids) or 'none'}."
    yield (
        f"Sample: {sample.rows:,} of {counted(sample.table_rows)}{positives}. "
        f"{exclusions(sample.excluded)}"
    )
    if record.timeline:
        yield from time_lines(record.timeline)
    if record.base_rate:
        rate = record.base_rate
        yield f"Base rate: {rate.stated:.4g}. The table's: {rate.in_table:.4g}."
    if record.unmatched_labels:
        yield f"{counted(record.unmatched_labels, 'label')} found no row."
    if record.parent:
        moved = f" {movement(record.moved)}" if record.moved else ""
        yield f"Parent: {record.parent}.{moved}"
    if record.grades:
        pairs = zip(record.grades.names, record.grades.uppers, strict=True)
        yield f"Grades: {', '.join(f'{name} to {upper:.4g}' for name, upper in pairs)}."


def _feature_lines(model: ModelParts) -> Iterator[str]:
    """List the features by kind, and those that have rates or constraints."""
    features = model.scorer.features
    for kind, title in (("number", "Numbers"), ("category", "Categories"), ("time", "Times")):
        names = [feature.name for feature in features if feature.kind == kind]
        more = f" and {len(names) - _SHOWN_NAMES} more" if len(names) > _SHOWN_NAMES else ""
        if names:
            yield f"{title} ({len(names)}): {', '.join(names[:_SHOWN_NAMES])}{more}."
    rated = _rated_columns(model.scorer)
    names = [columns[0] for columns in rated if len(columns) == 1]
    if len(rated) > len(names):
        names.append(counted(len(rated) - len(names), "pair"))
    if names:
        yield f"Category rates for: {', '.join(names)}."
    constraints = model.scorer.obeyed(model.record.monotone)
    for direction, words in ((1, "never falls"), (-1, "never rises")):
        names = [name for name in constraints if constraints[name] == direction]
        if names:
            yield f"The probability {words} as these rise: {', '.join(names)}."


def _candidates(model: ModelParts) -> dict[str, float]:
    """Give each candidate's out-of-fold log loss, with the chosen one marked."""
    parents_stages, calibrator, correction = model.scorer.own_stages
    chosen: str = calibrator.kind
    if parents_stages:
        chosen += " on the parent"
    if correction:
        chosen += ", corrected"
    return {
        f"{name} (chosen)" if name == chosen else name: loss
        for name, loss in model.record.choice.candidates.items()
    }
