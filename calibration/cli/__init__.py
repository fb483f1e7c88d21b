"""The `leafcal` command line. The files in the repository's jobs/ hand it to spark-submit."""

from collections import Counter
from collections.abc import Callable, Sequence
from inspect import Parameter, Signature
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup

import calibration
from calibration.cli import demo, flags
from calibration.cli.commands import JOBS
from calibration.cli.console import Console
from calibration.cli.gathering import given_again
from calibration.cli.running import JobRun, reach_stores
from calibration.display import Result
from calibration.jobs import export, inspect
from calibration.settings.declaring import Options, validated


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a command, and exit with its status."""
    app(arguments, prog_name="leafcal")


def run_job(arguments: Sequence[str]) -> None:
    """Run a command, and exit only if it fails: a notebook takes any exit for a failure."""
    try:
        main(arguments)
    except SystemExit as stop:
        if stop.code:
            raise


class _PlainHelp:
    """Keeps typer from showing a type after `--help`, as if that took a value."""

    def get_help_option(self, ctx: Any) -> Any:
        help_flag = super().get_help_option(ctx)  # type: ignore[misc]
        help_flag.metavar = " "
        return help_flag


class _Group(_PlainHelp, TyperGroup):
    pass


class _Command(_PlainHelp, TyperCommand):
    """Refuses a second value for a flag that takes one, and records any misuse in `--result`."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        try:
            _, _, given = self.make_parser(ctx).parse_args(list(args))
            for flag, count in Counter(given).items():
                if count > 1 and not flag.multiple and not getattr(flag, "is_flag", False):
                    ctx.fail(given_again(flag.opts[0], count))
            return super().parse_args(ctx, list(args))
        except Exception as error:  # typer keeps its parser's classes to itself
            if hasattr(error, "format_message") and self.name in JOBS:
                ctx.resilient_parsing = ctx.ignore_unknown_options = True
                values, _, _ = self.make_parser(ctx).parse_args(list(args))
                with Console() as console:
                    JobRun(self.name, flags.given_in(values), console, error.format_message()).run()
            raise


app = typer.Typer(
    cls=_Group, add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False
)


def _show_version(is_asked_for: bool) -> None:
    if is_asked_for:
        print(f"leafcal {calibration.__version__}")
        raise typer.Exit


_VERSION = typer.Option(
    "--version", metavar=" ", callback=_show_version, is_eager=True, help="Show the version."
)


@app.callback()
def _leafcal(version: Annotated[bool, _VERSION] = False) -> None:
    """Calibrated batch scoring for tree models on Spark. Start with: leafcal demo

    Exit status: 0 done, 2 bad settings or input, 3 stopped by a gate or check, 1 anything else.
    """


def _add_command(
    name: str, help: str, parameters: list[Parameter], run: Callable[[dict[str, object]], int]
) -> None:
    """Add a command. `run` takes the flags that were typed, and gives the exit status."""

    def invoke(**arguments: object) -> None:
        raise typer.Exit(run(flags.given_in(arguments)))

    invoke.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
    invoke.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    app.command(name, cls=_Command, help=help)(invoke)


def _add_job(name: str) -> None:
    """Add a command that also takes a settings file and `--set`."""
    job = JOBS[name]

    def run(given: dict[str, object]) -> int:
        with Console(verbose="verbose" in given) as console:
            return console.show(JobRun(name, given, console).run())

    parameters = flags.parameters(job.options) + flags.parameters(flags.SourceOptions)
    _add_command(name, f"{job.summary}\n\nleafcal {name} {job.example}", parameters, run)


def _add_tool(
    name: str, options_class: type[Options], tool: Callable[[Options], Result], help: str
) -> None:
    """Add a command that takes flags alone."""

    def run(given: dict[str, object]) -> int:
        def attempt() -> Result:
            reach_stores(given.values())
            return tool(validated(options_class, given))

        with Console() as console:
            return console.show(console.attempt(attempt), as_json="json" in given)

    _add_command(name, help, flags.parameters(options_class), run)


for _name in JOBS:
    _add_job(_name)
_add_tool(
    "inspect",
    inspect.InspectOptions,
    inspect.run,
    "Show what a model holds, and how its calibrator was chosen.",
)
_add_tool(
    "export",
    export.ExportOptions,
    export.run,
    "Write a model as an ONNX graph for serving, or as an MLflow model for a registry.",
)
_add_tool(
    "demo",
    demo.DemoOptions,
    demo.run,
    "Train, score with reasons, stop a broken feed and write a report, on a made-up table.",
)
