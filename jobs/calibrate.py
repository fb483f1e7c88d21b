"""spark-submit jobs/calibrate.py takes the arguments of `leafcal calibrate`."""

import sys

from calibration.cli import main

if __name__ == "__main__":
    main(["calibrate", *sys.argv[1:]])
