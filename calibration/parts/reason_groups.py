"""`reason_groups`: features whose effects are reported as one."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from calibration.errors import InputError, listed, shown, suggestion
from calibration.names import OneOrMany, as_list, folded, has
from calibration.parts.scorer import Scorer


def check(groups: Mapping[str, OneOrMany], features: Iterable[str]) -> None:
    """`features` are those of every model in the run."""
    if not isinstance(groups, Mapping):
        raise InputError(f"reason_groups is {shown(groups)}.\nGive a dict of names and columns.")
    known = list(dict.fromkeys(features))
    group_of: dict[str, str] = {}
    for name, members in groups.items():
        if not str(name).strip() or not as_list(members):
            raise InputError(
                f"The reason group {shown(name)} needs a name and at least one column."
            )
        for member in as_list(members):
            if not has(known, member):
                raise InputError(
                    f"The reason group {shown(name)} holds {shown(member)}, which is no feature.\n"
                    + suggestion(member, known)
                )
            if (earlier := group_of.setdefault(folded(member), name)) != name:
                raise InputError(
                    f"The feature {shown(member)} is in the groups {listed([earlier, name])}.\n"
                    "Keep it in one, or its effect would count twice."
                )
    for name in groups:
        if has(known, name) and folded(name) not in group_of:
            raise InputError(
                f"The reason group {shown(name)} has the name of a feature outside it.\n"
                "Rename the group, or put that feature in it."
            )


@dataclass(frozen=True)
class ReasonGroups:
    """The reasons that a model can give, in training order. A group stands at its first feature.

    `places` has, for each used feature, the place of its reason in `names`.
    """

    names: Sequence[str]
    places: Sequence[int]
    grouped: frozenset[int]  # the places of the groups

    @classmethod
    def of(cls, scorer: Scorer, groups: Mapping[str, OneOrMany]) -> Self:
        group_of = {
            folded(member): str(name) for name in groups for member in as_list(groups[name])
        }
        reason = {one.name: group_of.get(folded(one.name), one.name) for one in scorer.features}
        names = list(dict.fromkeys(reason.values()))
        grouped = frozenset(place for place, name in enumerate(names) if name in group_of.values())
        return cls(names, [names.index(reason[feature.name]) for feature in scorer.used], grouped)

    def summed(self, by_feature: np.ndarray) -> np.ndarray:
        """From used features x rows to reasons x rows."""
        by_reason = np.zeros((len(self.names), by_feature.shape[1]))
        for place, effects in zip(self.places, by_feature, strict=True):
            by_reason[place] += effects
        return by_reason
