"""A command's flags, from the options that name it."""

import inspect
from collections import Counter
from collections.abc import Mapping
from typing import Any

from typer import Option
from typer.core import TyperCommand, TyperGroup

from calibration.calibrators import KINDS as CALIBRATORS
from calibration.cli.console import Console
from calibration.cli.gathering import given_again
from calibration.settings.commands import Settings
from calibration.settings.declaring import COMMANDS, Declared, Flag, Names, all_options
from calibration.training.growers import KINDS

_CONFIG = Flag(
    COMMANDS, "FILE", "A YAML file of settings, at a path or URI. Each flag is a key.", "Settings"
)
_SET = Flag(
    COMMANDS,
    "KEY=VALUE",
    "One setting: forest.params.*, calibrator.params.*, sample.max_rows, seed, input.format, "
    "input.skip_rows, input.options.*, spark.* and more.",
    "Settings",
)


def parameters(command: str) -> list[inspect.Parameter]:
    """As typer takes them. Each is named `flag_KEY`, and is None if it is not given."""
    options = [
        *all_options(Settings),
        Declared("config", str, _CONFIG),
        Declared("set", Names, _SET),
    ]
    return [
        _parameter(option, option.flag, command)
        for option in options
        if option.flag and command in option.flag.commands
    ]


def _parameter(option: Declared, flag: Flag, command: str) -> inspect.Parameter:
    name = option.key.partition(".")[0]
    text = flag.help if isinstance(flag.help, str) else flag.help[command]
    text = text.format(forests=", ".join(KINDS), calibrators=", ".join(CALIBRATORS))
    kind: Any = str if flag.metavar else bool
    if option.kind == Names or option.takes_any_name:
        kind, text = list[str], f"{text} Repeatable."
    elif option.default:
        text = f"{text} Default: {option.default}."
    default = Option(
        None,
        f"--{name.replace('_', '-')}",
        metavar=flag.metavar or " ",
        help=text,
        rich_help_panel=flag.panel,
        show_default=False,
    )
    keyword = inspect.Parameter.KEYWORD_ONLY
    return inspect.Parameter(f"flag_{name}", keyword, default=default, annotation=kind | None)


class _PlainHelp:
    def get_help_option(self, ctx: Any) -> Any:
        help_flag = super().get_help_option(ctx)  # type: ignore[misc]
        help_flag.metavar = " "  # or its type is shown, as if it took a value
        return help_flag


class Group(_PlainHelp, TyperGroup):
    pass


class Command(_PlainHelp, TyperCommand):
    """It refuses a second value for a flag that takes one, and records any misuse in `--result`."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        try:
            _, _, given = self.make_parser(ctx).parse_args(list(args))
            for flag, count in Counter(given).items():
                if count > 1 and not flag.multiple and not getattr(flag, "is_flag", False):
                    ctx.fail(given_again(flag.opts[0], count))
            return super().parse_args(ctx, list(args))
        except Exception as error:  # typer keeps its parser's classes to itself
            has_result = any(flag.name == "flag_result" for flag in self.params)
            if hasattr(error, "format_message") and has_result:
                self._record(ctx, args, error.format_message())
            raise

    def _record(self, ctx: Any, args: list[str], misuse: str) -> None:
        from calibration.cli import running

        ctx.resilient_parsing = ctx.ignore_unknown_options = True
        values, _, _ = self.make_parser(ctx).parse_args(list(args))
        with Console() as console:
            running.Command(str(self.name), given_in(values), console, misuse).run()


def given_in(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """The flags that were given, by their keys."""
    given = (
        pair
        for pair in arguments.items()
        if isinstance(pair[1], str | bool | list) and pair[1] != []
    )
    return {name.removeprefix("flag_"): value for name, value in given}
