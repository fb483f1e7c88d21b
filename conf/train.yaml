# Train once, and write the report that a validator needs:
#   leafcal train --config conf/train.yaml --as-of 2025-01-01
# Every flag is a key here. Flags beat --set, which beats this file.

input: snapshots.parquet  # a row for each customer and month
id: customer_id
time: snapshot

# A row has churned if its customer cancels within a month. With a column of labels in the input,
# leave out label_input and label_time.
label: churned
label_input: cancellations.csv
label_time: cancelled_on
horizon: 1m

model: models/churn.model
forest:
  params:
    # Any name or alias that LightGBM knows. Leave them all out, and leafcal picks the trees' shape.
    num_leaves: 15

holdout: 0.25  # the latest months, with about this share of the rows
report: reports/approval
title: Approval of the churn model
by: [plan, region]
grades: {A: 0.02, B: 0.05, C: 0.1, D: 0.25, E: 1}  # upper bounds, which the model keeps
