# Is a new forest better than the model in use, or is it chance?
#   leafcal evaluate --config conf/compare.yaml --run-date 2025-04-01

input: snapshots.parquet
where: snapshot = '{run_date}'  # a month that neither has learnt from
label_input: cancellations.csv
label_time: cancelled_on

models:  # each later one is set against the first
  champion: models/churn.model
  challenger: models/challenger.model

report: reports/contest-{run_date}
