"""`leafcal train --holdout`: keep rows out of training, and report on them."""

import logging
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

from calibration.cli.commands import common
from calibration.cli.commands.evaluate import saved_report
from calibration.display import Page, Result
from calibration.errors import InputError, counted
from calibration.frames.split_on_spark import shared_ids, split_where
from calibration.model import Model, parts_of
from calibration.report import check_folder
from calibration.settings.commands import Settings
from calibration.settings.gathering import required
from calibration.settings.grades import Grades, are_deciles
from calibration.workflows import splitting
from calibration.workflows.evaluate import Evaluation
from calibration.workflows.label_columns import LabelColumns
from calibration.workflows.models import ALONE
from calibration.workflows.tables import Tables

_STAND_IN = "__leafcal_half"
_log = logging.getLogger("leafcal")


class Holdout:
    """Call `part` before training, and `finish` after. Making one checks the settings."""

    def __init__(self, settings: Settings, labels: LabelColumns) -> None:
        self._settings, self._labels = settings, labels
        if settings.holdout.where is None:
            splitting.check_share(settings.holdout.share)
        elif settings.holdout.share is not None:
            raise InputError("Give --holdout or --holdout-where, not both.")
        else:
            required(settings.holdout.where, "holdout-where")
        # In a shared file, `gate` and `probability` are another command's.
        self._options = replace(settings.reporting, gate=(), probability=())
        if settings.report:
            check_folder(common.reach(settings.report, settings))
            if self._options.grades is not None and not are_deciles(self._options.grades):
                Grades.of(self._options.grades, None)
        else:
            self._options = replace(self._options, by=(), over=None)
        rehearsed = replace(self._options, probability=(_STAND_IN,), grades=None, search=False)
        self._rehearsal = Evaluation(replace(labels, ids=()), {}, rehearsed)
        self._held = Tables(None)
        self._figures: dict[str, Any] = {}

    def part(self, tables: Tables) -> Tables:
        """Give the training rows, once it is known that the others can be reported on."""
        share, where = self._settings.holdout.share, self._settings.holdout.where
        ids, keys = self._labels.ids_and_keys(tables.rows)
        units = keys or ids
        if share is None:
            training, held = split_where(tables.rows, str(where))
        else:
            fitting = self._settings.fitting
            label = self._labels.label if tables.labels is None else None
            training, held = splitting.split(
                tables.rows,
                share,
                units,
                label,
                fitting.seed,
                weight=self._labels.options.weight,
                ignored=fitting.drop,
            )
        for side, what in ((held, "holds out no rows"), (training, "leaves no rows to train on")):
            if side.isEmpty():
                raise InputError(f"{self._flag} {what}.\nCheck it, and the input.")
        self._held = replace(tables, rows=held)
        rows = self._rehearse()
        shared = (shared_ids(training, held, units) if where else 0) if units else None
        self._figures = {"share": share, "where": where, "rows": rows, "shared_ids": shared}
        _log.info("Holding out %s", counted(rows))
        if shared:
            warning = (
                f"The holdout shares {counted(shared, 'id')} with the training rows. That suits a "
                "test on a later period, but it does not show how the model does on new customers."
            )
            _log.warning("%s", warning)
            self._held = replace(self._held, warnings=[*tables.warnings, warning])
        return replace(tables, rows=training)

    @property
    def _flag(self) -> str:
        return "--holdout" if self._settings.holdout.where is None else "--holdout-where"

    def _rehearse(self) -> int:
        """Count the rows by evaluating a constant, which meets each fault that a report would."""
        rows = self._held.rows.selectExpr("*", f"0.5D AS {_STAND_IN}")
        metrics = self._rehearsal.run(replace(self._held, rows=rows)).metrics
        if (rate := metrics["columns"][_STAND_IN]["base_rate"]) in (0, 1):
            raise InputError(
                "The holdout has one class only: "
                f"its {counted(metrics['rows'])} are all {'positive' if rate else 'negative'}.\n"
                f"Hold out more rows, or others, with {self._flag}."
            )
        return metrics["rows"]

    def finish(self, model: Model, save: Callable[[], Result]) -> Result:
        """The model is saved only when its report is made, and lies ready beside its folder."""
        folder, report = self._settings.report, None
        if folder:
            evaluation = Evaluation(self._labels, {ALONE: parts_of(model)}, self._options)
            report = evaluation.run(self._held)
        with report._saving(str(folder)) if report else nullcontext():
            trained = save()
        data, parts = trained.data | {"holdout": self._figures}, list(trained.page.parts)
        parts.append(f"Held out: {counted(self._figures['rows'])}.")
        if report:
            reported = saved_report(report, str(folder), self._held.warnings)
            data["report"] = reported.data
            parts += reported.page.parts
        return Result(data, Page(trained.page.title, parts))
