"""The commands that read tables, and so take settings."""

from collections.abc import Callable
from typing import Any, NamedTuple

from calibration.display import Result
from calibration.jobs import calibrate, evaluate, history, score, train
from calibration.jobs.session import JobSession


class Job(NamedTuple):
    """A command's class of options, the function that takes those, and the start of its help."""

    options: type[Any]
    run: Callable[[Any, JobSession], Result]
    summary: str
    example: str


JOBS = {
    "train": Job(
        train.TrainOptions,
        train.run,
        "Fit a forest and its calibrator on a sample of a table.",
        "--input last_year.csv --label churned --id customer_id --model churn.model",
    ),
    "calibrate": Job(
        calibrate.CalibrateOptions,
        calibrate.run,
        "Keep a forest or a column of scores, and calibrate it on rows that it has not seen.",
        "--input last_month.csv --from churn.model --model churn-new.model",
    ),
    "score": Job(
        score.ScoreOptions,
        score.run,
        "Score a table of any size, and publish the result whole or not at all.",
        "--input this_year.csv --model churn.model --output scores",
    ),
    "evaluate": Job(
        evaluate.EvaluateOptions,
        evaluate.run,
        "Report how well a model, or any column of probabilities, is calibrated.",
        "--input this_year.csv --model churn.model --report report --by plan",
    ),
    "history": Job(
        history.HistoryOptions,
        history.run,
        "Show the nights of a dated output on one page: rows, drift and changes of model.",
        "--input scores --report history",
    ),
}
