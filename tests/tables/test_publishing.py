"""Yesterday's scores survive whatever goes wrong."""

import os
import stat

import pandas as pd
import pyarrow.parquet as pq
import pytest

from calibration.tables import catalog
from calibration.tables.publish.parquet_table import ExternalTable
from calibration.tables.publish.replacement import Swap
from calibration.tables.publish.writer import Writer


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def score(leafcal, files, tmp_path):
    return lambda *flags, **changes: leafcal(
        "score", *flags, **files | {"output": tmp_path / "out"} | changes
    )


@pytest.mark.slow
def test_no_fault_touches_the_last_good_output(
    score, routes, files, this_year, tmp_path, monkeypatch
):
    is_classic = "direct" in routes
    feeds = {
        "empty": this_year[:0].astype(dict.fromkeys(("plan", "region", "channel"), "string")),
        "null": this_year.assign(support_calls=None),
        "short": this_year.drop(columns="age"),
        "words": this_year.assign(age=["old", "older", *this_year["age"][2:].astype(str)]),
        "new": this_year.assign(plan="weekly"),
    }
    for name, rows in feeds.items():
        rows.to_parquet(tmp_path / name)
    whole = files["input"].read_bytes()
    (tmp_path / "torn").write_bytes(whole[:4] + bytes(9000) + whole[9004:])
    (tmp_path / "model").write_bytes(files["model"].read_bytes()[:-100])
    score()
    before = snapshot(tmp_path)

    for changes, status, message in [
        ({"input": tmp_path / "empty"}, 2, "input is empty"),
        ({"input": tmp_path / "null", "gate": "max_null_shift<0.2"}, 3, "max_null_shift is 1."),
        (
            {"input": tmp_path / "new", "gate": "max_unseen_share<0.1", "route": "udf"},
            3,
            "not published",
        ),
        ({"input": tmp_path / "short"}, 2, "no feature column 'age'"),
        (
            {"input": tmp_path / "words"},
            2,
            "text in 2 rows, such as 'old'" + f" in file://{tmp_path}/words" * is_classic,
        ),
        ({"input": tmp_path / "torn"}, 2, "cannot use the input"),
        ({"model": tmp_path / "model"}, 2, "cut short"),
        ({"where": "assert_true(age < 90, 'a task fails') IS NULL"}, 1, "a task fails"),
        ({"set": "output.options.compression=unheard"}, 1 if is_classic else 2, "unheard"),
        ({"if_exists": "fail"}, 2, "exists"),
        ({"run_date": "2024-01-01"}, 2, "scores with no run date"),
    ]:
        assert message in score(status=status, **changes).err
        assert snapshot(tmp_path) == before

    monkeypatch.setattr(Writer, "count", lambda *_: 7)
    assert "but 7 written" in score(status=1).err
    assert snapshot(tmp_path) == before


def test_an_empty_input_can_be_allowed(score, tmp_path):
    assert score("--allow-empty", where="false").json["rows"] == 0
    assert pd.read_parquet(tmp_path / "out").shape == (0, 4)


@pytest.mark.parametrize(
    ("changes", "refusal"),
    [
        ({"output": "table:lasting", "set": "output.format=parquet"}, "would be lost"),
        ({"set": "output.staging=table:default"}, "would be lost"),
        ({"set": "output.format=orc"}, "cannot write this output as orc"),
    ],
)
def test_spark_publishes_what_sail_refuses(changes, refusal, score, engine_lacks, spark):
    with engine_lacks(refusal):
        assert score(**changes).json["rows"] == 2000
        assert not spark.sql("SHOW TABLES IN default LIKE 'leafcal_staging*'").collect()


def test_only_scores_are_replaced(score, files, this_year, tmp_path):
    (tmp_path / "theirs").mkdir()
    this_year.to_parquet(tmp_path / "theirs/part-0.parquet")
    (tmp_path / "link").symlink_to(tmp_path / "theirs")
    before = snapshot(tmp_path)
    for changes, message in [
        ({"output": tmp_path / "theirs"}, "must not replace"),
        ({"output": tmp_path / "theirs/part-0.parquet"}, "is a file"),
        ({"input": tmp_path / "theirs", "output": tmp_path / "link/inside"}, "overlaps"),
        ({"input": tmp_path / "th*", "output": tmp_path}, "overlaps"),
        ({"output": files["model"]}, "overlaps"),
    ]:
        assert message in score(status=2, **changes).err
    assert snapshot(tmp_path) == before


def test_a_run_date_replaces_its_partition_and_no_other(score, this_year, tmp_path):
    for day, rows in (("2024-01-01", 100), ("2024-01-02", 200)):
        (tmp_path / f"in/run_date={day}").mkdir(parents=True)
        this_year[:rows].to_parquet(tmp_path / f"in/run_date={day}/a.parquet")
        score(input=tmp_path / "in", run_date=day, where="run_date = '{run_date}'", keep="run_date")
    first = snapshot(tmp_path / "out/run_date=2024-01-01")
    score(run_date="2024-01-02")
    assert snapshot(tmp_path / "out/run_date=2024-01-01") == first
    assert pd.read_parquet(tmp_path / "out").groupby("run_date", observed=True).size().tolist() == [
        100,
        2000,
    ]
    assert "Give --run-date" in score(status=2).err
    assert (
        "other dates"
        in score(input=tmp_path / "in", run_date="2024-01-02", keep="run_date", status=2).err
    )


@pytest.mark.slow
@pytest.mark.needs_spark
def test_catalog_tables(score, spark, files):
    spark.sql("CREATE DATABASE marts")
    spark.read.parquet(str(files["input"])).write.saveAsTable("marts.customers")
    whole = {"input": "table:marts.customers", "output": "table:marts.scores"}
    score(**whole, where="customer_id < 100010")
    assert spark.table("marts.scores").count() == 10
    score(**whole, gate="rows<5", status=3)
    assert spark.table("marts.scores").count() == 10
    score(**whole, keep="plan")
    assert spark.table("marts.scores").select("plan").count() == 2000
    assert "overlaps" in score(**whole | {"output": "table:marts.customers"}, status=2).err
    assert "must not replace" in score(output="table:marts.customers", status=2).err

    for day in ("2024-01-01", "2024-01-02", "2024-01-02"):
        score(output="table:marts.daily", run_date=day)
    assert [row[1] for row in spark.table("marts.daily").groupBy("run_date").count().collect()] == [
        2000,
        2000,
    ]
    assert (
        "other columns"
        in score(output="table:marts.daily", run_date=day, keep="plan", status=2).err
    )
    assert {table.name for table in spark.catalog.listTables("marts") if not table.isTemporary} == {
        "customers",
        "scores",
        "daily",
    }


@pytest.mark.parametrize("dated", [{}, {"run_date": "2024-01-01"}])
@pytest.mark.needs_spark
def test_the_next_run_first_restores_an_output_left_aside(dated, score, spark, monkeypatch):
    name = f"restored_{len(dated)}"
    score(output=f"table:{name}", **dated)
    move = Swap._move
    with monkeypatch.context() as patch:
        patch.setattr(Swap, "_move", lambda self, a, b: move(self, a, b) if "_old" in b else 1 / 0)
        patch.setattr(Swap, "end", lambda self: self._staging.end(keep_files=True))
        score(output=f"table:{name}", status=1, **dated)
    next_day = {"run_date": "2024-01-02"} if dated else {}
    assert "Restoring" in score(output=f"table:{name}", model="missing", status=2, **next_day).err
    assert spark.table(name).count() == 2000


def test_a_partition_keeps_the_types_of_the_others(score, this_year, tmp_path):
    for day, value, status in (("01", 1.5, 0), ("02", 7, 0), ("03", "seven", 2)):
        this_year[:5].assign(extra=value).to_parquet(tmp_path / day)
        outcome = score(
            input=tmp_path / day, keep="extra", run_date=f"2024-01-{day}", status=status
        )
    assert "'extra' is string in this run and double" in outcome.err
    assert pd.read_parquet(tmp_path / "out/run_date=2024-01-02")["extra"].dtype == "float64"


@pytest.mark.parametrize("release", ["this", pytest.param("first", marks=pytest.mark.needs_spark)])
def test_a_users_file_among_the_scores_is_never_deleted(release, score, tmp_path):
    score()
    if release == "first":
        (tmp_path / "out/_LEAFCAL_FILES").unlink()
    (tmp_path / "out/part-time-staff.xlsx").touch()
    assert "holds 'part-time-staff.xlsx'" in score(status=2).err
    (tmp_path / "out/part-time-staff.xlsx").unlink()
    score()


@pytest.mark.parametrize("moment", ["scoring", "the swap"])
def test_a_file_that_is_saved_during_the_run_is_kept(moment, score, tmp_path, monkeypatch):
    (tmp_path / "out").mkdir()
    holder, name = (Writer, "count") if moment == "scoring" else (Swap, "_move")
    step = getattr(holder, name)

    def save_first(*arguments):
        if (tmp_path / "out").exists():
            (tmp_path / "out/notes.txt").write_text("mine")
        return step(*arguments)

    monkeypatch.setattr(holder, name, save_first)
    assert "holds 'notes.txt'" in score(if_exists="fail", status=2).err
    assert [path.name for path in tmp_path.rglob("*")] == ["out", "notes.txt"]


@pytest.mark.parametrize("route", ["udf", pytest.param("direct", marks=pytest.mark.jvm)])
def test_the_output_keeps_its_mode_and_group(route, score, tmp_path):
    group = max(os.getgroups() or [os.getgid()]) if os.geteuid() else 4321
    (output := tmp_path / "out").mkdir()
    os.chown(output, -1, group)
    output.chmod(0o2750)
    score(route=route)
    assert stat.S_IMODE(output.stat().st_mode) == 0o2750
    assert {path.stat().st_gid for path in (output, *output.iterdir())} == {group}


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["parquet", "csv", "json"])
def test_a_date_that_could_not_be_read_with_the_others_is_refused(kind, score):
    same, other = f"output.format={kind}", f"output.format={'tsv' if kind == 'csv' else 'orc'}"
    score(run_date="2024-01-01", set=same)
    assert "start a new output" in score(run_date="2024-01-02", set=other, status=2).err
    assert "same --prefix" in score(run_date="2024-01-02", set=same, prefix="a_", status=2).err
    score("--leaves", run_date="2024-01-02", set=same, keep="plan")


@pytest.mark.needs_spark
def test_a_table_takes_odd_nested_names_and_outlives_a_failure(
    score, spark, this_year, tmp_path, monkeypatch
):
    this_year.assign(address=[{"post code": 1}] * 2000).to_parquet(tmp_path / "in")
    given = {"input": tmp_path / "in", "output": "table:nested"}
    score(**given, keep="address")
    create = ExternalTable._create

    def refuse_new_columns(table, schema, **options):
        assert "plan" not in schema.names, "the catalog refuses"
        create(table, schema, **options)

    monkeypatch.setattr(ExternalTable, "_create", refuse_new_columns)
    score(**given, keep="plan", status=1)
    assert spark.table("nested").where("address.`post code` = 1").count() == 2000


@pytest.mark.needs_spark
def test_a_partition_with_a_location_of_its_own_is_refused(score, spark, tmp_path):
    score(output="table:moved", run_date="2024-01-01")
    spark.sql(
        f"ALTER TABLE moved ADD PARTITION (run_date = '2024-01-02') LOCATION '{tmp_path}/else'"
    )
    assert (
        f"lies at file:{tmp_path}/else"
        in score(output="table:moved", run_date="2024-01-02", status=2).err
    )


@pytest.mark.parametrize(
    ("mark", "output", "cause"),
    [
        ("t/_delta_log/0.json", "t/run_date=2024-01-01", "inside the Delta table"),
        ("t/metadata/v1.metadata.json", "t/data/day=1", "inside the Iceberg table"),
        ("t/notes.txt", "t/run_date={run_date}", "names a date's folder"),
    ],
)
def test_a_folder_that_readers_of_the_table_would_miss_is_refused(
    mark, output, cause, score, tmp_path
):
    (tmp_path / mark).parent.mkdir(parents=True)
    (tmp_path / mark).write_text("{}")
    assert cause in score(output=tmp_path / output, run_date="2024-01-01", status=2).err
    assert list(snapshot(tmp_path)) == [tmp_path / mark]


@pytest.mark.skipif(not os.path.ismount("/dev/shm"), reason="there is no mount point to try")
def test_a_mount_point_is_refused_before_any_scoring(score):
    outcome = score(output="/dev/shm", status=2)
    assert "is a mount point" in outcome.err
    assert "Scoring" not in outcome.err


@pytest.mark.parametrize(
    ("flags", "package"),
    [
        ({"set": "output.format=delta"}, "io.delta:delta-spark"),
        ({"output": "table:ice.db.scores"}, "iceberg-spark-runtime"),
        ({"input": "table:ice.db.feed"}, "iceberg-spark-runtime"),
        ({"output": "s3a://bucket/scores"}, "org.apache.hadoop:hadoop-aws"),
    ],
)
@pytest.mark.jvm
def test_a_missing_connector_is_named(flags, package, leafcal, files, tmp_path):
    assert package in leafcal("score", status=2, **files | {"output": tmp_path / "out"} | flags).err


@pytest.mark.slow
@pytest.mark.parametrize("dated", [{}, {"run_date": "2024-01-01"}])
@pytest.mark.needs_spark
def test_a_table_whose_location_holds_a_percent_sign(dated, score, spark, tmp_path):
    database = f"odd_{len(dated)}"
    spark.sql(f"CREATE DATABASE {database} LOCATION '{tmp_path}/a%20b c'")
    for _ in range(2):
        score(output=f"table:{database}.scores", **dated)
        assert spark.table(f"{database}.scores").count() == 2000
    assert [path.name for path in tmp_path.iterdir()] == ["a%20b c"]


@pytest.mark.needs_spark
def test_a_commit_that_the_table_does_not_show_is_taken_back(score, spark, monkeypatch, tmp_path):
    score(output="table:unseen", where="customer_id < 100010")
    monkeypatch.setattr(catalog, "folder_of_output", lambda *_: str(tmp_path / "elsewhere"))
    assert "but Spark sees 10" in score(output="table:unseen", status=1).err
    assert not (tmp_path / "elsewhere").exists()


@pytest.mark.slow
@pytest.mark.parametrize(
    "output", ["out", pytest.param("table:retiring", marks=pytest.mark.needs_spark)]
)
def test_a_model_can_be_retired(output, score, files, spark, tmp_path):
    both = [f"{name}={files['model']}" for name in "ab"]
    given = {"model": [], "output": output if ":" in output else tmp_path / output}
    score(models=both, run_date="2024-01-01", **given)
    score(models=both[0], run_date="2024-01-02", **given)
    score(models=both[0], run_date="2024-01-03", **given)
    reader = spark.read.option("mergeSchema", True)
    rows = reader.table("retiring") if ":" in output else reader.parquet(str(tmp_path / output))
    assert rows.selectExpr("count(a_probability)", "count(b_probability)").first() == (6000, 2000)


def test_nothing_is_written_into_an_input(score, leafcal, files, this_year, tmp_path):
    score(run_date="2024-01-01")
    (feed := tmp_path / "feed").mkdir()
    this_year.to_parquet(feed / "a.parquet")
    before = snapshot(tmp_path)
    training = {"input": feed, "label": "churned"}
    for command, flags in [
        ("history", {"input": tmp_path / "out", "report": "out"}),
        ("history", {"input": tmp_path / "out", "report": "out/_history"}),
        ("evaluate", files | {"input": feed, "report": "feed/report"}),
        ("evaluate", files | {"label_input": feed, "report": "feed"}),
        ("train", training | {"model": "feed/churn.model"}),
        ("calibrate", training | {"model": "feed/churn.model", "from": files["model"]}),
    ]:
        assert "overlaps" in leafcal(command, status=2, **flags).err
    assert snapshot(tmp_path) == before
    leafcal("evaluate", **files | {"input": feed, "report": "feed/_report"})


def test_a_bad_cell_is_no_outage_whatever_it_says(score, this_year, tmp_path):
    this_year.assign(note="Connection reset").to_parquet(tmp_path / "in")
    with_cast = {"input": tmp_path / "in", "where": "CAST(note AS int) > 0"}
    outcome = score(set="spark.sql.ansi.enabled=true", status=2, **with_cast)
    assert "Connection reset" in outcome.err
    (tmp_path / "in.json").write_text('{"age": 1}\n{"age": Connection reset\n')
    score(input=tmp_path / "in.json", status=2)


def test_a_bug_in_reading_is_not_blamed_on_the_input(score, monkeypatch):
    monkeypatch.setattr("calibration.tables.read.list_files", lambda *_: {}["bug"])
    assert "KeyError" in score(status=1).err


@pytest.mark.jvm
def test_settings_for_a_session_that_already_runs(score, spark, tmp_path):
    codec = "spark.sql.parquet.compression.codec"
    outcome = score(set=[f"{codec}=gzip", "spark.executor.memory=9g", "spark.hadoop.a=b"])
    assert spark.conf.get(codec) == "snappy"
    assert "do not apply: 'spark.executor.memory'\n" in outcome.err
    assert list(tmp_path.glob("out/*.gz.parquet"))


def test_a_timestamp_before_1900_is_written(score, this_year, tmp_path):
    born = pd.Timestamp("1850-01-01", tz="UTC")
    this_year.assign(born=born).to_parquet(tmp_path / "in", coerce_timestamps="us")
    score(input=tmp_path / "in", keep="born")
    assert set(pd.to_datetime(pd.read_parquet(tmp_path / "out")["born"], utc=True)) == {born}


@pytest.mark.parametrize(
    ("key", "value", "writer"),
    [
        ("parquet.bloom.filter.enabled", "true", "parquet-mr"),
        ("spark.sql.files.maxRecordsPerFile", "1000", "parquet-mr"),
        ("parquet.never.heard.of", "1", "parquet-mr"),
        ("spark.sql.parquet.filterPushdown", "false", "parquet-cpp"),
    ],
)
@pytest.mark.jvm
def test_workers_write_only_under_settings_that_they_know(
    key, value, writer, leafcal, files, configured, tmp_path
):
    with configured(key, value):
        assert leafcal("score", output=tmp_path / "out", **files).json["route"] == "direct"
    assert pq.read_metadata(next(tmp_path.glob("out/part-*"))).created_by.startswith(writer)


@pytest.mark.jvm
def test_no_plain_file_is_written_where_hadoop_would_encrypt(leafcal, files, spark, tmp_path):
    factory = "org.apache.parquet.crypto.keytools.PropertiesDrivenCryptoFactory"
    settings = {"parquet.crypto.factory.class": factory, "parquet.encryption.uniform.key": "k"}
    hadoop = spark.sparkContext._jsc.hadoopConfiguration()
    for key, value in settings.items():
        hadoop.set(key, value)
    try:
        outcome = leafcal("score", output=tmp_path / "out", status=1, **files)
    finally:
        for key in settings:
            hadoop.unset(key)
    assert "kms.client.class" in outcome.err  # Spark asks for the service that holds the keys
    assert not list(tmp_path.rglob("part-*"))
