"""spark-submit jobs/score.py takes the arguments of `leafcal score`."""

import sys

from calibration.cli import run_job

if __name__ == "__main__":
    run_job(["score", *sys.argv[1:]])
