"""What a report knows about several classes. A column's own curve is its likeliest class's."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from calibration.display import Page, figures
from calibration.errors import listed, shown
from calibration.measures.reliability import metrics, ranking
from calibration.measures.reliability.measured import Group, Measured
from calibration.measures.reliability.query import Query
from calibration.measures.reliability.verdict import Verdict, judge
from calibration.report.assessment import Finding, Segment
from calibration.report.findings import Findings
from calibration.report.headline import verdict_on_classes

_ROUNDING = 0.002  # by which the classes' mean probabilities may miss 1


class ClassFindings(Findings):
    def __init__(self, measured: Measured, *rest: Any) -> None:
        query = self._query = measured.query
        self._n_curves = len(query.outcome.classes) + 1
        whole, options = measured.groups[0].curves, rest[1]
        by_class = zip(*map(query.class_curves, query.columns), strict=True)
        classes, gains = [], {}
        for value, names in zip(query.outcome.classes, by_class, strict=True):
            own = {column: whole[name] for column, name in zip(query.columns, names, strict=True)}
            columns = {
                column: Finding.of(
                    curve,
                    options,
                    in_logits=True,
                    weighted=bool(query.outcome.weight),
                    n_curves=self._n_curves,
                )
                for column, curve in own.items()
            }
            classes.append(Segment(query.outcome.label, value, columns))
            gains[value] = {column: ranking.gains(own[column]) for column in own}
        self.subject = rest[0]
        self.classes, self.class_gains = [*map(self._withheld, classes)], gains
        super().__init__(measured, *rest)
        self.metrics["classes"] = [
            one.as_json() | {"rows": next(iter(one.columns.values())).positives}
            for one in self.classes
        ]

    def _segment(self, group: Group, n_groups: int) -> Segment:
        return Segment(
            group.by,
            group.value,
            {
                name: self._finding(group, name, n_groups * self._n_curves)
                for name in self._query.columns
            },
        )

    def _finding(self, group: Group, name: str, n_curves: int) -> Finding:
        """A class that is off decides the verdict. One with too few rows does not."""
        options, each = self.options, [group.curves[one] for one in self._query.class_curves(name)]
        found = Finding.of(
            group.curves[name],
            options,
            in_logits=self.in_logits,
            weighted=False,
            n_curves=n_curves,
        )
        verdicts = (judge(curve, options.tolerance, n_curves).verdict for curve in each)
        joint = metrics.of_classes(
            found.metrics, group.curves[self._query.own_class_curve(name)], each
        )
        return replace(
            found,
            metrics=found.metrics | joint,
            reported=tuple(joint),
            verdict=max([found.verdict, *(one for one in verdicts if one > Verdict.UNSURE)]),
        )

    def _each(self, scope: str | None, column: str) -> list[tuple[str, Mapping[str, Any]]]:
        if scope != "classes":
            return super()._each(scope, column)
        found = ((one.shown_value, one.columns[column]) for one in self.classes)
        return [(value, one.figures | {"rows": one.positives}) for value, one in found]

    def _warnings(self, measured: Measured, query: Query) -> list[str]:
        found = super()._warnings(measured, query)
        for name in self.subject.judged:
            total = sum(one.columns[name].metrics["mean_prediction"] or 0 for one in self.classes)
            if abs(total - 1) > _ROUNDING:
                found.append(
                    f"The classes of {shown(name)} add up to {total:.3f} on average, and not to 1, "
                    "so its log loss cannot be compared with another's."
                )
        if absent := [one.value for one in self.classes if not one.columns[name].positives]:
            found.append(f"No row has the class {listed(absent)}, so the mean AUC leaves it out.")
        return found

    def _verdict(self, column: str) -> list[str]:
        classes = {one.shown_value: one.columns[column] for one in self.classes}
        return verdict_on_classes(column, self.whole[column], classes, self.sections(column))

    def as_page(self) -> Page:
        page, tables = super().as_page(), []
        for name in self.subject.judged:
            found = {one.shown_value: one.columns[name] for one in self.classes}
            keys = ("mean_prediction", "base_rate", "ece", "auc")
            table = figures(
                {value: {key: found[value].metrics[key] for key in keys} for value in found}
            ).T
            table["verdict"] = [one.verdict.words for one in found.values()]
            tables.append(table.rename_axis(columns=name))
        return replace(page, parts=[*page.parts, *tables])
