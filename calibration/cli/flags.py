"""Every flag of the command line, with its help. None means that a flag was not given."""

from typing import Any

from typer import Option

_LABELS, _SETTINGS = "Labels", "Settings"


def _flag(name: str, metavar: str | None, text: str, panel: str | None = None) -> Any:
    return Option(
        None, name, metavar=metavar or " ", help=text, rich_help_panel=panel, show_default=False
    )


INPUT = _flag(
    "--input",
    "TABLE",
    "A file, folder, glob or URI of Parquet, ORC, CSV, TSV or JSON lines; or table:db.name.",
)
NEW_MODEL = _flag("--model", "PATH", "Where to save the model: a path or URI.")
MODEL = _flag("--model", "PATH", "A saved model: a path or URI.")
OVERWRITE = _flag("--overwrite", None, "Replace an existing model.")
DROP = _flag("--drop", "COL", "A column that is not a feature. Repeatable.")
CATEGORY = _flag("--category", "COL", "A feature of numbers to read as categories. Repeatable.")
FOREST = _flag(
    "--forest", "KIND", "lightgbm (default), extra_trees, random_forest, adaboost or xgboost."
)
CALIBRATOR = _flag(
    "--calibrator", "KIND", "auto (default), leaf_lr, platt, blend, beta, shift, isotonic or none."
)
FROM = _flag("--from", "MODEL", "Keep the forest of this leafcal model.")
FOREST_FILE = _flag(
    "--forest-file", "FILE", "Keep the forest of this LightGBM or XGBoost model file."
)
SCORE_COLUMN = _flag(
    "--score-column", "COL", "Calibrate another system's scores, held in this column."
)

OUTPUT = _flag(
    "--output",
    "TABLE",
    "A folder or URI, in the format of its ending (else Parquet); or table:db.name.",
)
KEEP = _flag(
    "--keep",
    "COL",
    "An input column to write beside the ids. With no id and none of these, all are. Repeatable.",
)
PREFIX = _flag("--prefix", "TEXT", "Goes before each added column's name.")
LEAVES = _flag("--leaves", None, "Also write each tree's leaf.")
IF_EXISTS = _flag(
    "--if-exists", "replace|fail", "What to do about earlier scores. Default: replace."
)
ALLOW_EMPTY = _flag("--allow-empty", None, "Publish even if the input has no rows.")
ROUTE = _flag(
    "--route",
    "auto|udf|direct",
    "direct lets workers read Parquet themselves. auto (default) takes it where it is safe.",
)
SCORE_GATE = _flag(
    "--gate",
    "RULE",
    "Publish only if this holds, such as 'psi<0.2'. Metrics: rows, mean_probability, psi, "
    "max_null_shift, max_unseen_share. Repeatable.",
)

REPORT = _flag(
    "--report",
    "DIR",
    "A folder or URI for report.html, reliability.png, bins.csv and metrics.json.",
)
PROBABILITY = _flag(
    "--probability",
    "COL",
    "A column of probabilities to evaluate, in place of a model. Repeatable.",
)
BY = _flag("--by", "COL[,COL]", "Also evaluate each segment of these columns. Repeatable.")
BINS = _flag("--bins", "N", "The number of reliability bins. Default: 20.")
BINNING = _flag("--binning", "uniform|quantile|logit", "Default: uniform. logit suits rare events.")
REPORT_GATE = _flag(
    "--gate",
    "RULE",
    "End with status 3 unless this holds, such as 'ece<0.03', 'abs_z<4' or 'auc>0.7'. Any metric "
    "of the report. Repeatable.",
)

LABEL = _flag(
    "--label", "COL", "The column that says what happened. A model remembers it.", _LABELS
)
POSITIVE = _flag(
    "--positive", "VALUE", "The label's value for the event, unless it is 1, yes or true.", _LABELS
)
WEIGHT = _flag("--weight", "COL", "A column of row weights.", _LABELS)
ID = _flag(
    "--id", "COL", "A column that identifies a row or customer. A model remembers it. Repeatable."
)
LABEL_INPUT = _flag("--label-input", "TABLE", "Join the labels from this table.", _LABELS)
ON = _flag("--on", "COL[=LABEL_COL]", "A key of that join. Default: the id. Repeatable.", _LABELS)
UNLABELLED = _flag(
    "--unlabelled",
    "exclude|negative",
    "What a row that finds no label is. Default: exclude.",
    _LABELS,
)

WHERE = _flag("--where", "SQL", "Read only the rows that meet this condition.", _SETTINGS)
RUN_DATE = _flag(
    "--run-date",
    "DATE",
    "Fills {run_date} in paths and --where. score writes only that partition.",
    _SETTINGS,
)
CONFIG = _flag(
    "--config", "FILE", "A YAML file of settings, at a path or URI. Each flag is a key.", _SETTINGS
)
SET = _flag(
    "--set",
    "KEY=VALUE",
    "One setting: forest.params.*, calibrator.params.*, sample.max_rows, seed, input.format, "
    "input.skip_rows, input.options.*, spark.* and more. Repeatable.",
    _SETTINGS,
)
VERBOSE = _flag("--verbose", None, "Show Spark's log, and tracebacks.", _SETTINGS)
