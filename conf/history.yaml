# One page of all the nights that conf/nightly-score.yaml has published:
#   leafcal history --config conf/history.yaml

input: scores
report: reports/history
