"""Gates: rules such as `ece<0.03` that a night's summary or a report must pass."""

import math
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from calibration.errors import InputError, listed, shown, suggestion
from calibration.names import folded, has
from calibration.spelling import NUMBER

# A *scope* is a kind of group that a gate can judge one by one. Here each has its singular.
_SCOPES = {
    "segments": "segment",
    "periods": "period",
    "classes": "class",
    "grades": "grade",
    "comparisons": "comparison",
}
_RULE = re.compile(rf"(?:(.+)\.)?(\w+) *([<>]) *({NUMBER})", re.I)
_LONGEST_RULE = 200
Scopes = Mapping[str, Sequence[str] | str]  # each one's metrics, or the way out if a run lacks it


@dataclass(frozen=True)
class Gate:
    """A bound on one metric, whose `sign` is < or >.

    With a `model` or a `feature`, it judges that alone. With a `scope`, it judges each such group.
    """

    metric: str
    sign: str
    bound: float
    model: str | None = None
    scope: str | None = None
    feature: str | None = None

    @property
    def rule(self) -> str:
        """The gate as a user would write it."""
        subject = [part for part in (self.model, self.scope) if part]
        if self.feature:
            subject += ["features", self.feature]
        return ".".join([*subject, f"{self.metric}{self.sign}{self.bound:.12g}"])

    def judges(self, model: str) -> bool:
        """Say whether the gate applies to the model of this name."""
        return self.model in (None, model)

    def check(self, value: float | None) -> "GateOutcome":
        """Judge one value of the metric. None and NaN are undefined, and fail."""
        if value is None or math.isnan(value):
            return GateOutcome(self, None, passed=False)
        passed = value < self.bound if self.sign == "<" else value > self.bound
        return GateOutcome(self, value, passed)

    def check_each(self, groups: Iterable[tuple[str, float | None]]) -> "GateOutcome":
        """Judge some groups, each a name and a value, and give the outcome of the worst."""

        def margin(outcome: GateOutcome) -> float:
            if outcome.value is None:
                return -math.inf
            return outcome.value if self.sign == ">" else -outcome.value

        outcomes = [(name, self.check(value)) for name, value in groups]
        outcomes.sort(key=lambda named: margin(named[1]))
        _, worst = outcomes[0]
        return replace(worst, failing=[name for name, outcome in outcomes if not outcome.passed])


@dataclass(frozen=True)
class GateOutcome:
    """How a gate came out.

    Attributes:
        value: The figure that was judged, or None if it is undefined.
        failing: The groups of the gate's scope that fail, or else the features; worst first.
        skipped: The periods that could not tell.
        changes: For a feed, a line on how each of the worst features has changed.
    """

    gate: Gate
    value: float | None
    passed: bool
    failing: Sequence[str] | None = None
    changes: Sequence[str] | None = None
    skipped: Sequence[str] = ()

    def as_json(self) -> dict[str, object]:
        """Give the outcome as an entry of `gates`, in a summary or in metrics.json."""
        entry: dict[str, object] = {
            "rule": self.gate.rule,
            "value": self.value,
            "passed": self.passed,
        }
        if self.failing is not None:
            entry[self.gate.scope or "features"] = self.failing
        if self.skipped:
            entry["skipped"] = self.skipped
        if self.changes is not None:
            entry["changes"] = self.changes
        return entry

    def failure(self, subject: str, undefined_when: str | None = None) -> list[str]:
        """Say in a few lines why the gate failed, and nothing if it passed.

        `subject` names the column or the model, and is empty for a model that runs alone.
        """
        if self.passed:
            return []
        metric, scope = self.gate.metric, self.gate.scope
        where = f" on {shown(subject)}" if subject else ""
        if self.failing and scope:
            noun = scope if len(self.failing) > 1 else _SCOPES[scope]
            where += f" in {len(self.failing):,} {noun}, {listed(self.failing, 20)}"
            metric = f"the worst {metric}"
        elif self.failing:
            where += f" for {listed(self.failing, 20)}"
        if self.value is None:
            value = f"undefined, because {undefined_when or 'no row was scored'}"
        else:
            value = np.format_float_positional(float(self.value), 6, fractional=False, trim="-")
        changes = [f"  {change}" for change in self.changes or ()]
        return [f"Gate {self.gate.rule} failed{where}: {metric} is {value}.", *changes]


def parse(
    rules: Iterable[str], metrics: Sequence[str], models: Collection[str], scopes: Scopes
) -> list[Gate]:
    """Read rules, and refuse one whose metric, model or scope this run does not have.

    >>> parse(["ECE < 0.03"], ["ece"], [], {})
    [Gate(metric='ece', sign='<', bound=0.03, model=None, scope=None, feature=None)]
    """
    gates = []
    for rule in rules:
        match = _RULE.fullmatch(rule.strip()[:_LONGEST_RULE])
        if not match or len(rule) > _LONGEST_RULE:
            raise InputError(
                f"Cannot read the gate {shown(rule)}.\n"
                "Write METRIC<VALUE or METRIC>VALUE, such as 'ece<0.03'. A shell needs the quotes."
            )
        model, scope, feature = _subject(match[1] or "", models)
        metric, known = match[2].lower(), metrics
        if feature:
            known = _metrics_of("features", scopes, "score")
        elif scope:
            known = _metrics_of(scope, scopes, "evaluate")
        if metric not in known:
            raise InputError(
                f"The gate {shown(rule)} names an unknown metric.\n{suggestion(metric, known)}"
            )
        judged = _find_model(rule, model, models)
        gates.append(Gate(metric, match[3], float(match[4]), judged, scope, feature))
    return gates


def refuse_scope(rules: Iterable[str], models: Collection[str], scope: str, way_out: str) -> None:
    """Refuse any of some rules that judges a scope which the table turns out to lack."""
    for rule in rules:
        match = _RULE.fullmatch(rule.strip()[:_LONGEST_RULE])
        if match and _subject(match[1] or "", models)[1] == scope:
            raise _lacking(scope, way_out)


def _lacking(scope: str, way_out: str) -> InputError:
    return InputError(f"A gate judges the {scope}, and there are none.\n{way_out}")


def _subject(text: str, models: Collection[str]) -> tuple[str, str | None, str | None]:
    """Read what stands before a metric, as a model, a scope and a feature. Names may hold dots."""
    if has(models, text):
        return text, None, None
    of_feature = re.fullmatch(r"(?:(.+?)\.)??features\.(.+)", text, re.I)
    if of_feature:
        return of_feature[1] or "", None, of_feature[2]
    model, _, last = text.rpartition(".")
    if last.lower() in _SCOPES:
        return model, last.lower(), None
    return text, None, None


def _metrics_of(scope: str, scopes: Scopes, command: str) -> Sequence[str]:
    """Give a scope's metrics, or refuse it. `command` is the one that has such groups."""
    metrics = scopes.get(scope, f"Give that gate to {command}.")
    if isinstance(metrics, str):
        raise _lacking(scope, metrics)
    return metrics


def _find_model(rule: str, name: str, models: Collection[str]) -> str | None:
    """Give the run's own spelling of the model that a rule names, or None if it names none."""
    if not name:
        return None
    for model in models:
        if folded(model) == folded(name):
            return model
    advice = suggestion(name, models) if any(models) else "No model has a name: write METRIC<VALUE."
    raise InputError(f"The gate {shown(rule)} names an unknown model.\n{advice}")
