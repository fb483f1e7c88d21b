"""Turn a command's declared options into typer's flags, and the parsed flags back into keys."""

from collections.abc import Mapping
from dataclasses import dataclass
from inspect import Parameter
from typing import get_origin

from typer import Option

from calibration.calibrators import KINDS as CALIBRATORS
from calibration.settings.declaring import REQUIRED, Declaration, Flag, declarations, declare
from calibration.settings.types import AcceptedChecks, Names
from calibration.training.growers import KINDS as FORESTS

_PREFIX = "flag_"  # `from` could not name a parameter


@dataclass(frozen=True)
class SourceOptions:
    """The two flags that bring further settings."""

    config: str | None = declare(
        None,
        Flag("FILE", "A YAML file of settings, at a path or URI. Each flag is a key.", "Settings"),
    )
    set: Names = declare(
        (),
        Flag(
            "KEY=VALUE",
            "One setting: forest.params.*, calibrator.params.*, sample.max_rows, seed, "
            "input.format, input.skip_rows, input.options.*, spark.* and more.",
            "Settings",
        ),
    )


def parameters(options_class: type) -> list[Parameter]:
    """Give a parameter for each option that has a flag. One that is not given comes as None."""
    return [
        _parameter(declaration, declaration.flag)
        for declaration in declarations(options_class)
        if declaration.flag
    ]


def _parameter(declaration: Declaration, flag: Flag) -> Parameter:
    """Make the keyword parameter from which typer builds one option's flag."""
    name = declaration.key.partition(".")[0]
    text = flag.help.format(forests=", ".join(FORESTS), calibrators=", ".join(CALIBRATORS))
    annotation: object = str | None
    if declaration.type in (Names, AcceptedChecks) or get_origin(declaration.type) is dict:
        annotation = list[str] | None
        text += " Repeatable."
    elif flag.metavar is None:
        annotation = bool | None
    elif declaration.default and isinstance(declaration.default, str | int | float):
        text += f" Default: {declaration.default}."
    option = Option(
        REQUIRED if declaration.default is REQUIRED else None,
        "--" + name.replace("_", "-"),
        metavar=flag.metavar or " ",
        help=text,
        rich_help_panel=flag.panel,
        show_default=False,
    )
    return Parameter(_PREFIX + name, Parameter.KEYWORD_ONLY, default=option, annotation=annotation)


def given_in(arguments: Mapping[str, object]) -> dict[str, object]:
    """Give the flags that were typed, by their keys."""
    return {
        name.removeprefix(_PREFIX): value
        for name, value in arguments.items()
        if isinstance(value, str | bool | list) and value != []
    }
