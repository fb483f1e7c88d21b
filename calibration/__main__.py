"""`python -m calibration` is the `leafcal` command."""

from calibration.cli import main

main()
