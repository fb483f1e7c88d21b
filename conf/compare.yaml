# Is the challenger better than the champion, or is it chance?
#   leafcal evaluate --config conf/compare.yaml --run-date 2025-03-01

input: feed/{run_date}
label_input: leavers/{run_date}.csv
unlabelled: negative

models:  # each later one is set against the first
  champion: models/churn.model
  challenger: models/challenger.model

report: reports/contest-{run_date}
