"""spark-submit jobs/evaluate.py takes the arguments of `leafcal evaluate`."""

import sys

from calibration.cli import main

if __name__ == "__main__":
    main(["evaluate", *sys.argv[1:]])
