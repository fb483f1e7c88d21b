# Keep the forest, and give each region a shift of its own if that helps:
#   leafcal calibrate --config conf/correct-segments.yaml --run-date 2025-03-01

input: feed/{run_date}
label_input: leavers/{run_date}.csv
unlabelled: negative

from: models/churn.model
correct_by: region
model: models/churn-by-region-{run_date}.model
