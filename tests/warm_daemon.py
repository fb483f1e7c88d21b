"""Spark forks each Python worker from this process, so none has to import and compile anew.

A worker ends whenever its task fails or stops early, as many do in these tests.
"""

from pathlib import Path

import pandas as pd
from pyspark import daemon

import calibration
import calibration.classic.direct.in_workers
import calibration.routes.mapping

if __name__ == "__main__":
    saved = Path(__file__).parent / "saved"
    model = calibration.load(saved / "format-2/xgboost-blend.model")
    calibration.drift(rows := pd.read_csv(saved / "rows.csv"), model)
    model.explain(rows)
    daemon.manager()
