"""The `leafcal` command line. The files in jobs/ hand it to spark-submit."""

from collections.abc import Callable, Sequence
from inspect import Signature
from pathlib import Path
from typing import Annotated, Any, NoReturn

import typer

import calibration
from calibration.cli import flags
from calibration.cli.console import Console
from calibration.spelling import from_percent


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


app = typer.Typer(
    cls=flags.Group, add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False
)


def _finish(command: Callable[[Console], Any], *, as_json: bool = False) -> NoReturn:
    """Run a command that takes no settings. Heavy imports wait until it runs."""
    with Console() as console:
        raise typer.Exit(console.show(console.attempt(lambda: command(console)), as_json=as_json))


def _add_command(name: str, summary: str, example: str) -> None:
    """A command whose flags come from the declared options."""

    def invoke(**arguments: Any) -> None:
        from calibration.cli.running import Command

        given = flags.given_in(arguments)
        with Console(verbose=given.get("verbose", False)) as console:
            raise typer.Exit(console.show(Command(name, given, console).run()))

    parameters = flags.parameters(name)
    invoke.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
    invoke.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    app.command(name, cls=flags.Command, help=f"{summary}\n\nleafcal {name} {example}")(invoke)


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

    Exit status: 0 done, 2 bad settings or input, 3 stopped by a gate or check, 1 anything else.
    """


_add_command(
    "train",
    "Fit a forest and its calibrator on a sample of a table.",
    "--input last_year.csv --label churned --id customer_id --model churn.model",
)
_add_command(
    "calibrate",
    "Keep a forest or a column of scores, and calibrate it on rows that it has not seen.",
    "--input last_month.csv --from churn.model --model churn-new.model",
)
_add_command(
    "score",
    "Score a table of any size, and publish the result whole or not at all.",
    "--input this_year.csv --model churn.model --output scores",
)
_add_command(
    "evaluate",
    "Report how well a model, or any column of probabilities, is calibrated.",
    "--input this_year.csv --model churn.model --report report --by plan",
)
_add_command(
    "history",
    "Show the nights of a dated output on one page: rows, drift and changes of model.",
    "--input scores --report history",
)


_Model = Annotated[
    str,
    typer.Option(
        "--model", metavar="PATH", help="A saved model: a path, a URI, or models:/NAME@ALIAS."
    ),
]


@app.command(cls=flags.Command)
def inspect(
    model: _Model,
    as_json: Annotated[
        bool, typer.Option("--json", metavar=" ", help="Print JSON, even on a terminal.")
    ] = False,
) -> None:
    """Show what a model holds, and how its calibrator was chosen."""

    from calibration.cli import running

    _finish(lambda _: running.inspect(model), as_json=as_json)


def _as_in_score(metavar: str, *names: str) -> Any:
    return typer.Option(*names, metavar=metavar, help="For MLflow, as in score.")


@app.command(cls=flags.Command)
def export(
    model: _Model,
    format: Annotated[
        str, typer.Option(metavar="onnx|mlflow", help="Each needs the extra of its name.")
    ],
    output: Annotated[
        str, typer.Option(metavar="PATH", help="The ONNX file, or the MLflow folder.")
    ],
    overwrite: Annotated[
        bool, typer.Option("--overwrite", metavar=" ", help="Replace an earlier export.")
    ] = False,
    positive: Annotated[
        str | None,
        typer.Option(metavar="CLASS", help="Of several classes, the one that probability is for."),
    ] = None,
    grades: Annotated[str | None, _as_in_score("A=0.01,B=1|deciles|model")] = None,
    reasons: Annotated[str | None, _as_in_score("N")] = None,
    reasons_above: Annotated[str | None, _as_in_score("P")] = None,
    reasons_min_effect: Annotated[str | None, _as_in_score("X")] = None,
    reason_values: Annotated[bool, _as_in_score(" ", "--reason-values")] = False,
) -> None:
    """Write a model as an ONNX graph for serving, or as an MLflow model for a registry."""

    from calibration.cli import running

    options = {
        "overwrite": overwrite,
        "positive": positive,
        "grades": grades,
        "reasons": reasons,
        "reasons_above": from_percent(reasons_above),
        "reasons_min_effect": reasons_min_effect,
        "reason_values": reason_values,
    }
    _finish(lambda _: running.export(model, format.strip().lower(), output, **options))


@app.command("demo", cls=flags.Command)
def _demo(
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
    """Train, score with reasons, stop a broken feed and write a report, on a made-up table."""

    from calibration.cli.demo import demo

    _finish(lambda console: demo(folder, rows, console))
