"""spark-submit jobs/train.py takes the arguments of `leafcal train`."""

import sys

from calibration.cli import main

if __name__ == "__main__":
    main(["train", *sys.argv[1:]])
