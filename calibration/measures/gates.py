"""Gates: rules such as `ece<0.03` that a result must pass."""

import math
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from calibration.errors import InputError, listed, shown, suggestion
from calibration.names import folded, has
from calibration.spelling import NUMBER

# The groups that a gate can judge one by one, and the name for one of them.
_SCOPES = {
    "segments": "segment",
    "periods": "period",
    "classes": "class",
    "grades": "grade",
    "comparisons": "comparison",
}
Scopes = Mapping[str, Sequence[str] | str]  # each one's metrics, or why it has none here


@dataclass(frozen=True)
class Gate:
    """With a `model` or a `feature`, it judges that alone. With a `scope`, each of those groups."""

    metric: str
    sign: str
    bound: float
    model: str | None = None
    scope: str | None = None
    feature: str | None = None

    def judges(self, model: str) -> bool:
        return self.model in (None, model)

    def check(self, figures: Mapping[str, Any]) -> dict[str, Any]:
        """The outcome, as JSON holds it. An undefined figure fails."""
        value = figures[self.metric]
        value = value if value == value else None
        passed = value is not None and (
            value < self.bound if self.sign == "<" else value > self.bound
        )
        rule = f"{self.metric}{self.sign}{self.bound:.12g}"
        feature = self.feature and f"features.{self.feature}"
        rule = ".".join(filter(None, [self.model, self.scope, feature, rule]))
        return {"rule": rule, "value": value, "passed": passed}

    def check_each(self, segments: Sequence[tuple[str, Mapping[str, Any]]]) -> dict[str, Any]:
        """The worst group's outcome, with the names of all that fail, worst first."""

        def margin(segment: tuple[str, Mapping[str, Any]]) -> float:
            value = segment[1][self.metric]
            return (
                -math.inf
                if value is None or value != value
                else (value if self.sign == ">" else -value)
            )

        ranked = [(name, self.check(figures)) for name, figures in sorted(segments, key=margin)]
        failing = [name for name, outcome in ranked if not outcome["passed"]]
        return ranked[0][1] | {str(self.scope): failing}


def parse(
    rules: Iterable[str], known: Sequence[str], models: Collection[str], scopes: Scopes
) -> list[Gate]:
    """Read rules, and refuse one whose metric or model is not known.

    >>> parse(["ECE < 0.03"], ["ece"], [], {})
    [Gate(metric='ece', sign='<', bound=0.03, model=None, scope=None, feature=None)]
    """
    gates = []
    for rule in rules:
        match = re.fullmatch(rf"(?:(.+)\.)?(\w+) *([<>]) *({NUMBER})", rule.strip()[:200], re.I)
        if not match or len(rule) > 200:
            raise InputError(
                f"Cannot read the gate {shown(rule)}.\n"
                "Write METRIC<VALUE or METRIC>VALUE, such as 'ece<0.03'. A shell needs the quotes."
            )
        model, scope, feature = _subject(match[1] or "", models)
        metric, groups = match[2].lower(), "features" if feature else scope
        other_command = "score" if feature else "evaluate"
        metrics = scopes.get(groups, f"Give that gate to {other_command}.") if groups else known
        if isinstance(metrics, str):
            raise InputError(f"A gate judges the {groups}, and there are none.\n{metrics}")
        if metric not in metrics:
            raise InputError(
                f"The gate {shown(rule)} names an unknown metric.\n{suggestion(metric, metrics)}"
            )
        judged = _model(rule, model, models) if model else None
        gates.append(Gate(metric, match[3], float(match[4]), judged, scope, feature))
    return gates


def _subject(text: str, models: Collection[str]) -> tuple[str, str | None, str | None]:
    """Read what stands before a metric, as a model, a scope and a feature. Names may hold dots."""
    if has(models, text):
        return text, None, None
    if of_feature := re.fullmatch(r"(?:(.+?)\.)??features\.(.+)", text, re.I):
        return of_feature[1] or "", None, of_feature[2]
    model, _, last = text.rpartition(".")
    if last.lower() in _SCOPES:
        return model, last.lower(), None
    return text, None, None


def _model(rule: str, name: str, models: Collection[str]) -> str:
    spellings = {folded(model): model for model in models if model}
    if folded(name) not in spellings:
        advice = (
            suggestion(name, models) if spellings else "No model has a name: write METRIC<VALUE."
        )
        raise InputError(f"The gate {shown(rule)} names an unknown model.\n{advice}")
    return spellings[folded(name)]


def failures(outcomes: Iterable[Mapping[str, Any]], undefined_when: Mapping[str, str]) -> list[str]:
    """A sentence for each gate that failed."""
    lines = []
    for outcome in outcomes:
        if outcome["passed"]:
            continue
        metric = re.findall(r"(\w+)[<>]", outcome["rule"])[-1]
        why = undefined_when.get(metric, "no row was scored")
        value = (
            f"undefined, because {why}" if outcome["value"] is None else _plain(outcome["value"])
        )
        judged = outcome.get("column", outcome.get("model"))
        where = "" if judged is None else f" on {shown(judged)}"
        for scope in filter(outcome.get, _SCOPES):
            failing = outcome[scope]
            noun = scope if failing[1:] else _SCOPES[scope]
            where += f" in {len(failing):,} {noun}, {listed(failing, 20)}"
            metric = f"the worst {metric}"
        if features := outcome.get("features"):
            where += f" for {listed(features, 20)}"
        lines.append(f"Gate {outcome['rule']} failed{where}: {metric} is {value}.")
        lines += [f"  {change}" for change in outcome.get("changes", ())]
    return lines


def _plain(value: float) -> str:
    return np.format_float_positional(float(value), 6, fractional=False, trim="-")
