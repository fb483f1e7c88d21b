"""The models of one run, by name. A model that is given alone has the name `ALONE`."""

from collections.abc import Collection, Mapping
from typing import Any, TypeAlias

from calibration import limits
from calibration.errors import InputError, shown
from calibration.model import parts_of
from calibration.model.parts import ModelParts
from calibration.names import folded

Models: TypeAlias = Mapping[str, ModelParts]
ALONE = ""


def by_name(given: Any) -> Models:
    """From a public function's argument: a model, or a dict of them."""
    if not isinstance(given, Mapping):
        return {ALONE: parts_of(given)}
    check_names(given)
    return {name: parts_of(model) for name, model in given.items()}


def check_names(names: Collection[Any]) -> None:
    if not names:
        raise InputError("The dict of models is empty.\nGive at least one, under its name.")
    limits.check(len(names), limits.MODELS, "models", "Score them in several runs.")
    spellings: dict[str, str] = {}
    for name in names:
        if not isinstance(name, str) or not name or name != name.strip():
            raise InputError(
                f"A model's name is {shown(name)}.\n"
                "Give each some text, with no space round it: the name goes before its columns."
            )
        if (earlier := spellings.setdefault(folded(name), name)) != name:
            raise InputError(
                f"The models {shown(earlier)} and {shown(name)} would add the same columns.\n"
                "Rename one: letter case does not tell columns apart."
            )
