# Once a day's outcomes are known, check the scores that went out that day:
#   leafcal evaluate --config conf/monthly-check.yaml --run-date 2025-03-01

input: scores
where: run_date = '{run_date}'
probability: probability
id: customer_id

# This table lists only the customers who left, so everyone else counts as a negative.
label_input: leavers/{run_date}.csv
label: churned
unlabelled: negative

by: plan
report: reports/{run_date}

# If a gate fails the status is 3, and the report is still written.
gate:
  - abs_z<3.3  # about as many left as were expected to
  - auc>0.65
