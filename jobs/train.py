"""spark-submit jobs/train.py takes the arguments of `leafcal train`."""

import sys

from calibration.cli import run_job

if __name__ == "__main__":
    run_job(["train", *sys.argv[1:]])
