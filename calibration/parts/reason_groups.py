"""`reason_groups`: features whose effects are reported as one."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from calibration.errors import InputError, listed, shown, suggestion
from calibration.names import OneOrMany, as_list, folded, has
from calibration.parts.scorer import Scorer


def check(groups: Mapping[str, OneOrMany], features: Iterable[str]) -> None:
    """Refuse groups that overlap, or do not fit the `features` of all the models in a run."""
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
            earlier = group_of.setdefault(folded(member), name)
            if earlier != name:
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

    `indices` has, for each used feature, the index of its reason in `names`.
    """

    names: Sequence[str]
    indices: Sequence[int]
    grouped: frozenset[int]  # the indices of the groups

    @classmethod
    def of(cls, scorer: Scorer, groups: Mapping[str, OneOrMany]) -> Self:
        """List a model's reasons: each of the user's `groups`, and each feature outside them."""
        group_of = {
            folded(member): str(name) for name in groups for member in as_list(groups[name])
        }
        reason_of = {
            feature: group_of.get(folded(feature.name), feature.name) for feature in scorer.features
        }
        names = list(dict.fromkeys(reason_of.values()))
        grouped = frozenset(index for index, name in enumerate(names) if name in group_of.values())
        return cls(names, [names.index(reason_of[feature]) for feature in scorer.used], grouped)

    def summed(self, by_feature: np.ndarray) -> np.ndarray:
        """Add up used features x rows of effects into reasons x rows."""
        by_reason = np.zeros((len(self.names), by_feature.shape[1]))
        for index, effects in zip(self.indices, by_feature, strict=True):
            by_reason[index] += effects
        return by_reason
