"""spark-submit jobs/evaluate.py takes the arguments of `leafcal evaluate`."""

import sys

from calibration.cli import run_job

if __name__ == "__main__":
    run_job(["evaluate", *sys.argv[1:]])
