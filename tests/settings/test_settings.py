"""Settings files, `--set` and gate rules."""

from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from calibration import InputError
from calibration.cli import yaml_file
from calibration.cli.commands import JOBS
from calibration.cli.gathering import KEYS, Settings
from calibration.measures import gates


def from_file(text, *assignments, command="train", **flags):
    content = text if isinstance(text, bytes) else text.encode()
    settings = Settings(yaml_file.read(content, "job.yaml"), assignments, flags)
    return settings.options(JOBS[command].options)


def test_flags_beat_set_which_beats_the_file():
    text = "seed: 1\nbins: 1\nlabel: a\nforest: {kind: xgboost, params: {eta: 1e-1}}"
    assignments = ("bins=2", "label=b", "forest.params.max_depth=3")
    options = from_file(text, *assignments, label="c", forest="lightgbm")
    assert (options.seed, options.bins, options.label, options.forest) == (1, 2, "c", "lightgbm")
    assert options.forest_params == {"eta": 0.1, "max_depth": 3}


def test_a_flag_sets_its_rival_in_the_file_aside():
    options = from_file("from: old", command="calibrate", score_column="s")
    assert (options.parent, options.score_column) == (None, "s")


def test_text_stays_as_it_was_typed():
    text = "positive: 007\nlabel: no\non: [id, month]\nrun-date: 2024-01-31\n"
    text += "input: in/{run_date}\nspark: {sql.ansi.enabled: false}"
    options = from_file(
        text, "input.options.sep=|", "input.options.a.b={x", "id=[a,b]", "where=d='{run_date}'"
    )
    assert (options.positive, options.label) == ("007", "no")
    assert (options.on, options.id) == (("id", "month"), ("a", "b"))
    assert (options.input.path, options.where) == ("in/2024-01-31", "d='2024-01-31'")
    assert options.input.options == {"sep": "|", "a.b": "{x"}
    assert options.spark == {"sql.ansi.enabled": "false"}


def test_another_commands_key_needs_no_run_date():
    assert from_file("output: out/{run_date}\nlabel: a").label == "a"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_as_windows_saves_it(encoding):
    assert from_file("label: né\r\nforest:\r\n  params:\r\n".encode(encoding)).label == "né"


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
@given(st.sampled_from([*JOBS]), st.sampled_from(KEYS), texts, texts)
def test_any_text_gives_a_value_or_an_input_error(command, key, text, other):
    for attempt in (
        lambda: from_file("", f"{key}={text}", other, command=command),
        lambda: from_file("", f"{key}={text}", command=command),
        lambda: from_file(f"{key}: {text}\n{other}", command=command),
    ):
        with suppress(InputError):
            assert isinstance(attempt(), JOBS[command].options)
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
    training = from_file("", f"holdout={typed}", f"tolerance={typed}")
    scoring = from_file("", f"reasons_above={typed}", command="score")
    assert training.holdout == training.tolerance == scoring.reasons_above == 0.07


def test_a_decimal_comma_is_told_the_way_out():
    with pytest.raises(InputError, match=r"holdout is '0,3'.\n.*a point for decimals"):
        from_file("", "holdout=0,3")


@pytest.mark.parametrize("command", ["score", "evaluate"])
def test_a_key_that_two_commands_declare_reaches_both(command):
    options = from_file("gate: rows>1\ngrades: deciles", command=command)
    assert (options.gate, options.grades) == (("rows>1",), "deciles")


@pytest.mark.parametrize("text", ["positive: [a, b]", "label: [a]", "over: {a: b}", "forest: [a]"])
def test_a_setting_of_one_value_takes_no_list(text):
    with pytest.raises(InputError, match="Give one value"):
        from_file(text)


def test_set_may_give_a_list_one_entry_at_a_time_but_no_entry_twice():
    options = from_file("", "models=a=old.model", "models=b=new.model", command="score")
    assert options.models == {"a": "old.model", "b": "new.model"}
    with pytest.raises(InputError, match=r"--set models\.a is given 2 times"):
        from_file("", "models=a=old.model", "models.a=new.model", command="score")
