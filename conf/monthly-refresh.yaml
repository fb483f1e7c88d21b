# Keep the forest, and bring its probabilities up to date:
#   leafcal calibrate --config conf/monthly-refresh.yaml --run-date 2025-04-02 --as-of 2025-04-01

input: snapshots.parquet
where: snapshot <= '{run_date}'  # the latest rows are the baseline of drift, so a replay sees no later ones
label_input: cancellations.csv
label_time: cancelled_on

from: models/churn.model  # the model in use: next month, the one that this run saves
model: models/live/{run_date}.model  # a file of its own, so the old one stays to go back to
overwrite: true  # a retry replaces what an earlier try saved
