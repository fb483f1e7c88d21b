"""The options of the commands: where things are, and the shared groups."""

from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field

from calibration.checks import CHECKS
from calibration.settings.declaring import (
    COMMANDS,
    FITTING,
    LABELLED,
    READING,
    REPORTING,
    Flag,
    Name,
    Names,
    declare,
)
from calibration.settings.groups import (
    SHARE_ADVICE,
    ColumnOptions,
    FittingOptions,
    ForestOptions,
    LabelOptions,
    ReportOptions,
    Share,
)

_INPUT_HELP = (
    "A file, folder, glob or URI of Parquet, ORC, CSV, TSV or JSON lines; "
    "a Delta folder; or table:db.name."
)
_MODEL_HELP = {
    **dict.fromkeys(FITTING, "Where to save the model: a path or URI."),
    **dict.fromkeys(("score", "evaluate"), "A saved model: a path, a URI, or models:/NAME@ALIAS."),
}


@dataclass(frozen=True)
class TableOptions:
    path: str | None = declare(None, dated=True)
    format: str | None = declare(None)
    options: dict[str, str] = declare({})


@dataclass(frozen=True)
class OutputOptions(TableOptions):
    exact_text: bool = declare(False)


@dataclass(frozen=True)
class InputOptions(TableOptions):
    skip_rows: Annotated[int, Field(ge=0, le=1000)] | None = declare(None)
    decimal: Literal[".", ","] | None = declare(None)
    missing: Names = declare(())


@dataclass(frozen=True)
class HoldoutOptions:
    share: Share | None = declare(
        None,
        Flag(
            ("train",),
            "SHARE",
            "Keep this share of the ids out of training, such as 0.3.",
            "Report",
        ),
        key="holdout",
        advice=SHARE_ADVICE,
    )
    where: str | None = declare(
        None,
        Flag(
            ("train",), "SQL", "Keep the rows that meet this condition out of training.", "Report"
        ),
        key="holdout_where",
        dated=True,
    )

    @property
    def is_asked_for(self) -> bool:
        return self.share is not None or self.where is not None


@dataclass(frozen=True)
class Settings:
    """Every key of every command, so that commands can share a file. Help keeps this order."""

    input: InputOptions = declare(
        InputOptions(),
        Flag(
            COMMANDS,
            "TABLE",
            {
                **dict.fromkeys(READING, _INPUT_HELP),
                "history": "What score --run-date has been writing to: a folder, or table:db.name.",
            },
        ),
    )
    model: str | None = declare(None, Flag(READING, "PATH", _MODEL_HELP), dated=True)
    models: dict[str, Annotated[str, Field(min_length=1)]] = declare(
        {},
        Flag(
            ("score", "evaluate"),
            "NAME=PATH",
            "In place of --model: one of several, which run in one pass. Its columns begin NAME_.",
        ),
        dated=True,
    )
    output: OutputOptions = declare(
        OutputOptions(),
        Flag(
            ("score",),
            "TABLE",
            "A folder or URI, in the format of its ending (else Parquet); or table:db.name. Set "
            "output.format=delta or iceberg for a new table of that kind.",
        ),
    )
    report: str | None = declare(
        None,
        Flag(
            (*REPORTING, "history"),
            "DIR",
            {
                "history": "A folder or URI for history.html and history.csv.",
                "train": "Evaluate the model on the holdout, and write the report to this folder.",
                "evaluate": "A folder or URI for report.html, metrics.json and the tables as CSV.",
            },
            "Report",
        ),
        dated=True,
    )
    holdout: HoldoutOptions = declare(HoldoutOptions())
    parent: str | None = declare(
        None,
        Flag(("calibrate",), "MODEL", "Keep the forest of this leafcal model."),
        key="from",
        dated=True,
    )
    forest_file: str | None = declare(
        None,
        Flag(
            ("calibrate",),
            "FILE",
            "Keep this LightGBM, XGBoost or CatBoost file, or this saved Spark ML pipeline.",
        ),
        dated=True,
    )
    score_column: str | None = declare(
        None, Flag(("calibrate",), "COL", "Calibrate another system's scores, held in this column.")
    )
    score_columns: dict[Name, Name] = declare(
        {},
        Flag(("calibrate",), "CLASS=COL", "Calibrate other systems' scores, one for each class."),
    )
    features: Names = declare(
        (),
        Flag(("calibrate",), "A,B,C", "The columns, in order, of a forest that has no names."),
    )
    keep_ranking: bool = declare(
        False,
        Flag(("calibrate",), None, "Choose only among calibrators that keep the rows' order."),
    )
    correct_by: str | None = declare(
        None,
        Flag(
            ("calibrate",),
            "COL",
            "Also shift the probability for each value of this column, if that helps.",
        ),
    )
    labels: LabelOptions = declare(LabelOptions())
    label_input: InputOptions = declare(
        InputOptions(), Flag(LABELLED, "TABLE", "Join the labels from this table.", "Labels")
    )
    forest: ForestOptions = declare(ForestOptions())
    fitting: FittingOptions = declare(FittingOptions())
    overwrite: bool = declare(False, Flag(FITTING, None, "Replace an existing model."))
    keep: Names = declare(
        (),
        Flag(
            ("score",),
            "COL",
            "An input column to write beside the ids. With no id and none of these, all are.",
        ),
    )
    columns: ColumnOptions = declare(ColumnOptions())
    if_exists: Literal["replace", "fail"] = declare(
        "replace", Flag(("score",), "replace|fail", "What to do about earlier scores.")
    )
    allow_empty: bool = declare(
        False, Flag(("score",), None, "Publish even if the input has no rows.")
    )
    reporting: ReportOptions = declare(ReportOptions())
    accept: Names = declare(
        (),
        Flag(
            READING,
            "CHECK[:COL]",
            f"Go on though this check fails, for every column or for one: {', '.join(CHECKS)}.",
            "Gates",
        ),
    )
    route: Literal["auto", "udf", "direct"] = declare(
        "auto",
        Flag(
            ("score", "evaluate"),
            "auto|udf|direct",
            "direct lets workers read Parquet themselves, and auto takes it where it is safe.",
        ),
    )
    where: str | None = declare(
        None,
        Flag(READING, "SQL", "Read only the rows that meet this condition.", "Settings"),
        dated=True,
    )
    run_date: str | None = declare(
        None,
        Flag(
            COMMANDS,
            "DATE",
            "Fills {{run_date}} in paths and --where. score writes only that partition.",
            "Settings",
        ),
    )
    result: str | None = declare(
        None,
        Flag(
            READING, "PATH", "Also write the JSON here, with the status and any error.", "Settings"
        ),
        dated=True,
    )
    verbose: bool = declare(
        False, Flag(COMMANDS, None, "Show Spark's log, and tracebacks.", "Settings")
    )
    spark: dict[str, str] = declare({})
