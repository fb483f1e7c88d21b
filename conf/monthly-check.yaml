# Is the model still right, on the months that have matured since it was last fitted?
#   leafcal evaluate --config conf/monthly-check.yaml --run-date 2025-02-02 --as-of 2025-02-01

input: snapshots.parquet  # the whole table: the model knows its id, time, label and horizon
label_input: cancellations.csv
label_time: cancelled_on

model: models/churn.model
by: plan
report: reports/{run_date}

# If a gate fails the status is 3, and the report is still written.
gate:
  - periods.abs_z<4        # in each month, about as many left as were expected to
  - abs_z<4                # and so in all of them together, which tells sooner for a rare event
  - periods.auc_high>0.65  # the ranking holds; if not, train again
