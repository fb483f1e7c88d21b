"""The options that several commands share for their files: tables, models and the result."""

from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field

from calibration.errors import InputError
from calibration.settings.declaring import Flag, declare
from calibration.settings.run_dates import RunDate
from calibration.settings.types import Condition, Names, PathText


@dataclass(frozen=True)
class TableOptions:
    """Where a table is. Its keys stand under the table's name, whose flag gives the `path`."""

    path: PathText | None = declare(None)
    format: str | None = declare(None)
    options: dict[str, str] = declare({})


@dataclass(frozen=True)
class InputOptions(TableOptions):
    """Where a table is, and how its text is to be read if it is CSV."""

    skip_rows: Annotated[int, Field(ge=0, le=1000)] | None = declare(None)
    decimal: Literal[".", ","] | None = declare(None)
    missing: Names = declare(())


@dataclass(frozen=True)
class CommandOptions:
    """What every command that takes settings has."""

    run_date: RunDate | None = declare(
        None, Flag("DATE", "Fills {{run_date}} in paths and --where.", "Settings")
    )
    verbose: bool = declare(False, Flag(None, "Show Spark's log, and tracebacks.", "Settings"))
    spark: dict[str, str] = declare({})


@dataclass(frozen=True)
class ReadingOptions(CommandOptions):
    """What every command that reads rows has."""

    input: InputOptions = declare(
        InputOptions(),
        Flag(
            "TABLE",
            "A file, folder, glob or URI of Parquet, ORC, CSV, TSV or JSON lines; a Delta folder; "
            "or table:db.name.",
        ),
        dated=True,
    )
    where: Condition | None = declare(
        None, Flag("SQL", "Read only the rows that meet this condition.", "Settings"), dated=True
    )
    result: str | None = declare(
        None,
        Flag("PATH", "Also write the JSON here, with the status and any error.", "Settings"),
        dated=True,
    )


@dataclass(frozen=True)
class LabelledReadingOptions(ReadingOptions):
    """What every command that reads rows and their labels has."""

    label_input: InputOptions = declare(
        InputOptions(), Flag("TABLE", "Join the labels from this table.", "Labels"), dated=True
    )

    @property
    def has_label_table(self) -> bool:
        return bool(self.label_input.path or self.label_input.format)


@dataclass(frozen=True)
class SavingOptions:
    """Where `train` and `calibrate` save their model."""

    model: str | None = declare(
        None, Flag("PATH", "Where to save the model: a path or URI."), dated=True
    )
    overwrite: bool = declare(False, Flag(None, "Replace an existing model."))


@dataclass(frozen=True)
class ModelOptions:
    """Which saved models `score` and `evaluate` run, and by which route."""

    model: str | None = declare(
        None, Flag("PATH", "A saved model: a path, a URI, or models:/NAME@ALIAS."), dated=True
    )
    models: dict[str, Annotated[str, Field(min_length=1)]] = declare(
        {},
        Flag(
            "NAME=PATH",
            "In place of --model: one of several, which run in one pass. Its columns begin NAME_.",
        ),
        dated=True,
    )
    route: Literal["auto", "udf", "direct"] = declare(
        "auto",
        Flag(
            "auto|udf|direct",
            "direct lets workers read Parquet themselves, and auto takes it where it is safe.",
        ),
    )

    @property
    def model_paths(self) -> str | dict[str, str] | None:
        """The path of the one model, the paths of several by name, or None."""
        if self.model and self.models:
            raise InputError("Give --model or --models, not both.")
        return self.model or self.models or None
