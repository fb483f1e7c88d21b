"""The `leafcal` command line. The files in jobs/ hand it to spark-submit."""

from collections import Counter
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup

import calibration
from calibration.cli import console, flags
from calibration.errors import shown


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a command, and exit with its status."""
    app(arguments, prog_name="leafcal")


def run_job(arguments: Sequence[str]) -> None:
    """The same, but success returns: a host such as a notebook takes any exit for a failure."""
    try:
        main(arguments)
    except SystemExit as stop:
        if stop.code:
            raise


class _PlainHelp:
    def get_help_option(self, ctx: Any) -> Any:
        help_flag = super().get_help_option(ctx)  # type: ignore[misc]
        help_flag.metavar = " "  # or its type is shown, as if it took a value
        return help_flag


class _Group(_PlainHelp, TyperGroup):
    pass


class _Command(_PlainHelp, TyperCommand):
    """A command that notices when a flag that takes one value is given twice."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        values, _, given = self.make_parser(ctx).parse_args(list(args))
        for flag, count in Counter(given).items():
            if count > 1 and not flag.multiple and not getattr(flag, "is_flag", False):
                last = shown(values[str(flag.name)], 200)
                console.warn(f"{flag.opts[0]} is given {count} times: only {last} counts")
        return super().parse_args(ctx, args)


app = typer.Typer(
    cls=_Group, add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False
)


def _run(module: str, name: str, given: dict[str, Any]) -> None:
    """Gather a command's settings from its flags, and run it. Heavy imports wait until now."""
    config, assignments = given.pop("config"), given.pop("assignments") or []
    given["from"] = given.pop("parent", None)
    chosen = {key: value for key, value in given.items() if value is not None and value != []}

    def command() -> Any:
        from calibration.cli.commands import common

        settings = common.settings(config, assignments, chosen)
        return getattr(import_module(f"calibration.cli.commands.{module}"), name)(settings)

    raise typer.Exit(console.run(command, verbose=bool(given["verbose"])))


def _show_version(asked: bool) -> None:
    if asked:
        print(f"leafcal {calibration.__version__}")
        raise typer.Exit


@app.callback()
def _leafcal(
    version: Annotated[
        bool,
        typer.Option(
            "--version",
            metavar=" ",
            callback=_show_version,
            is_eager=True,
            help="Show the version.",
        ),
    ] = False,
) -> None:
    """Calibrated batch scoring for tree models on Spark. Start with: leafcal demo

    Exit status: 0 done, 2 bad settings or input, 3 a gate failed, 1 anything else.
    """


@app.command(cls=_Command)
def train(
    input: str | None = flags.INPUT,
    model: str | None = flags.NEW_MODEL,
    id: list[str] | None = flags.ID,
    drop: list[str] | None = flags.DROP,
    category: list[str] | None = flags.CATEGORY,
    forest: str | None = flags.FOREST,
    calibrator: str | None = flags.CALIBRATOR,
    overwrite: bool | None = flags.OVERWRITE,
    label: str | None = flags.LABEL,
    positive: str | None = flags.POSITIVE,
    weight: str | None = flags.WEIGHT,
    label_input: str | None = flags.LABEL_INPUT,
    on: list[str] | None = flags.ON,
    unlabelled: str | None = flags.UNLABELLED,
    where: str | None = flags.WHERE,
    run_date: str | None = flags.RUN_DATE,
    config: str | None = flags.CONFIG,
    assignments: list[str] | None = flags.SET,
    verbose: bool | None = flags.VERBOSE,
) -> None:
    """Fit a forest and its calibrator on a sample of a table.

    leafcal train --input last_year.csv --label churned --id customer_id --model churn.model
    """
    _run("train", "train", locals())


@app.command(cls=_Command)
def calibrate(
    input: str | None = flags.INPUT,
    model: str | None = flags.NEW_MODEL,
    parent: str | None = flags.FROM,
    forest_file: str | None = flags.FOREST_FILE,
    score_column: str | None = flags.SCORE_COLUMN,
    id: list[str] | None = flags.ID,
    drop: list[str] | None = flags.DROP,
    calibrator: str | None = flags.CALIBRATOR,
    overwrite: bool | None = flags.OVERWRITE,
    label: str | None = flags.LABEL,
    positive: str | None = flags.POSITIVE,
    weight: str | None = flags.WEIGHT,
    label_input: str | None = flags.LABEL_INPUT,
    on: list[str] | None = flags.ON,
    unlabelled: str | None = flags.UNLABELLED,
    where: str | None = flags.WHERE,
    run_date: str | None = flags.RUN_DATE,
    config: str | None = flags.CONFIG,
    assignments: list[str] | None = flags.SET,
    verbose: bool | None = flags.VERBOSE,
) -> None:
    """Keep a forest or a column of scores, and calibrate it on rows that it has not seen.

    leafcal calibrate --input last_month.csv --from churn.model --model churn-new.model
    """
    _run("train", "calibrate", locals())


@app.command(cls=_Command)
def score(
    input: str | None = flags.INPUT,
    model: str | None = flags.MODEL,
    output: str | None = flags.OUTPUT,
    id: list[str] | None = flags.ID,
    keep: list[str] | None = flags.KEEP,
    prefix: str | None = flags.PREFIX,
    leaves: bool | None = flags.LEAVES,
    if_exists: str | None = flags.IF_EXISTS,
    allow_empty: bool | None = flags.ALLOW_EMPTY,
    gate: list[str] | None = flags.SCORE_GATE,
    route: str | None = flags.ROUTE,
    where: str | None = flags.WHERE,
    run_date: str | None = flags.RUN_DATE,
    config: str | None = flags.CONFIG,
    assignments: list[str] | None = flags.SET,
    verbose: bool | None = flags.VERBOSE,
) -> None:
    """Score a table of any size, and publish the result whole or not at all.

    leafcal score --input this_year.csv --model churn.model --output scores
    """
    _run("score", "score", locals())


@app.command(cls=_Command)
def evaluate(
    input: str | None = flags.INPUT,
    report: str | None = flags.REPORT,
    model: str | None = flags.MODEL,
    probability: list[str] | None = flags.PROBABILITY,
    id: list[str] | None = flags.ID,
    by: list[str] | None = flags.BY,
    bins: int | None = flags.BINS,
    binning: str | None = flags.BINNING,
    gate: list[str] | None = flags.REPORT_GATE,
    route: str | None = flags.ROUTE,
    label: str | None = flags.LABEL,
    positive: str | None = flags.POSITIVE,
    weight: str | None = flags.WEIGHT,
    label_input: str | None = flags.LABEL_INPUT,
    on: list[str] | None = flags.ON,
    unlabelled: str | None = flags.UNLABELLED,
    where: str | None = flags.WHERE,
    run_date: str | None = flags.RUN_DATE,
    config: str | None = flags.CONFIG,
    assignments: list[str] | None = flags.SET,
    verbose: bool | None = flags.VERBOSE,
) -> None:
    """Report how well a model, or any column of probabilities, is calibrated.

    leafcal evaluate --input this_year.csv --model churn.model --report report --by plan
    """
    _run("evaluate", "evaluate", locals())


@app.command(cls=_Command)
def inspect(
    model: Annotated[
        str, typer.Option("--model", metavar="PATH", help="A saved model: a path or URI.")
    ],
    as_json: Annotated[
        bool, typer.Option("--json", metavar=" ", help="Print JSON, even on a terminal.")
    ] = False,
) -> None:
    """Show what a model holds, and how its calibrator was chosen."""

    def command() -> Any:
        from calibration.cli.commands.inspect import inspect

        return inspect(model)

    raise typer.Exit(console.run(command, as_json=as_json))


@app.command(cls=_Command)
def demo(
    folder: Annotated[Path, typer.Option("--dir", metavar="DIR", help="Where to write.")] = Path(
        "leafcal-demo"
    ),
    rows: Annotated[
        int,
        typer.Option(
            metavar="N",
            min=200,
            max=20_000_000,
            help="Customers to make: half train, half are scored.",
        ),
    ] = 60_000,
) -> None:
    """Train, score and evaluate on a made-up table of customers, on local Spark."""

    def command() -> Any:
        from calibration.cli.commands.demo import demo

        return demo(folder, rows)

    raise typer.Exit(console.run(command))
