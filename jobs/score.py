"""spark-submit jobs/score.py takes the arguments of `leafcal score`."""

import sys

from calibration.cli import main

if __name__ == "__main__":
    main(["score", *sys.argv[1:]])
