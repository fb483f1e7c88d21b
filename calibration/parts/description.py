"""A model as `inspect` shows it: as JSON, and as a page."""

from dataclasses import asdict
from typing import Any

import pandas as pd

from calibration.display import Page, exclusions, figures
from calibration.errors import counted
from calibration.features.hashing import is_hidden
from calibration.names import class_columns
from calibration.parts import ModelParts
from calibration.parts.lookups.rates import Rates
from calibration.parts.record import Moved

_SHOWN_FEATURES, _SHOWN_SHIFTS = 15, 30


def describe(model: ModelParts) -> dict[str, Any]:
    scorer, record = model.scorer, model.record
    forest = scorer.forest_head.forest if scorer.has_forest else None
    of_parent, calibrator, _ = scorer.own_stages
    used = {feature.name for feature in scorer.used}
    importance = record.importance
    # A regression on the leaves undoes the forest's constraints.
    monotone = {} if scorer.stages[0].reads_leaves else record.monotone
    return {
        "model_id": model.model_id,
        "format": model.format,
        "parent": record.parent,
        "label": record.label,
        "positive": record.positive,
        "classes": [
            {"value": one.value, "column": column, "share": one.share}
            for one, column in zip(record.classes, class_columns(scorer.classes), strict=True)
        ]
        or None,
        "id": list(record.ids),
        "weight": record.weight,
        "base_rate": record.base_rate and record.base_rate.stated,
        "seed": record.seed,
        "sample": asdict(record.sampling),
        "unmatched_labels": record.unmatched_labels,
        "features": [
            {
                "name": feature.name,
                "kind": feature.kind,
                "categories": [text for text in feature.categories if not is_hidden(text)],
                "n_categories": len(feature.categories),
                "used": feature.name in used,
                "null_share": record.baseline.null_share[feature.name],
                "importance": None if importance is None else importance.get(feature.name, 0.0),
                "monotone": None if monotone is None else monotone.get(feature.name, 0),
            }
            for feature in scorer.features
        ],
        "forest": {
            "kind": record.forest,
            "trees": forest.n_trees if forest else 0,
            "leaves": forest.n_leaves if forest else 0,
            "params": dict(record.forest_params),
        },
        "calibrator": {
            "kind": calibrator.kind,
            "starts_from": of_parent[-1].kind if of_parent else "score",
            "requested": record.choice.requested,
            "params": dict(record.choice.params),
            "candidates": dict(record.choice.candidates),
        },
        "grades": record.grades
        and dict(zip(record.grades.names, record.grades.uppers, strict=True)),
        "moved": record.moved and asdict(record.moved),
        "category_rates": [
            [scorer.features[place].name for place in table.places]
            for table in (scorer.lookup.tables if isinstance(scorer.lookup, Rates) else ())
        ],
        "corrections": [
            {"column": correction.feature.name}
            | ({"class": value} if scorer.classes else {})
            | {
                "shifts": dict(zip(correction.feature.categories, shifts, strict=False)),
                "missing_shift": shifts[-1],
                "slope": correction.slope,
            }
            for correction in scorer.corrections
            for value, shifts in zip(
                scorer.classes or [""], correction.tables.tolist(), strict=True
            )
            if any(shifts) or not scorer.classes
        ],
        "out_of_fold": {name: dict(metrics) for name, metrics in record.choice.metrics.items()},
        "notes": list(record.choice.notes),
        "checks": [failure.entry() for failure in record.checks],
    }


def most_important(model: ModelParts) -> dict[str, float]:
    """The features that move the probability most, and by how much on average."""
    ranked = sorted((model.record.importance or {}).items(), key=lambda pair: -pair[1])
    return dict(ranked[:_SHOWN_FEATURES])


def movement(moved: Moved | None) -> str:
    if moved is None:
        return ""
    share = moved.changed_grade
    return (
        f"The probabilities moved by {100 * moved.mean:.2f} percentage points on average, and by "
        f"at most {100 * moved.largest:.1f}."
    ) + ("" if share is None else f" Of the rows, {share:.1%} change grade.")


def settings_of(model: ModelParts) -> dict[str, str]:
    """Those of its training, as their keys and texts."""
    record = model.record
    found = {"forest": record.forest, "calibrator": record.choice.requested, "seed": record.seed}
    found |= {"weight": record.weight} if record.weight else {}
    found |= {"base_rate": record.base_rate.stated} if record.base_rate else {}
    found |= {f"forest.params.{name}": value for name, value in record.forest_params.items()}
    found |= {f"calibrator.params.{name}": value for name, value in record.choice.params.items()}
    return {
        key: f"{value:.6g}" if isinstance(value, float) else str(value)
        for key, value in found.items()
    }


def _shifts(correction: dict[str, Any]) -> pd.DataFrame:
    shifts = list(correction["shifts"].items())
    if correction["missing_shift"]:
        shifts.append(("(null)", correction["missing_shift"]))
    largest = sorted(shifts, key=lambda pair: -abs(pair[1]))[:_SHOWN_SHIFTS]
    which = f", the largest {len(largest)} of {len(shifts):,}" if shifts[_SHOWN_SHIFTS:] else ""
    whose = f" of {correction['class']}" if "class" in correction else ""
    return figures({f"shift{whose} by {correction['column']}, in log odds{which}": dict(largest)})


def model_page(described: ModelParts, *, with_importances: bool = True) -> Page:
    model = describe(described)
    forest, calibrator, sample = model["forest"], model["calibrator"], model["sample"]
    size = f", {counted(forest['trees'], 'tree')}, {forest['leaves']:,} leaves"
    start = calibrator["starts_from"]
    on_top = "" if start == "score" else f" on top of the parent's {start}"
    event, positives = f" = {model['positive']}", f", {sample['positives'] or 0:,} positive"
    if classes := model["classes"]:
        shares = ", ".join(f"{one['value']} ({one['share']:.1%})" for one in classes)
        event, positives = f", with the classes {shares}", ""
    lines = [
        f"Forest: {forest['kind']}{size if forest['trees'] else ''}.",
        f"Calibrator: {calibrator['kind']}{on_top} (asked for {calibrator['requested']}).",
        f"Label: {model['label']}{event}. Id: {', '.join(model['id']) or 'none'}.",
        f"Sample: {sample['rows']:,} of {counted(sample['table_rows'])}{positives}. "
        f"{exclusions(sample['excluded'])}",
    ]
    if base_rate := described.record.base_rate:
        lines.append(f"Base rate: {base_rate.stated:.4g}. The table's: {base_rate.in_table:.4g}.")
    if unmatched := model["unmatched_labels"]:
        lines.append(f"{counted(unmatched, 'label')} found no row.")
    if model["parent"]:
        lines.append(f"Parent: {model['parent']}. {movement(described.record.moved)}".strip())
    if grades := model["grades"]:
        lines.append(f"Grades: {', '.join(f'{name} to {grades[name]:.4g}' for name in grades)}.")
    for kind, title in (("number", "Numbers"), ("category", "Categories"), ("time", "Times")):
        if of_kind := [feature["name"] for feature in model["features"] if feature["kind"] == kind]:
            more = f" and {len(of_kind) - 40} more" if len(of_kind) > 40 else ""
            lines.append(f"{title} ({len(of_kind)}): {', '.join(of_kind[:40])}{more}.")
    if rated := model["category_rates"]:
        singles = [columns[0] for columns in rated if len(columns) == 1]
        pairs = [counted(len(rated) - len(singles), "pair")] if len(rated) > len(singles) else []
        lines.append(f"Category rates for: {', '.join([*singles, *pairs])}.")
    for way, words in ((1, "never falls"), (-1, "never rises")):
        if held := [feature["name"] for feature in model["features"] if feature["monotone"] == way]:
            lines.append(f"The probability {words} as these rise: {', '.join(held)}.")
    parts: list[str | pd.DataFrame] = ["\n".join(lines)]
    if with_importances and (drivers := most_important(described)):
        parts.append(figures({"mean effect, in log odds": drivers}))
    parts += map(_shifts, model["corrections"])
    if calibrator["candidates"]:
        chosen = f"{calibrator['kind']} on the parent" if on_top else calibrator["kind"]
        if described.scorer.stages[-1].kind == "correction":
            chosen += ", corrected"
        losses = {
            f"{name} (chosen)" if name == chosen else name: loss
            for name, loss in calibrator["candidates"].items()
        }
        parts.append(figures({"out-of-fold log loss": losses}))
    if model["out_of_fold"]:
        parts.append(figures(model["out_of_fold"]).rename_axis(columns="out of fold"))
    accepted = [failure["message"] for failure in model["checks"]]
    return Page(f"leafcal model {model['model_id']}", [*parts, *accepted, *model["notes"]])
