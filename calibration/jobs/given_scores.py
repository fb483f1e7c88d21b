"""For `evaluate` without a model: which columns hold the predictions, and whose they are."""

import re
from collections.abc import Iterable, Sequence
from functools import partial

from calibration import names
from calibration.errors import option, shown
from calibration.frames import Frame
from calibration.names import class_columns
from calibration.outcome import Outcome
from calibration.spelling import find_class

_MOST_MODEL_IDS = 100


def columns_of(
    present: Sequence[str], stems: Sequence[str], outcome: Outcome
) -> dict[str, list[str]]:
    """For each name in the report, its column, or each class's. `stems` are the user's names."""
    if not outcome.has_several:
        default = ["score", "probability"] if names.has(present, "score") else ["probability"]
        return {name: [name] for name in names.find_all(present, stems or default, "probability")}
    by_stem = {stem: class_columns(outcome.classes, stem) for stem in stems or ["probability"]}
    if outcome.judges_several:
        return {stem: names.find_all(present, by_stem[stem], "probability") for stem in by_stem}
    place = find_class(outcome.positive, outcome.classes)
    wanted = (
        own[place] if names.has(present, own[place]) else stem for stem, own in by_stem.items()
    )
    return {name: [name] for name in names.find_all(present, wanted, "probability")}


def warnings_of_likeliest(present: Sequence[str], judged: Iterable[str]) -> list[str]:
    """Published scores of several classes hold the likeliest one's under the plain name."""
    found = []
    for name in judged:
        stem = _beside(name, "probability")
        of_classes = [one for one in present if one.lower().startswith(f"{stem.lower()}_")]
        if len(of_classes) > 2 and names.has(present, _beside(name, "prediction")):
            found.append(
                f"Column {shown(name)} is that of each row's likeliest class, unless it was scored "
                f"with {option('positive')}. List the classes with {option('classes')}, or judge "
                f"one class's own column, such as {shown(of_classes[0])}."
            )
    return found


def model_ids(table: Frame, columns: Sequence[str]) -> list[str]:
    """The models whose ids stand beside these columns, where leafcal published them."""
    beside = {_beside(name, "model_id") for name in columns} - {*columns}
    found: set[str] = set()
    for name in filter(partial(names.has, beside), table.columns):
        ids = table.select({"id": table.key([name])}).totals(["id"], {})
        found.update(ids.collect(most=_MOST_MODEL_IDS)["id"])
    return sorted(value for value in found if re.fullmatch("[0-9a-f]{16}", value))


def _beside(name: str, other: str) -> str:
    """Another column with the same prefix, or `name` itself if it is not one of leafcal's."""
    return re.sub("(?i)(probability|score)$", other, name)
