"""The `leafcal` command line. The files in jobs/ hand it to spark-submit."""

from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import Annotated, Any

import typer

import calibration
from calibration import console, flags

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)


def main(arguments: Sequence[str] | None = None) -> None:
    app(arguments, prog_name="leafcal")


def _run(module: str, name: str, given: dict[str, Any]) -> None:
    """Gather a command's settings from its flags, and run it. Heavy imports wait until now."""
    config, assignments = given.pop("config"), given.pop("assignments") or []
    given["from"] = given.pop("parent", None)
    chosen = {
        key: value
        for key, value in given.items()
        if value not in (None, [], False) or key == "bins"
    }

    def command() -> Any:
        from calibration.commands import common

        settings = common.settings(config, assignments, chosen)
        return getattr(import_module(f"calibration.commands.{module}"), name)(settings)

    raise typer.Exit(console.run(command, verbose=bool(given["verbose"])))


def _show_version(asked: bool) -> None:
    if asked:
        print(f"leafcal {calibration.__version__}")
        raise typer.Exit


@app.callback()
def _leafcal(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Calibrated batch scoring for tree models on Spark. Start with: leafcal demo

    Exit status: 0 done, 2 bad settings or input, 3 a gate failed, 1 anything else.
    """


@app.command()
def train(
    input: flags.Input = None,
    model: flags.NewModel = None,
    id: flags.Id = None,
    drop: flags.Drop = None,
    category: flags.Category = None,
    forest: flags.Forest = None,
    calibrator: flags.Calibrator = None,
    overwrite: flags.Overwrite = None,
    label: flags.Label = None,
    positive: flags.Positive = None,
    weight: flags.Weight = None,
    label_input: flags.LabelInput = None,
    on: flags.On = None,
    unlabelled: flags.Unlabelled = None,
    where: flags.Where = None,
    run_date: flags.RunDate = None,
    config: flags.Config = None,
    assignments: flags.Set = None,
    verbose: flags.Verbose = None,
) -> None:
    """Fit a forest and its calibrator on a sample of a table.

    leafcal train --input last_year.csv --label churned --id customer_id --model churn.model
    """
    _run("fit", "train", locals())


@app.command()
def calibrate(
    input: flags.Input = None,
    model: flags.NewModel = None,
    parent: flags.From = None,
    forest_file: flags.ForestFile = None,
    score_column: flags.ScoreColumn = None,
    id: flags.Id = None,
    drop: flags.Drop = None,
    calibrator: flags.Calibrator = None,
    overwrite: flags.Overwrite = None,
    label: flags.Label = None,
    positive: flags.Positive = None,
    weight: flags.Weight = None,
    label_input: flags.LabelInput = None,
    on: flags.On = None,
    unlabelled: flags.Unlabelled = None,
    where: flags.Where = None,
    run_date: flags.RunDate = None,
    config: flags.Config = None,
    assignments: flags.Set = None,
    verbose: flags.Verbose = None,
) -> None:
    """Keep a forest or a column of scores, and calibrate it on rows that it has not seen.

    leafcal calibrate --input last_month.csv --from churn.model --model churn-new.model
    """
    _run("fit", "calibrate", locals())


@app.command()
def score(
    input: flags.Input = None,
    model: flags.Model = None,
    output: flags.Output = None,
    id: flags.Id = None,
    keep: flags.Keep = None,
    prefix: flags.Prefix = None,
    leaves: flags.Leaves = None,
    if_exists: flags.IfExists = None,
    allow_empty: flags.AllowEmpty = None,
    gate: flags.ScoreGate = None,
    route: flags.Route = None,
    where: flags.Where = None,
    run_date: flags.RunDate = None,
    config: flags.Config = None,
    assignments: flags.Set = None,
    verbose: flags.Verbose = None,
) -> None:
    """Score a table of any size, and publish the result whole or not at all.

    leafcal score --input this_year.csv --model churn.model --output scores
    """
    _run("score", "score", locals())


@app.command()
def evaluate(
    input: flags.Input = None,
    report: flags.Report = None,
    model: flags.Model = None,
    probability: flags.Probability = None,
    id: flags.Id = None,
    by: flags.By = None,
    bins: flags.Bins = None,
    binning: flags.Binning = None,
    gate: flags.ReportGate = None,
    route: flags.Route = None,
    label: flags.Label = None,
    positive: flags.Positive = None,
    weight: flags.Weight = None,
    label_input: flags.LabelInput = None,
    on: flags.On = None,
    unlabelled: flags.Unlabelled = None,
    where: flags.Where = None,
    run_date: flags.RunDate = None,
    config: flags.Config = None,
    assignments: flags.Set = None,
    verbose: flags.Verbose = None,
) -> None:
    """Report how well a model, or any column of probabilities, is calibrated.

    leafcal evaluate --input this_year.csv --model churn.model --report report --by plan
    """
    _run("evaluate", "evaluate", locals())


@app.command()
def inspect(
    model: Annotated[
        str, typer.Option("--model", metavar="PATH", help="A saved model: a path or URI.")
    ],
    as_json: Annotated[
        bool, typer.Option("--json", help="Print JSON, even on a terminal.")
    ] = False,
) -> None:
    """Show what a model holds, and how its calibrator was chosen."""

    def command() -> Any:
        from calibration.commands.inspect import inspect

        return inspect(model)

    raise typer.Exit(console.run(command, as_json=as_json))


@app.command()
def demo(
    folder: Annotated[Path, typer.Option("--dir", metavar="DIR", help="Where to write.")] = Path(
        "leafcal-demo"
    ),
    rows: Annotated[
        int,
        typer.Option(
            min=200, max=20_000_000, help="Customers to make: half train, half are scored."
        ),
    ] = 60_000,
) -> None:
    """Train, score and evaluate on a made-up table of customers, on local Spark."""

    def command() -> Any:
        from calibration.commands.demo import demo

        return demo(folder, rows)

    raise typer.Exit(console.run(command))
