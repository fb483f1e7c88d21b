# Score one day's customers from a Delta table into another, on Spark 4.1:
#   leafcal score --config conf/nightly-delta.yaml --run-date 2025-03-01

input: lake/customers  # a Delta folder, or table:db.name
where: day = '{run_date}'
model: models/churn.model
output:
  path: lake/scores
  format: delta  # needed only until the table exists

gate:  # these run before the commit, so a failed one leaves the table as it was
  - rows>1000
  - max_feature_psi<0.1

spark:  # leave these out where your cluster has Delta set up
  jars.packages: io.delta:delta-spark_4.1_2.13:4.4.1
  sql.extensions: io.delta.sql.DeltaSparkSessionExtension
  sql.catalog.spark_catalog: org.apache.spark.sql.delta.catalog.DeltaCatalog
