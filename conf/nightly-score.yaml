# Score one day's customers:  leafcal score --config conf/nightly-score.yaml --run-date 2025-03-01
# This replaces scores/run_date=2025-03-01 and no other partition, so a rerun is safe.

input: feed/{run_date}
model: models/churn.model
output: scores
keep: [plan]  # written beside the id that the model remembers

# The checks stop a broken or partial feed with no setting, and gates add limits of your own.
# If either fails the status is 3, and the earlier scores stay in place.
gate:
  - rows>1000             # the feed is not cut short
  - max_null_shift<0.2    # no feature has gone missing
  - max_unseen_share<0.1  # no category has been renamed
  - max_feature_psi<0.1   # no feature has changed its unit, its coding or its place
  - psi<0.25              # the probabilities are spread as they were at training
