# Train a model:  leafcal train --config conf/train.yaml
# Every flag is a key here. Flags beat --set, which beats this file.

input: last_year.parquet
model: models/churn.model
label: churned
id: customer_id

forest:
  kind: lightgbm
  params:
    # Any name or alias that LightGBM knows. Leave them all out, and leafcal picks the trees' shape.
    num_leaves: 15

calibrator: auto

sample:
  max_rows: 1000000  # a rare class is kept whole, and the probabilities are corrected for it
seed: 0
