"""spark-submit jobs/calibrate.py takes the arguments of `leafcal calibrate`."""

import sys

from calibration.cli import run_job

if __name__ == "__main__":
    run_job(["calibrate", *sys.argv[1:]])
