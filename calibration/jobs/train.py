"""`train`: grow a forest and calibrate it. The command may hold rows out, and report on them."""

from collections.abc import Collection
from dataclasses import dataclass, fields
from functools import partial
from typing import TYPE_CHECKING

from calibration import names, storage
from calibration.checks import Checks
from calibration.display import Page, Result
from calibration.engines import plain_errors
from calibration.errors import InputError
from calibration.jobs.labelling import Tables
from calibration.outcome import Outcome
from calibration.parts import ModelParts
from calibration.settings.declaring import Flag, declare
from calibration.settings.grades import word_for
from calibration.settings.groups import (
    SHARE_ADVICE,
    FittingOptions,
    ForestOptions,
    LabelOptions,
    ReportOptions,
    SectionOptions,
)
from calibration.settings.job_options import LabelledReadingOptions, SavingOptions
from calibration.settings.types import Condition, Share

if TYPE_CHECKING:
    from calibration.jobs.session import JobSession


@dataclass(frozen=True)
class TrainOptions(
    FittingOptions,
    SectionOptions,
    ForestOptions,
    LabelOptions,
    SavingOptions,
    LabelledReadingOptions,
):
    """The options of the command `train`, and of the function."""

    holdout: Share | None = declare(
        None,
        Flag(
            "SHARE",
            "Keep this share of the ids out of training, such as 0.3; with a time, the latest.",
            "Report",
        ),
        advice=SHARE_ADVICE,
    )
    holdout_where: Condition | None = declare(
        None,
        Flag("SQL", "Keep the rows that meet this condition out of training.", "Report"),
        dated=True,
    )
    report: str | None = declare(
        None,
        Flag(
            "DIR",
            "Evaluate the model on the holdout, and write the report to this folder.",
            "Report",
        ),
        dated=True,
    )

    @property
    def has_holdout(self) -> bool:
        return self.holdout is not None or self.holdout_where is not None

    @property
    def has_report(self) -> bool:
        """Whether to report. With no holdout, a shared file's `report` is meant for `evaluate`."""
        return self.has_holdout and bool(self.report)

    def report_options(self) -> ReportOptions:
        """Give the options of the report on the holdout."""
        if not self.has_report:
            return ReportOptions()
        sections = {member.name: getattr(self, member.name) for member in fields(SectionOptions)}
        if word_for(self.grades) == "model":  # from a shared file: this model has none saved yet
            del sections["grades"]
        return ReportOptions(**sections)

    def refuse_report_without_holdout(self, flags: Collection[str]) -> None:
        """Refuse flags that ask for a report, where none will be made."""
        for name in ("report", *(member.name for member in fields(SectionOptions))):
            if name in flags and name != "grades" and not self.has_report:
                raise InputError(
                    f"--{name} is for a report on rows that the model has not seen.\n"
                    "Give --report with --holdout 0.3, or with --holdout-where."
                )


def on_frames(table: object, label_input: object, options: TrainOptions) -> ModelParts:
    """Train on a caller's own DataFrames."""
    from calibration.jobs import fitting

    checks = Checks(options.accept)
    outcome = Outcome.of(options, [], has_label_table=label_input is not None)
    fitting.check(outcome, options, options)
    with plain_errors(table):
        tables = Tables.of(table, label_input, outcome, checks)
        return fitting.train(tables, tables.resolve(outcome), options, options, checks)


def run(options: TrainOptions, session: "JobSession") -> Result:
    """Read the input, train, and save the model. A report is made before the model is saved."""
    from calibration.jobs import evaluate, fitting, holdout, reading, saving
    from calibration.report import check_report_folder, files_in
    from calibration.tables.location import ExpectedColumns

    checks = Checks(options.accept)
    path = saving.model_path(session, options)
    outcome = Outcome.of(options, [], has_label_table=options.has_label_table)
    fitting.check(outcome, options, options)
    if options.holdout is not None and options.holdout_where is not None:
        raise InputError("Give --holdout or --holdout-where, not both.")
    report_files = []
    if options.has_report:
        folder = session.destination(options.report, "report")
        check_report_folder(folder)
        report_files = files_in(folder)

    texts = [*outcome.ids, *outcome.row_keys, *options.drop, *options.category]
    expected = ExpectedColumns.of([], texts, outcome.columns, reads_all=True)
    source = reading.read_input(session, options, expected)
    needed = [name for name in source.frame.columns if not names.has(options.drop, name)]
    tables = reading.with_labels(session, options, source, needed, outcome, checks)
    storage.refuse_overlap([path, *report_files], tables.paths)
    storage.refuse_overlap(report_files, [path])
    outcome = tables.resolve(outcome)

    if not options.has_holdout:
        model = fitting.train(tables, outcome, options, options, checks)
        saving.save(model, path, overwrite=options.overwrite)
        return saving.described(model)

    rule = holdout.Rule(options.holdout, options.holdout_where, options.seed, options.drop)
    training, held = holdout.hold_out(tables, outcome, rule, options.report_options(), checks)
    model = fitting.train(training, outcome, options, options, checks)
    save = partial(saving.save, model, path, overwrite=options.overwrite)
    trained = saving.described(model)
    data = {**trained.data, "holdout": held.figures}
    parts = [*trained.page.parts, held.summary]
    if options.has_report:
        reported = evaluate.save_report(held.report_on(model), folder, held.warnings, first=save)
        data["report"] = reported.data
        parts += reported.page.parts
    else:
        save()
    return Result(data, Page(trained.page.title, parts))
