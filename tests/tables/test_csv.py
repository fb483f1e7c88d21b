"""CSV as it is saved gives the clean file's table, or a message that names the cause."""

import gzip

import pytest

from calibration import InputError
from calibration.tables.location import ExpectedColumns, Location
from calibration.tables.read import read

CLEAN = "id,age,fee,plan,y\n007,31,1.5,a,yes\n008,,20.25,b c,no\n009,45,3,NA,no\n"
ROWS = [
    ("007", 31, 1.5, "a", "yes"),
    ("008", None, 20.25, "b c", "no"),
    ("009", 45, 3.0, "NA", "no"),
]
HEADER, *LINES = CLEAN.splitlines(keepends=True)
BODY = "".join(LINES)


@pytest.fixture
def table(spark, tmp_path):
    def run(content, name="rows.csv", where=None, **settings):
        for file, text in (content if isinstance(content, dict) else {name: content}).items():
            data = text if isinstance(text, bytes) else text.encode()
            (tmp_path / file).parent.mkdir(exist_ok=True)
            (tmp_path / file).write_bytes(gzip.compress(data) if file.endswith(".gz") else data)
        path = tmp_path if isinstance(content, dict) else tmp_path / name
        names = () if "header" in settings.get("options", {}) else ("id", "y")
        return read(
            spark, Location(str(path), **settings), ExpectedColumns(names, ("id",), True), where
        ).frame

    return run


def each_line(change):
    return "".join(change(n, line) + "\n" for n, line in enumerate(CLEAN.splitlines()))


SAVED = {
    "clean": CLEAN,
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "tabs, a BOM and CRLF": "\ufeff" + CLEAN.replace(",", "\t").replace("\n", "\r\n"),
    "bars and CR": CLEAN.replace(",", "|").replace("\n", "\r"),
    "a BOM before quotes": "\ufeff"
    + each_line(lambda _, line: '"' + line.replace(",", '","') + '"'),
    "spaces round values": CLEAN.replace(",", " , "),
    "empty rows": "\n" + HEADER + ",,,,\n" + BODY + "\n  \n,,,,",
    "titles": "Customers, March\n\nExported by the CRM,,,,\n" + CLEAN,
    "notes with numbers": "Report,Sales,Sales,Sales,\n,2022,2023,2024,\n" + CLEAN,
    "a second header": ",X1,X2,X3,Y1\n" + CLEAN,
    "an index and a trailing separator": each_line(lambda n, line: f"{n or ''},{line},"),
    "words for missing": CLEAN.replace("008,", "008,?"),
    "joined files": CLEAN.replace(LINES[2], HEADER + LINES[2]),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_file_as_it_is_saved(form, table):
    frame = table(SAVED[form], "rows [1].csv.gz" if "BOM" in form else "rows.csv")
    assert frame.dtypes == [
        ("id", "string"),
        ("age", "bigint"),
        ("fee", "double"),
        ("plan", "string"),
        ("y", "string"),
    ]
    assert frame.collect() == ROWS


def test_excels_unicode_text_is_read_once_its_encoding_is_named(table):
    saved = CLEAN.replace(",", "\t").replace("\n", "\r\n").encode("utf-16")
    with pytest.raises(InputError, match=r"input\.options\.encoding=.*UTF-16"):
        table(saved)
    assert table(saved, options={"encoding": "UTF-16"}).collect() == ROWS


def test_quotes_and_line_breaks_even_past_the_head(table):
    note = ' say "hi",\nthen go'
    rows = table(CLEAN + LINES[0] * 100 + '010,1,1," say ""hi"",\nthen go",no\n').collect()
    assert (len(rows), rows[-1]["plan"]) == (104, note)


def test_files_of_a_folder_may_order_their_columns_otherwise(table):
    other = "Y;PLAN;FEE;AGE;ID\nno;z;2,5;9;010\n"
    frame = table({"day=1/a.csv": CLEAN, "day=2/b.csv": other, "day=2/empty.csv": ""})
    assert sorted(frame.collect()) == [*((*row, 1) for row in ROWS), ("010", 9, 2.5, "z", "no", 2)]


def test_a_partition_that_is_not_asked_for_is_not_checked(table):
    frame = table({"day=1/a.csv": CLEAN + "cut,short\n", "day=2/b.csv": CLEAN}, where="day = 2")
    assert frame.collect() == [(*row, 2) for row in ROWS]


def test_a_wide_table_with_empty_rows(table):
    names = ["id", "y", *(f"x{n}" for n in range(300))]
    frame = table("\n".join([",".join(names), "," * 301, ",".join(["1"] * 302)]))
    assert frame.where("x7 = 1").collect() == [(1,) * 302]


def test_a_glob_passes_over_hidden_files(spark, tmp_path):
    (tmp_path / "_SUCCESS").touch()
    (tmp_path / "part-0.csv").write_text(CLEAN)
    assert read(spark, Location(f"{tmp_path}/*"), ExpectedColumns(), None).frame.count() == 3


def test_digits_come_out_as_they_went_in(table):
    rows = table(
        f"id,big,huge,phone,y\n1.10,{2**63 - 1},{2**63},+4912,1\n1.1,-5,1,+1,0\n"
    ).collect()
    assert rows[0] == ("1.10", 2**63 - 1, str(2**63), "+4912", 1)


@pytest.mark.parametrize(
    ("content", "settings", "first"),
    [
        ("|title\n" + BODY, {"options": {"header": "false"}}, ROWS[0]),
        (HEADER + CLEAN.replace("age", "years"), {"skip_rows": 1}, ROWS[0]),
        (
            CLEAN.replace(",a,", ",é,").encode("latin-1"),
            {"options": {"encoding": "ISO-8859-1"}},
            ("007", 31, 1.5, "é", "yes"),
        ),
        (CLEAN.encode("utf-16"), {"options": {"encoding": "UTF-16"}}, ROWS[0]),
        ("id;fee;y\n1;1,234;0\n", {"decimal": "."}, (1, 1234.0, 0)),
        ("id;fee;tax;y\n1;1.234;0,5;0\n", {"decimal": ","}, (1, 1234.0, 0.5, 0)),
        ("id;fee;tax;y\n1;1,234;0,5;0\n", {}, (1, 1.234, 0.5, 0)),
        ("id;fee;tax;y\n1;1.234;0.5;0\n", {}, (1, 1.234, 0.5, 0)),
        ('id,fee,tax,y\n1,"1,234",0.5,0\n', {}, (1, 1234.0, 0.5, 0)),
        ('id,fee,y\n1,"1,234.5",0\n', {}, (1, 1234.5, 0)),
        ("id;fee;tax;y\n1;1\u00a0234,5;-2 000\u202f000,25;0\n", {}, (1, 1234.5, -2000000.25, 0)),
        ("id;phone;y\n1;123 456 789;0\n", {}, (1, "123 456 789", 0)),
        ("id,fee,y\n1,-,0\n2,3,1\n", {"missing": ("-",)}, (1, None, 0)),
    ],
)
def test_settings_settle_what_a_file_cannot(content, settings, first, table):
    assert table(content, **settings).first() == first


def test_a_column_that_is_not_used_has_no_say_in_a_decimal_mark(spark, tmp_path):
    (path := tmp_path / "rows.csv").write_text('rate,tags\n3.125,"1,5"\n')
    assert (
        read(spark, Location(str(path)), ExpectedColumns(("rate",)), None).frame.first()[0] == 3.125
    )


@pytest.mark.parametrize("keep", ["named", "all"])
def test_kept_codes_stay_as_written_and_kept_numbers_stay_numbers(keep, spark, tmp_path):
    header = "version,batch,long,tags,amount,tiny,count"
    lines = ['1.10,12E3,1234567890123456789.5,"1,5",20.25,1e-05,7', "1.1,7,1.5,2,3.0,0.5,8"]
    (path := tmp_path / "rows.csv").write_text("\n".join([header, *lines]))
    expected = ExpectedColumns.for_scores([], [], header.split(",") if keep == "named" else [])
    assert read(spark, Location(str(path)), expected, None).frame.collect() == [
        ("1.10", "12E3", "1234567890123456789.5", "1,5", 20.25, 0.00001, 7),
        ("1.1", "7", "1.5", "2", 3.0, 0.5, 8),
    ]


def test_dates_in_a_given_pattern(table):
    frame = table("id,day,y\n1,01/02/2024,0\n", options={"dateFormat": "dd/MM/yyyy"})
    assert str(frame.first()["day"]) == "2024-02-01"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (
            CLEAN + "010,1\n011,1,2,a,no,extra\n",
            r"2 rows with other than 5 fields.*'010,1'.*rows\.csv",
        ),
        (CLEAN + '010,1,2,a,"no\n' + BODY, "quote open"),
        ("id;fee;y\n1;1,234;0\n", r"'fee'.*input\.decimal"),
        ("id;fee;tags;y\n1;3.125;1,5;0\n", r"'fee'.*input\.decimal"),
        ('id,fee,tags,y\n1,"3,125","1,5",0\n', r"'fee'.*input\.decimal"),
        ("id,a,A,y\n1,2,3,0\n", "'a' more than once"),
        (CLEAN.replace(",a,", ",é,").encode("latin-1"), r"not UTF-8.*input\.options\.encoding"),
        ((CLEAN + BODY * 9000 + "1,1,1,é,no\n").encode("latin-1"), "not UTF-8"),
        ({"a.csv": CLEAN, "b.csv": "id,age,y\n1,2,no\n"}, "b.csv lacks the column 'fee'"),
        ("id,fee,y\n1,2,0\nTotal,2,\n", "row of totals"),
        ("id,fee,y\nA-1,2,0\nB-2,3,1\nTOTAL,5,1\n", "row of totals"),
        ("plan,id,fee,y\na,A-1,2,0\n,Grand total,2,0\n\n", "row of totals"),
        ("", "is empty"),
    ],
    ids=range(13),
)
def test_what_cannot_be_read_right_is_refused(content, message, table):
    with pytest.raises(InputError, match=f"(?s){message}"):
        table(content)


def test_a_category_named_total_is_data(table):
    assert table("plan,id,y\nTotal,1,0\nBasic,2,1\nSum,3,1\nTotal,4,1\n").count() == 4


MANY = HEADER + "".join(f'c{n},{n % 90},{n}.5,"a,{n % 3}",no\n' for n in range(10_050))


@pytest.mark.parametrize(
    ("late", "types", "last"),
    [
        ("z,NA,7,b,no\n\n,,,,\nid,age,fee,plan,y\n", "bigint double", ("z", None, 7.0, "b", "no")),
        ('z,1.5,"1,234.5","b ""c""",no\n', "double double", ("z", 1.5, 1234.5, 'b "c"', "no")),
        ("z,007,much,b,no", "string string", ("z", "007", "much", "b", "no")),
    ],
)
@pytest.mark.slow
def test_a_value_far_down_a_file_still_decides_its_columns_type(table, late, types, last):
    frame = table(MANY + late)
    assert [kind for _, kind in frame.dtypes[1:3]] == types.split()
    rows = frame.collect()
    assert (len(rows), tuple(rows[-1])) == (10_051, last)


@pytest.mark.slow
def test_a_code_or_a_word_for_missing_far_down_a_file_counts(spark, tmp_path):
    (path := tmp_path / "rows.csv").write_text("version,n\n" + "1.5,1\n" * 30_000 + "1.10,-999\n")
    kept = read(spark, Location(str(path)), ExpectedColumns.for_scores([], [], []), None)
    assert kept.frame.tail(1) == [("1.10", -999)]
    missing = read(spark, Location(str(path), missing=("-999",)), ExpectedColumns(), None)
    assert missing.frame.tail(1) == [(1.1, None)]


@pytest.mark.parametrize(
    ("late", "cause"),
    [
        (b"z,1,2,5,b,no\n", "1 row with other than 5 fields"),
        (b" Total ,1,2.5,,\n", "a row of totals"),
        (b"z,1,2.5,caf\xe9,no\n", "is not UTF-8"),
    ],
)
@pytest.mark.slow
def test_a_fault_far_down_a_file_is_still_found(table, late, cause):
    with pytest.raises(InputError, match=cause):
        table((MANY + MANY.removeprefix(HEADER)).encode() + late)


def test_files_that_begin_with_the_same_comment_keep_their_own_headers(table):
    same = ",".join(f"c{index}" for index in range(12))
    zeros = ",".join("0" * 12)
    files = {
        "a.csv": f"# export\n{same},id,y\n{zeros},a,1\n",
        "b.csv": f"# export\n{same},y,id\n{zeros},0,b\n",
    }
    rows = table(files, options={"comment": "#"}).select("id", "y").collect()
    assert sorted(map(tuple, rows)) == [("a", 1), ("b", 0)]
