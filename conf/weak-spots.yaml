# Where is the model wrong? Look through every feature, once a day's outcomes are known:
#   leafcal evaluate --config conf/weak-spots.yaml --run-date 2025-03-01

input: feed/{run_date}  # the search needs the features, which published scores do not hold
label_input: leavers/{run_date}.csv
unlabelled: negative

model: models/churn.model
search: true
report: reports/weak-spots-{run_date}
