# From one table to a model and the report that a validator needs:
#   leafcal train --config conf/approve.yaml

input: last_year.parquet
label: churned
id: customer_id
model: models/challenger.model

# The probability never falls as these rise (1), or never rises (-1).
monotone:
  late_payments: 1
  discount: -1

# The report is on rows that training never sees. For a test on a later period, write instead
#   holdout_where: month >= '2024-10'
holdout: 0.3
report: reports/approval
title: Approval of the churn model
by: [plan, region]
grades: {A: 0.02, B: 0.05, C: 0.1, D: 0.25, E: 1}  # upper bounds, which the model keeps
