"""Settings files, `--set` and gate rules."""

from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from calibration import InputError
from calibration.cli import yaml_file
from calibration.cli.gathering import KEYS, gather
from calibration.settings import gates
from calibration.settings.commands import Settings


def from_file(text, *assignments, **flags):
    content = text if isinstance(text, bytes) else text.encode()
    return gather(yaml_file.read(content, "job.yaml"), assignments, flags)


def test_flags_beat_set_which_beats_the_file():
    text = "seed: 1\nbins: 1\nlabel: a\nforest: {kind: xgboost, params: {eta: 1e-1}}\nfrom: old"
    settings = from_file(
        text,
        "bins=2",
        "label=b",
        "forest.params.max_depth=3",
        label="c",
        forest="lightgbm",
        score_column="s",
    )
    assert (
        settings.fitting.seed,
        settings.reporting.bins,
        settings.labels.label,
        settings.forest.forest,
    ) == (
        1,
        2,
        "c",
        "lightgbm",
    )
    assert settings.forest.forest_params == {"eta": 0.1, "max_depth": 3}
    assert (settings.parent, settings.score_column) == (None, "s")


def test_text_stays_as_it_was_typed():
    text = "positive: 007\nlabel: no\non: [id, month]\nrun-date: 2024-01-31\n"
    text += "input: in/{run_date}\nspark: {sql.ansi.enabled: false}"
    settings = from_file(
        text, "input.options.sep=|", "input.options.a.b={x", "id=[a,b]", "where=d='{run_date}'"
    )
    assert (
        settings.labels.positive,
        settings.labels.label,
        settings.labels.on,
        settings.labels.id,
    ) == (
        "007",
        "no",
        ("id", "month"),
        ("a", "b"),
    )
    assert (settings.input.path, settings.where) == ("in/2024-01-31", "d='2024-01-31'")
    assert settings.input.options == {"sep": "|", "a.b": "{x"}
    assert settings.spark == {"sql.ansi.enabled": "false"}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_as_windows_saves_it(encoding):
    assert from_file("label: né\r\nforest:\r\n  params:\r\n".encode(encoding)).labels.label == "né"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("sample: {max_row: 5}", "Did you mean 'sample.max_rows'"),
        ("seed: one", "Setting seed is 'one'"),
        ("label: a\nlabel: b", "Line 2 of job.yaml repeats a key"),
        ("forest:\n\tkind: x", "as YAML.*line 2"),
        ("- a", "key: value"),
        ("input: a/{run_date}", "holds {run_date}"),
        ("run_date: ../x", "2024-01-31"),
        ("a: " + "[" * 5000, "Too many levels"),
        ("a: &a [*a]", "Too many levels"),
        (
            "\n".join(f"k{n}: &k{n} [{f'*k{n - 1},' * 9 * (n > 0)} x]" for n in range(8)),
            "Too many values",
        ),
    ],
)
def test_a_bad_file_is_refused_with_the_cause(text, message):
    with pytest.raises(InputError, match=message):
        from_file(text)


fragments = st.sampled_from(
    [*KEYS, *"=.[]{}:,*&!'\"<> \n-_", "ece", "1e9", "9" * 5000, "{run_date}", "null"]
)
texts = st.lists(fragments | st.text(max_size=3), max_size=7).map("".join)


@settings(max_examples=600)
@given(st.sampled_from(KEYS), texts, texts)
def test_any_text_gives_a_value_or_an_input_error(key, text, other):
    for attempt in (
        lambda: from_file("", f"{key}={text}", other),
        lambda: from_file("", f"{key}={text}"),
        lambda: from_file(f"{key}: {text}\n{other}"),
    ):
        with suppress(InputError):
            assert isinstance(attempt(), Settings)
    with suppress(InputError):
        assert gates.parse([text], ["ece"], [], {})[0].metric == "ece"


def test_a_key_that_is_set_twice_is_refused():
    with pytest.raises(InputError, match="--set seed is given 2 times"):
        from_file("seed: 1", "seed=2", "seed=3")


@pytest.mark.parametrize("text", ["where:", "where: ' '", "where: # day = 1", "holdout-where:"])
def test_an_empty_condition_is_refused(text):
    with pytest.raises(InputError, match="where is empty"):
        from_file(text)


def test_a_flag_fills_a_files_empty_condition():
    assert from_file("where:", where="day = 1").where == "day = 1"


@pytest.mark.parametrize("text", ["accept: feed:fee", "accept: [feed:fee]", "accept:\n- feed: fee"])
def test_a_check_is_accepted_however_yaml_reads_its_colon(text):
    assert from_file(text).accept == ("feed:fee",)


@pytest.mark.parametrize("typed", ["0.07", " .07", "7e-2", "7%", "7.0 %"])
def test_a_share_as_people_type_it(typed):
    keys = ("holdout", "tolerance", "reasons_above")
    given = gather({}, [f"{key}={typed}" for key in keys], {})
    assert given.holdout.share == given.reporting.tolerance == given.columns.reasons_above == 0.07


def test_a_decimal_comma_is_told_the_way_out():
    with pytest.raises(InputError, match=r"holdout is '0,3'.\n.*a point for decimals"):
        gather({}, ["holdout=0,3"], {})


def test_a_key_that_two_commands_declare_reaches_both():
    settings = gather({}, [], {"gate": ["rows>1"], "grades": "deciles"})
    assert settings.reporting.gate == ("rows>1",)
    assert settings.columns.grades == settings.reporting.grades == "deciles"


@pytest.mark.parametrize("text", ["positive: [a, b]", "label: [a]", "over: {a: b}", "forest: [a]"])
def test_a_setting_of_one_value_takes_no_list(text):
    with pytest.raises(InputError, match="Give one value"):
        from_file(text)
