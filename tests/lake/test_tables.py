"""Delta and Iceberg tables, in and out. What is written is read back without Spark."""

import datetime
import json
import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pytest
from deltalake import DeltaTable, QueryBuilder
from numpy.testing import assert_array_equal
from pyarrow import fs
from pyiceberg.table import StaticTable

import calibration
from calibration.classic.direct import table_files
from calibration.spark.settings import overriding
from calibration.tables.publish.writer import Writer
from tests.lake.servers import KEY, SECRET

KINDS = ["delta", "delta folder", "iceberg"]


class Table:
    """A table's names for leafcal and for SQL, and an independent reader of it."""

    def __init__(self, kind, name, warehouse):
        self.format = kind.split()[0]
        self.folder = (
            warehouse
            / {"delta": "spark", "delta folder": "folders", "iceberg": "ice/db"}[kind]
            / name
        )
        self.sql = {
            "delta": name,
            "delta folder": f"delta.`{self.folder}`",
            "iceberg": f"ice.db.{name}",
        }[kind]
        self.name = str(self.folder) if kind == "delta folder" else f"table:{self.sql}"

    def _iceberg(self):
        version = (self.folder / "metadata/version-hint.text").read_text()
        return StaticTable.from_metadata(str(self.folder / f"metadata/v{version}.metadata.json"))

    def rows(self):
        if self.format == "delta":
            return pa.table(
                QueryBuilder().register("t", DeltaTable(self.folder)).execute("SELECT * FROM t")
            ).to_pandas()
        return self._iceberg().scan().to_pandas()

    def summaries(self):
        """One for each commit, oldest first."""
        if self.format == "delta":
            texts = [commit.get("userMetadata") for commit in DeltaTable(self.folder).history()][
                ::-1
            ]
        else:
            texts = [snapshot.summary["leafcal"] for snapshot in self._iceberg().snapshots()]
        return [text and json.loads(text) for text in texts]


@pytest.fixture
def table(request, spark, warehouse):
    spark.sql("CREATE NAMESPACE IF NOT EXISTS ice.db")
    return lambda kind: Table(
        kind, f"{request.node.originalname[5:40]}_{KINDS.index(kind)}", warehouse
    )


@pytest.mark.parametrize("kind", KINDS)
def test_a_date_is_replaced_in_one_commit(kind, table, leafcal, files, model, this_year):
    output = table(kind)

    def score(day, **flags):
        return leafcal(
            "score",
            output=output.name,
            set=f"output.format={output.format}",
            run_date=day,
            **files,
            **flags,
        )

    score("2025-01-01", gate="rows<5", status=3)
    assert not output.folder.exists()
    summaries = [score("2025-01-01").json, score("2025-01-02").json]
    few = {"where": "customer_id < 100010"}
    assert "replace the scores of 2,000 rows" in score("2025-01-02", status=3, **few).err
    summaries.append(score("2025-01-02", accept="partial", **few).json)
    score("2025-01-04", gate="rows<5", status=3)
    assert "exists" in score("2025-01-02", if_exists="fail", status=2).err
    assert "other columns" in score("2025-01-03", prefix="a_", status=2).err
    assert "Give --run-date" in leafcal("score", output=output.name, status=2, **files).err

    assert output.summaries() == summaries
    rows = output.rows().sort_values(["run_date", "customer_id"])
    assert rows.groupby("run_date").size().to_dict() == {
        datetime.date(2025, 1, 1): 2000,
        datetime.date(2025, 1, 2): 10,
    }
    assert_array_equal(rows["probability"][:2000], model.predict(this_year)["probability"])
    assert [path.name for path in output.folder.parent.rglob("*leafcal*")] == ["_leafcal_stopped"]
    statuses = calibration.history(output.name)["status"].tolist()
    assert statuses == ["published", "published", "stopped"]


@pytest.mark.parametrize("kind", ["delta", "iceberg"])
def test_a_backfill_commits_each_date(kind, table, leafcal, files):
    output = table(kind)
    flags = {"output": output.name, "set": f"output.format={output.format}", "gate": "rows>150"}
    flags["where"] = "customer_id < 100000 + 100 * day(DATE '{run_date}')"
    result = leafcal("score", run_date="2025-01-01..2025-01-03", status=3, **files, **flags).json
    assert [night["status"] for night in result["nights"]] == [3, 0, 0]
    assert [summary["rows"] for summary in output.summaries()] == [200, 300]
    assert output.rows().groupby("run_date").size().tolist() == [200, 300]


@pytest.mark.parametrize("kind", ["delta", "iceberg"])
def test_a_table_of_the_users_own(kind, table, leafcal, spark, files):
    output = table(kind)
    columns = "note string, MODEL_ID string, customer_id string, probability double, score double"
    spark.sql(f"CREATE TABLE {output.sql} ({columns}, run_date string) USING {kind}")
    spark.sql(f"INSERT INTO {output.sql} VALUES ('mine', 'v3', '1', 0.5, 0.5, '2025-01-01')")
    refused = leafcal("score", output=output.name, run_date="2025-01-01", status=2, **files)
    assert "1 row that leafcal did not write" in refused.err
    for _ in range(2):
        leafcal("score", output=output.name, run_date="2025-01-02", **files)
    assert output.rows().groupby("run_date")["note"].agg(["size", "count"]).to_numpy().tolist() == [
        [1, 1],
        [2000, 0],
    ]
    spark.sql(f"INSERT INTO {output.sql} VALUES ('later', 'v3', '1', 0.5, 0.5, '2025-01-02')")
    refused = leafcal("score", output=output.name, run_date="2025-01-02", status=2, **files)
    assert "1 row that leafcal did not write" in refused.err


@pytest.mark.parametrize("kind", ["delta folder", "iceberg"])
def test_an_earlier_date_is_set_against_its_own_rows_and_model(
    kind, table, files, model, last_year
):
    output = table(kind)
    other = calibration.train(last_year[:300], "churned", id="customer_id", calibrator="none")
    night = partial(calibration.publish, files["input"], output=output.name, format=output.format)
    night(model, run_date="2025-01-01")
    night(model, run_date="2025-01-02", where="customer_id < 100010")
    with pytest.raises(calibration.GateError, match="scores of 2,000 rows"):
        night(model, run_date="2025-01-01", where="customer_id < 100010")
    assert night(other, run_date="2025-01-01")["replaced_model_id"] == model.model_id


def test_a_delta_tables_lost_file_is_not_skipped(
    table, leafcal, spark, configured, files, tmp_path
):
    source = table("delta folder")
    spark.read.parquet(str(files["input"])).repartition(2).write.format("delta").save(source.name)
    min(source.folder.glob("*.parquet")).unlink()
    with configured("spark.sql.files.ignoreMissingFiles", "true"):
        leafcal("score", input=source.name, model=files["model"], output=tmp_path / "out", status=2)
    assert not (tmp_path / "out").exists()


def test_the_settings_in_conf(leafcal, spark, files, tmp_path):
    feed = spark.read.parquet(str(files["input"])).selectExpr("*", "DATE '2025-03-01' AS day")
    feed.write.format("delta").save(str(tmp_path / "feed"))
    places = {"input": tmp_path / "feed", "output": tmp_path / "scores", "model": files["model"]}
    config = Path(__file__).parents[2] / "conf/nightly-delta.yaml"
    summary = leafcal("score", config=config, run_date="2025-03-01", **places).json
    assert (summary["route"], summary["rows"]) == ("direct", 2000)
    assert len(list(DeltaTable(tmp_path / "scores").history())) == 1
    nights = leafcal("history", config=config, input=tmp_path / "scores", report="history")
    assert nights.json["dates"] == ["2025-03-01"]


@pytest.mark.parametrize("kind", ["delta folder", "iceberg"])
def test_two_runs_at_once_leave_one_set_of_rows(kind, table, files):
    output = table(kind)
    night = partial(
        calibration.publish, files["input"], files["model"], output.name, format=output.format
    )
    for _ in ("while there is no table", "and once there is"):
        with ThreadPoolExecutor(2) as pool:
            assert [run.result()["rows"] for run in [pool.submit(night), pool.submit(night)]] == [
                2000
            ] * 2
        assert len(output.rows()) == 2000


@pytest.fixture
def compare(spark, model):
    """Check the route that a table takes, and that its scores are those of the rows Spark reads."""

    def run(source, route, where=None):
        scored = calibration.score(source.name, model, keep=["day", "seen"], where=where)
        plan = scored._jdf.queryExecution().executedPlan().toString()
        assert ("direct" if "MapInArrow" in plan else "udf") == route
        rows = spark.table(source.sql).where(where or "true").toPandas().sort_values("customer_id")
        actual = scored.toPandas().sort_values("customer_id")
        assert_array_equal(
            actual[["customer_id", "day", "seen"]], rows[["customer_id", "day", "seen"]]
        )
        assert_array_equal(actual["probability"], model.predict(rows)["probability"])
        return len(rows)

    return run


def create(spark, source, files, layout="day", **properties):
    listed = ", ".join(
        f"'{key}' = '{value}'" for key, value in ({"made-by": "test"} | properties).items()
    )
    spark.sql(
        f"CREATE OR REPLACE TABLE {source.sql} USING {source.format} PARTITIONED BY ({layout}) "
        f"TBLPROPERTIES ({listed}) AS SELECT *, customer_id % 2 AS day, "
        f"timestamp_seconds(customer_id) AS seen FROM parquet.`file:{files['input']}`"
    )


@pytest.mark.parametrize("kind", ["delta folder", "iceberg"])
def test_files_that_were_rewritten_go_direct(kind, table, compare, spark, files):
    create(spark, source := table(kind), files)
    spark.sql(f"UPDATE {source.sql} SET support_calls = 9 WHERE age < 30")
    spark.sql(f"DELETE FROM {source.sql} WHERE age > 60")
    assert compare(source, "direct", "day = 1 AND age > 40") < compare(source, "direct") < 2000


@pytest.mark.parametrize("kind", ["delta", "iceberg"])
def test_deleted_rows_are_never_scored(kind, table, compare, spark, files, caplog):
    caplog.set_level("INFO", "leafcal")
    in_place = {
        "delta": {"delta.enableDeletionVectors": "true"},
        "iceberg": {"write.delete.mode": "merge-on-read"},
    }
    create(spark, source := table(kind), files, **in_place[kind])
    spark.sql(f"DELETE FROM {source.sql} WHERE day = 0 AND age > 60")
    assert compare(source, "udf") < 2000
    assert "were deleted or updated" in caplog.text
    assert compare(source, "udf", "day = 0") < compare(source, "direct", "day = 1") == 1000
    assert compare(source, "direct", "age > 50") > 0


@pytest.mark.parametrize("kind", ["delta", "iceberg"])
def test_columns_that_changed_names_fall_back(kind, table, compare, spark, files):
    mapped = {"delta.columnMapping.mode": "name"} if kind == "delta" else {}
    create(spark, source := table(kind), files, **mapped)
    for old, new in (("age", "spare"), ("logins", "age"), ("spare", "logins")):
        spark.sql(f"ALTER TABLE {source.sql} RENAME COLUMN {old} TO {new}")
    assert compare(source, "udf") == 2000


def test_an_iceberg_column_that_was_added_again_falls_back(table, compare, spark, files):
    create(spark, source := table("iceberg"), files)
    spark.sql(f"ALTER TABLE {source.sql} DROP COLUMN age")
    spark.sql(f"ALTER TABLE {source.sql} ADD COLUMN age long")
    assert compare(source, "udf") == 2000


def test_delta_and_parquet_tables_on_s3(leafcal, spark, s3, files):
    spark.read.parquet(str(files["input"])).write.format("delta").save("s3a://lake/delta/feed")
    spark.sql("CREATE DATABASE on_s3 LOCATION 's3a://lake/on_s3'")
    given = {"input": "s3a://lake/delta/feed", "model": files["model"]}
    for _ in range(2):
        assert (
            leafcal(
                "score", output="s3a://lake/delta/out", set="output.format=delta", **given
            ).json["route"]
            == "direct"
        )
        leafcal("score", output="table:on_s3.scores", run_date="2025-01-01", **given)
    assert spark.read.format("delta").load("s3a://lake/delta/out").count() == 2000
    assert spark.table("on_s3.scores").count() == 2000
    assert "overlaps" in leafcal("score", output=given["input"], status=2, **given).err


@pytest.mark.parametrize("kind", ["delta folder", "iceberg"])
def test_history_takes_each_dates_latest_summary(kind, table, leafcal, files, spark):
    output = table(kind)
    flags = {"output": output.name, "set": f"output.format={output.format}", **files}
    for day, where in (("01", "age > 0"), ("02", "age > 0"), ("02", "customer_id < 100500")):
        leafcal("score", run_date=f"2025-03-{day}", where=where, accept="partial", **flags)
    spark.sql(f"INSERT INTO {output.sql} VALUES (1, 0.5, 0.5, 'theirs', DATE '2025-02-01')")
    spark.sql(f"DELETE FROM {output.sql} WHERE run_date = '2025-03-01'")
    found = leafcal("history", input=output.name, report="history").json
    assert (found["dates"], found["expired"]) == (["2025-03-02"], ["2025-02-01"])
    assert pd.read_csv("history/history.csv")["rows"].tolist() == [500]


@pytest.mark.parametrize("layout", ["days(seen)", "months(seen)", "truncate(500, customer_id)"])
def test_icebergs_usual_layouts_go_direct(layout, table, compare, spark, files):
    create(spark, source := table("iceberg"), files, layout=layout)
    assert compare(source, "direct") == 2000 > compare(source, "direct", "age > 40")


def test_an_iceberg_partition_that_the_files_lack(
    table, compare, spark, files, monkeypatch, tmp_path
):
    create(spark, source := table("iceberg"), files)
    rows = spark.table(source.sql)
    numbered = (
        rows[name].alias(name, metadata={"parquet.field.id": n})
        for n, name in enumerate(rows.columns, 1)
    )
    rows.select(*numbered).write.partitionBy("day").parquet(str(tmp_path / "old"))
    spark.sql(f"DELETE FROM {source.sql}")
    spark.sql(f"CALL ice.system.add_files('{source.sql}', '`parquet`.`{tmp_path}/old`')")
    assert compare(source, "direct") == 2000

    # Without the partitions' values workers read nulls, and the check of reading finds that.
    known = table_files.parquet_files

    def forgetful(*arguments):
        files = known(*arguments)
        return replace(files, partitions={path: {} for path in files.partitions})

    monkeypatch.setattr(table_files, "parquet_files", forgetful)
    assert compare(source, "udf") == 2000


def test_an_iceberg_tag_has_its_own_columns(table, compare, spark, files):
    create(spark, source := table("iceberg"), files)
    for change in ("RENAME COLUMN age TO years", "RENAME COLUMN logins TO age"):
        spark.sql(f"ALTER TABLE {source.sql} {change}")
    spark.sql(f"ALTER TABLE {source.sql} RENAME COLUMN years TO logins")
    spark.sql(f"DELETE FROM {source.sql} WHERE day = 1")
    spark.sql(f"ALTER TABLE {source.sql} CREATE TAG swapped")
    for old, new in (("age", "spare"), ("logins", "age"), ("spare", "logins")):
        spark.sql(f"ALTER TABLE {source.sql} RENAME COLUMN {old} TO {new}")
    source.sql += ".tag_swapped"
    source.name = f"table:{source.sql}"
    assert compare(source, "udf") == 1000


def test_an_iceberg_tag_with_a_column_that_was_added_again(table, spark, files, model, this_year):
    create(spark, source := table("iceberg"), files)
    spark.sql(f"ALTER TABLE {source.sql} RENAME COLUMN seen TO met")
    spark.sql(f"DELETE FROM {source.sql} WHERE day = 1")
    spark.sql(f"ALTER TABLE {source.sql} CREATE TAG before")
    spark.sql(f"ALTER TABLE {source.sql} DROP COLUMN met")
    spark.sql(f"ALTER TABLE {source.sql} ADD COLUMN met timestamp")
    scored = calibration.score(f"{source.name}.tag_before", model, keep="met")
    assert scored.where("unix_seconds(met) = customer_id").count() == 1000


def test_iceberg_with_files_that_hadoop_cannot_reach(table, compare, spark, files):
    catalog = {
        "": "org.apache.iceberg.spark.SparkCatalog",
        ".catalog-impl": "org.apache.iceberg.inmemory.InMemoryCatalog",
        ".warehouse": "own://bucket",
    }
    source = table("iceberg")
    source.sql, source.name = "own.db.feed", "table:own.db.feed"
    with overriding(spark, {f"spark.sql.catalog.own{key}": catalog[key] for key in catalog}):
        spark.sql("CREATE NAMESPACE own.db")
        create(spark, source, files)
        assert compare(source, "udf") == 2000


def test_iceberg_paths_with_no_scheme_are_on_the_default_store(table, compare, spark, s3, files):
    hadoop, source = spark.sparkContext._jsc.hadoopConfiguration(), table("iceberg")
    source.sql, source.name = "bare.db.feed", "table:bare.db.feed"
    catalog = {
        "": "org.apache.iceberg.spark.SparkCatalog",
        ".type": "hadoop",
        ".warehouse": "/bare",
    }
    hadoop.set("fs.defaultFS", "s3a://lake")
    try:
        with overriding(spark, {f"spark.sql.catalog.bare{key}": catalog[key] for key in catalog}):
            create(spark, source, files)
            assert spark.table("bare.db.feed.files").first()["file_path"].startswith("/bare")
            assert compare(source, "direct") == 2000
    finally:
        hadoop.set("fs.defaultFS", "file:///")


def test_a_model_can_join_an_undated_table(table, leafcal, spark, files):
    output = table("delta folder")
    flags = {"input": files["input"], "output": output.name, "set": "output.format=delta"}
    both = [f"{name}={files['model']}" for name in "ab"]
    leafcal("score", models=both[0], **flags)
    advice = leafcal("score", models=both, status=2, **flags).err
    spark.sql(re.search(r"ALTER TABLE .*\)", advice)[0].replace("...", output.sql))
    leafcal("score", models=both, **flags)
    assert output.rows()["b_probability"].count() == 2000


def test_a_run_date_that_is_a_timestamp_is_midnight_on_the_sessions_clock(
    table, leafcal, spark, configured, files, this_year
):
    scores = table("delta")
    columns = "customer_id long, score double, probability double, model_id string"
    spark.sql(f"CREATE TABLE {scores.sql} ({columns}, run_date timestamp) USING delta")
    with configured("spark.sql.session.timeZone", "America/New_York"):
        for _ in range(2):
            leafcal("score", **files, output=scores.name, run_date="2025-03-01")
    assert scores.rows()["run_date"].tolist() == [pd.Timestamp("2025-03-01 05:00Z")] * len(
        this_year
    )


def test_delta_fills_its_own_columns(table, leafcal, spark, files):
    output = table("delta")
    builder = spark._jvm.io.delta.tables.DeltaTable
    percent = builder.columnBuilder("percent").dataType("double").nullable(False)
    made = builder.create().tableName(output.sql)
    for column in ("customer_id long", "score double", "probability double", "model_id string"):
        made = made.addColumn(*column.split())
    made = made.addColumn(percent.generatedAlwaysAs("probability * 100").build())
    made = made.addColumn("team", "string").addColumn("note", "string")
    made.property("delta.feature.allowColumnDefaults", "supported").execute()
    spark.sql(f"ALTER TABLE {output.sql} ALTER COLUMN team SET DEFAULT 'risk'")
    leafcal("score", output=output.name, **files)
    filled = "percent = probability * 100 AND team = 'risk' AND note IS NULL"
    assert spark.table(output.sql).where(filled).count() == 2000
    needy = f"{output.sql}_needy"
    spark.sql(f"CREATE TABLE {needy} ({SCORES}, owner string NOT NULL) USING delta")
    assert "owner" in leafcal("score", output=f"table:{needy}", status=2, **files).err


def test_a_name_that_delta_refuses_is_refused_before_the_scan(
    table, leafcal, files, this_year, monkeypatch, tmp_path
):
    this_year.assign(**{"post code": 1}).to_parquet(tmp_path / "in")
    output = table("delta folder")
    flags = files | {"input": tmp_path / "in", "output": output.name, "keep": "post code"}
    with monkeypatch.context() as patch:
        patch.delattr(Writer, "write")
        assert "post code" in leafcal("score", set="output.format=delta", status=2, **flags).err
    assert not output.folder.exists()
    mapped = "output.options.delta.columnMapping.mode=name"
    leafcal("score", set=["output.format=delta", mapped], **flags)


SCORES = "customer_id long, score double, probability double, model_id string, run_date date"


def test_an_iceberg_file_of_several_dates_is_named_as_the_cause(table, leafcal, spark, files):
    output = table("iceberg")
    spark.sql(
        f"CREATE TABLE {output.sql} ({SCORES}) USING iceberg PARTITIONED BY (months(run_date))"
    )
    flags = {"output": output.name, **files}
    for day in ("2025-01-01", "2025-01-02"):
        leafcal("score", run_date=day, **flags)
    rewrite = (
        f"CALL ice.system.rewrite_data_files('{output.sql}', options => map('rewrite-all', 'true'))"
    )
    spark.sql(rewrite.replace("('ice", "(table => 'ice"))
    assert "compaction" in leafcal("score", run_date=day, status=2, **flags).err
    spark.sql(f"ALTER TABLE {output.sql} ADD PARTITION FIELD run_date")
    spark.sql(rewrite.replace("('ice", "(table => 'ice"))
    leafcal("score", run_date=day, where="customer_id < 100010", accept="partial", **flags)
    assert spark.table(output.sql).count() == 2010


def test_a_branch_for_audit_can_be_rerun(table, leafcal, spark, configured, files):
    output = table("iceberg")
    audited = "TBLPROPERTIES ('write.wap.enabled' = 'true')"
    spark.sql(
        f"CREATE TABLE {output.sql} ({SCORES}) USING iceberg PARTITIONED BY (run_date) {audited}"
    )
    flags = {"output": output.name, "run_date": "2025-01-01", **files}
    leafcal("score", where="customer_id < 100010", **flags)
    with configured("spark.wap.branch", "audit"):
        for _ in range(2):
            leafcal("score", **flags)
    assert spark.table(f"{output.sql}.branch_audit").count() == 2000
    assert len(output.rows()) == 10


def test_a_session_publishes_to_delta_and_is_stopped_by_a_gate(table, spark, files, model):
    output, feed = table("delta"), spark.read.parquet(str(files["input"]))
    night = partial(
        calibration.publish, model=model, output=output.name, gate="max_feature_psi<0.1"
    )
    before = spark.sql("SET").collect()
    summary = night(feed, run_date="2025-01-01", format="delta")
    with pytest.raises(calibration.GateError, match="'age'"):
        night(feed.withColumn("age", feed["age"] * 12), run_date="2025-01-01")
    assert output.summaries() == [summary]
    assert calibration.history(output.name)["rows"].tolist() == [len(output.rows())] == [2000]
    assert {row.key for row in spark.sql("SET").collect() if row not in before} <= {
        "spark.databricks.delta.lastCommitVersionInSession",
        "spark.sql.parquet.fieldId.read.enabled",
        "spark.sql.parquet.fieldId.write.enabled",
    }


def test_iceberg_on_its_own_s3_client(
    leafcal, spark, s3, s3_port, files, model, this_year, tmp_path
):
    """Hadoop knows no `s3://`, so only S3FileIO can reach these tables."""
    s3_file_io = {
        "s3.endpoint": f"http://127.0.0.1:{s3_port}",
        "s3.access-key-id": KEY,
        "s3.secret-access-key": SECRET,
    }
    catalog = s3_file_io | {
        "type": "jdbc",
        "jdbc.schema-version": "V1",
        "uri": f"jdbc:sqlite:{tmp_path}/catalog",
        "warehouse": "s3://lake/own",
        "io-impl": "org.apache.iceberg.aws.s3.S3FileIO",
        "s3.path-style-access": "true",
        "client.region": "us-east-1",
    }
    spark.conf.set("spark.sql.catalog.aws", "org.apache.iceberg.spark.SparkCatalog")
    for key, value in catalog.items():
        spark.conf.set(f"spark.sql.catalog.aws.{key}", value)
    spark.sql("CREATE NAMESPACE aws.db")
    spark.read.parquet(str(files["input"])).writeTo("aws.db.feed").create()
    given = {"input": "table:aws.db.feed", "model": files["model"], "run_date": "2025-03-01"}
    for _ in range(2):
        leafcal("score", output="table:aws.db.scores", **given)
    leafcal(
        "score", output="table:aws.db.scores", where="age > 30", gate="rows<5", status=3, **given
    )
    assert "overlaps" in leafcal("score", output=given["input"], status=2, **given).err

    stored = s3.get_file_info(fs.FileSelector("lake/own/db/scores/metadata"))
    latest = max(file.path for file in stored if file.path.endswith(".metadata.json"))
    scores = StaticTable.from_metadata(f"s3://{latest}", s3_file_io | {"s3.region": "us-east-1"})
    rows = scores.scan().to_pandas().sort_values("customer_id")
    assert_array_equal(rows["probability"], model.predict(this_year)["probability"])
    assert leafcal("history", input="table:aws.db.scores", report="h").json["dates"] == [
        "2025-03-01"
    ]


def test_a_current_catalog_that_alone_reaches_its_files(spark, files, model, tmp_path):
    """It is Iceberg's JDBC catalog as it comes, and Hadoop has no way into its warehouse."""
    catalog = {
        "": "org.apache.iceberg.spark.SparkCatalog",
        ".type": "jdbc",
        ".uri": f"jdbc:sqlite:{tmp_path}/catalog",
        ".warehouse": "viewfs://kept/tables",
        ".hadoop.fs.viewfs.mounttable.kept.link./tables": tmp_path.as_uri(),
        ".hadoop.fs.viewfs.impl.disable.cache": "true",
    }
    night = partial(calibration.publish, files["input"], model, "table:scores")
    with overriding(spark, {f"spark.sql.catalog.kept{key}": catalog[key] for key in catalog}):
        spark.sql("CREATE NAMESPACE kept.db")
        spark.sql("USE kept.db")
        try:
            night(run_date="2025-01-01")
            with pytest.raises(calibration.GateError):
                night(run_date="2025-01-02", gate="rows<5")
            statuses = calibration.history("table:scores")["status"].tolist()
            tables = {row["tableName"] for row in spark.sql("SHOW TABLES IN db").collect()}
        finally:
            spark.sql("USE spark_catalog.default")
        assert spark.table("kept.db.scores").count() == 2000
    assert (statuses, tables) == (["published", "stopped"], {"scores", "scores_leafcal_nights"})
