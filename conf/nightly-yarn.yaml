# nightly-score.yaml for a driver that runs inside the cluster, where every path is a URI.
# docs/clusters.md has the spark-submit command.

input: hdfs:///jobs/feed/{run_date}
model: hdfs:///jobs/churn.model
output: hdfs:///jobs/scores
gate: [rows>1000, max_feature_psi<0.1]
