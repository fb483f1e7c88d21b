# Calibrate a forest that was trained elsewhere, on rows that it has not seen:
#   leafcal calibrate --config conf/adopt.yaml

input: last_year.parquet
label: churned
id: customer_id

forest_file: models/booster.txt  # of LightGBM, XGBoost or CatBoost; or a Spark ML pipeline's folder
model: models/adopted.model
