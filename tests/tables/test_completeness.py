"""Part of a feed never replaces the whole: the check `partial`, backups, and files that change."""

import os

import pandas as pd
import pytest
from pyspark.errors import AnalysisException

import calibration
from calibration import GateError, InputError
from calibration.storage import Entry
from calibration.tables.location import ExpectedColumns, Location
from calibration.tables.publish.writer import Writer
from calibration.tables.read import from_frame, read
from calibration.tables.read.file_system.refusals import refuse_backups
from calibration.tables.read.listing import files_of

DATA = pd.DataFrame({"x": [1, 2]}).to_parquet()
WRITING, PASSED_OVER = "still being written", "would pass over"


def lay_out(folder, names):
    """A name that ends in / is an empty folder, and one that ends in ! a file of no bytes."""
    for name in names:
        path = folder / name.rstrip("!")
        (path if name.endswith("/") else path.parent).mkdir(parents=True, exist_ok=True)
        if not name.endswith("/"):
            content = b"x\n1\n" if ".csv" in name else DATA
            path.write_bytes(b"" if name.endswith("!") else content)


def evidence(source):
    return source.flaws.partial.evidence if source.flaws.partial else ""


@pytest.fixture
def found(spark, tmp_path):
    def run(names, path="", where=None):
        lay_out(tmp_path, names)
        return evidence(read(spark, Location(str(tmp_path / path)), ExpectedColumns(), where))

    return run


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("_temporary/0/", WRITING),
        (".spark-staging-7/_temporary/0/task/part-1.parquet", WRITING),
        (".hive-staging_hive_2025/-ext-10000/000000_0", WRITING),
        ("b.parquet._COPYING_", WRITING),
        (".part-0-1.inprogress.a7", WRITING),
        ("_started_12!", WRITING),
        ("part-1.snappy.parquet!", WRITING),
        ("_eu.parquet", PASSED_OVER),
        (".eu.parquet", PASSED_OVER),
        ("_late/b.parquet", PASSED_OVER),
    ],
)
def test_each_sign_of_a_partial_input_is_found(name, words, found):
    assert words in found(["a.parquet", name])


def test_what_tools_leave_beside_whole_data_is_no_sign(found):
    names = [
        *("a.parquet", "._a.parquet", "_metadata", "_manifest.csv", "done!", "_empty.parquet!"),
        *("_started_12!", "_committed_12", "_impala_insert_staging/", "_temporary/0/", "_SUCCESS!"),
        *(".hive-staging_7/-ext-10000/_SUCCESS!", ".Trash/b.parquet", "_checkpoints/b.parquet"),
        *("_leafcal/run-1/new/part-0.parquet", "_scores/_LEAFCAL", "_scores/part-0.parquet"),
    ]
    assert not found(names)


def test_a_report_beside_csv_files_is_no_data(found):
    assert not found(["a.csv", "_report/grades.csv", "_report/report.html"])
    assert PASSED_OVER in found(["_eu.csv"])


@pytest.mark.parametrize(("name", "words"), [("_temporary/", WRITING), ("_b.parquet", PASSED_OVER)])
def test_a_glob_hides_no_sign(name, words, found):
    assert not found(["a.parquet", name], "a.parquet")
    assert words in found([], "*.parquet")


@pytest.mark.parametrize(
    "name", ["day=2/_temporary/", "_temporary/0/task/day=2/b.parquet", "day=2/_eu.parquet"]
)
def test_only_the_chosen_partitions_count(name, found):
    assert not found(["day=1/a.parquet", "day=2/a.parquet", name], where="day = 1 AND x > 0")
    assert found([], where="day = 2")


@pytest.mark.parametrize(
    ("late", "is_partial"),
    [
        (["b.parquet", "_SUCCESS!"], True),
        (["b.parquet"], False),  # files land one by one, and no job commits them
    ],
)
def test_a_job_that_commits_while_spark_lists_is_noticed(
    late, is_partial, found, tmp_path, monkeypatch
):
    def list_and_then_commit(frame):
        paths = files_of(frame)
        lay_out(tmp_path, late)
        return paths

    monkeypatch.setattr("calibration.tables.read.listing.files_of", list_and_then_commit)
    assert (WRITING in found(["a.parquet"])) == is_partial


@pytest.mark.needs_spark
def test_a_catalog_table_a_view_and_a_dataframe_are_looked_into(spark, tmp_path):
    lay_out(tmp_path, ["day=1/a.parquet", "day=2/a.parquet", "day=3/a.parquet"])
    spark.sql(
        f"CREATE TABLE growing (x long, day int) USING parquet PARTITIONED BY (day) "
        f"LOCATION '{tmp_path}'"
    )
    spark.catalog.recoverPartitions("growing")
    spark.sql("CREATE TEMPORARY VIEW second_day AS SELECT * FROM growing WHERE day = 2")
    lay_out(tmp_path, ["day=2/_eu.parquet", "day=3/late/b.parquet", "_temporary/day=4/b.parquet"])

    def of_table(name, where=None):
        return evidence(read(spark, Location(f"table:{name}"), ExpectedColumns(), where))

    assert not of_table("growing", "day = 1")
    assert "_eu.parquet" in of_table("growing", "day = 2")
    assert "late/b.parquet" in of_table("growing", "day = 3")
    assert WRITING in of_table("growing", "day = 4")
    assert "_eu.parquet" in of_table("second_day")
    assert "_eu.parquet" in evidence(from_frame(spark.read.parquet(f"{tmp_path}/day=2"), None))
    assert not evidence(from_frame(spark.read.parquet(f"{tmp_path}/day=[12]").limit(1), None))


@pytest.mark.parametrize(
    "name",
    [
        *("a.csv.bak", "a.csv~", "b.csv.tmp", "b.csv.part", "~$a.csv", "a.csv.1", "a.csv.gz"),
        *("a - Copy.csv", "a copy 2.csv", "Copy of a.csv", "a_backup.csv", "a (1).csv"),
    ],
)
def test_a_backup_is_refused_by_name(name):
    with pytest.raises(InputError, match="named like a backup") as refusal:
        refuse_backups([Entry(f"in/{one}", False, 0, 9) for one in ("a.csv", name)])
    assert f"in/{name}" in str(refusal.value)


def test_other_names_are_data():
    names = ["a.csv", "a (1).csv", "b_old.csv", "a_gold.csv", "0.part", "c.csv.1", "c.csv.2"]
    refuse_backups([Entry(f"in/{name}", False, 0, size) for size, name in enumerate(names)])


def test_a_backup_counts_only_in_a_chosen_folder(found):
    assert not found(["day=1/a.csv", "day=2/a.csv", "day=2/a.csv.bak"], where="day = 1")
    with pytest.raises(InputError, match=r"a\.csv\.bak"):
        found([], where="day = 2")


@pytest.fixture
def feed(this_year, tmp_path):
    (tmp_path / "feed").mkdir()
    this_year.to_parquet(tmp_path / "feed/a.parquet")
    return tmp_path / "feed"


@pytest.mark.slow
def test_a_partial_night_is_stopped_and_the_old_scores_stay(leafcal, files, feed, tmp_path):
    def score(*flags, day="2025-01-01", **more):
        places = {"input": feed, "model": files["model"], "output": tmp_path / "out"}
        return leafcal("score", *flags, run_date=day, **places, **more)

    score()
    stopped = score(where="customer_id < 100999", status=3)
    assert "999 rows, and would replace the scores of 2,000 rows" in stopped.err
    assert "--accept partial" in stopped.err
    assert len(pd.read_parquet("out")) == 2000
    score(where="customer_id < 101000")
    score(where="customer_id < 100003", day="2025-01-02")  # one date is not set against another
    assert score(where="customer_id < 100003", accept="partial").json["checks"][0]["accepted"]
    assert score("--allow-empty", where="false").json["checks"] == []

    (feed / "_temporary").mkdir()
    assert WRITING in score(day="2025-01-03", status=3).err
    assert calibration.history(tmp_path / "out")["failed_gates"].tolist() == [
        "",
        "",
        "check partial",
    ]


def test_each_job_meets_an_unfinished_input_in_its_own_way(
    leafcal, spark, model, files, feed, this_year, tmp_path
):
    (feed / "_temporary").mkdir()
    with pytest.raises(GateError, match="accept='partial'"):
        calibration.publish(feed, model, tmp_path / "out")
    assert [one["check"] for one in calibration.drift(feed, model)["checks"]] == ["partial"]
    with pytest.warns(UserWarning, match=WRITING):
        calibration.score(str(feed), model)
    labels = {"label_input": feed, "unlabelled": "negative"}
    assert "check labels" in leafcal("evaluate", report="r", status=2, **files, **labels).err


@pytest.mark.parametrize("name", ["rows.parquet", "rows.csv"])
def test_a_file_that_is_replaced_during_the_run_is_worth_a_retry(
    name, leafcal, files, this_year, tmp_path, monkeypatch
):
    def save(rows, path):
        rows.to_csv(path, index=False) if "csv" in name else rows.to_parquet(path)

    save(this_year[:500], tmp_path / name)
    save(this_year, tmp_path / "aside")
    write = Writer.write

    def replace_first(*arguments):
        os.replace(tmp_path / "aside", tmp_path / name)
        return write(*arguments)

    monkeypatch.setattr(Writer, "write", replace_first)
    places = {"input": tmp_path / name, "model": files["model"], "output": tmp_path / "out"}
    assert "changed while it was being read" in leafcal("score", status=1, **places).err
    assert not (tmp_path / "out").exists()


@pytest.mark.needs_spark
def test_a_frame_is_not_published_by_a_server_that_insists_on_skipping_files(
    spark, model, feed, configured, monkeypatch, tmp_path
):
    def refuse(self, key, value):
        raise AnalysisException(f"[CONFIG_NOT_AVAILABLE] {key} is not available.")

    rows = spark.read.parquet(str(feed))
    with configured("spark.sql.files.ignoreCorruptFiles", "true"), monkeypatch.context() as patch:
        patch.setattr(type(spark.conf), "set", refuse)
        with pytest.raises(InputError, match=r"refuses to turn off .*ignoreCorruptFiles"):
            calibration.publish(rows, model, tmp_path / "out")
        assert calibration.publish(feed, model, tmp_path / "out")["rows"] == rows.count()


@pytest.mark.slow
@pytest.mark.jvm
def test_a_damaged_file_is_refused_whatever_the_cluster_ignores(
    spark, model, feed, configured, tmp_path
):
    columns = ", ".join(map(" ".join, spark.read.parquet(str(feed)).dtypes))
    spark.sql(f"CREATE EXTERNAL TABLE cut ({columns}) STORED AS PARQUET LOCATION '{feed}'")
    spark.sql("CREATE VIEW over_cut AS SELECT * FROM cut")
    # The session has listed the table's files by now, and must be made to look again.
    (feed / "b.parquet").write_bytes((feed / "a.parquet").read_bytes()[:-20])
    with configured("spark.sql.files.ignoreCorruptFiles", "true"):
        for name in ("table:over_cut", "table:cut"):
            with pytest.raises(InputError, match=r"b\.parquet"):
                calibration.publish(name, model, tmp_path / "out")
        assert spark.conf.get("spark.sql.files.ignoreCorruptFiles") == "true"
        with pytest.raises(InputError, match="ignoreCorruptFiles"):
            calibration.score("table:over_cut", model)
