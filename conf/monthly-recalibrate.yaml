# Keep the forest, and fit a new calibrator on recent outcomes:
#   leafcal calibrate --config conf/monthly-recalibrate.yaml --run-date 2025-03-01
# Point the nightly job at the new model afterwards. The old one stays, to go back to.

input: feed/{run_date}
label_input: leavers/{run_date}.csv  # joined on the id, and read as the label, that the model remembers
unlabelled: negative

from: models/churn.model
model: models/churn-{run_date}.model
calibrator: auto  # with few labels, shift is the safest
