"""Gates: rules such as `ece<0.03` that a result must pass."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from calibration.errors import InputError, shown, suggestion
from calibration.values.spelling import NUMBER


class GateError(Exception):
    """A gate failed. `result` is what the command still reports."""

    def __init__(self, message: str, result: Any) -> None:
        super().__init__(message)
        self.result = result


@dataclass(frozen=True)
class Gate:
    metric: str
    sign: str
    bound: float

    def check(self, figures: Mapping[str, Any]) -> dict[str, Any]:
        """The outcome, as JSON holds it. An undefined figure fails."""
        value = figures[self.metric]
        passed = value is not None and (
            value < self.bound if self.sign == "<" else value > self.bound
        )
        rule = f"{self.metric}{self.sign}{self.bound:.12g}"
        return {"rule": rule, "value": value, "passed": passed}


def parse(rules: Iterable[str], known: Sequence[str]) -> list[Gate]:
    """Read rules, and refuse one whose metric is not known.

    >>> parse(["ECE < 0.03"], ["ece"])
    [Gate(metric='ece', sign='<', bound=0.03)]
    """
    gates = []
    for rule in rules:
        match = re.fullmatch(rf"(\w+) *([<>]) *({NUMBER})", rule.strip().lower()[:200])
        if not match or len(rule) > 200:
            raise InputError(
                f"Cannot read the gate {shown(rule)}.\n"
                "Write METRIC<VALUE or METRIC>VALUE, such as 'ece<0.03'. A shell needs the quotes."
            )
        if match[1] not in known:
            raise InputError(
                f"The gate {shown(rule)} names an unknown metric.\n{suggestion(match[1], known)}"
            )
        gates.append(Gate(match[1], match[2], float(match[3])))
    return gates


def failures(outcomes: Iterable[Mapping[str, Any]], undefined_when: Mapping[str, str]) -> list[str]:
    """A sentence for each gate that failed."""
    lines = []
    for outcome in outcomes:
        if outcome["passed"]:
            continue
        metric = re.split("[<>]", outcome["rule"])[0]
        why = undefined_when.get(metric, "no row was scored")
        value = (
            f"undefined, because {why}" if outcome["value"] is None else f"{outcome['value']:.6g}"
        )
        where = f" on {shown(outcome['column'])}" if "column" in outcome else ""
        lines.append(f"Gate {outcome['rule']} failed{where}: {metric} is {value}.")
    return lines
