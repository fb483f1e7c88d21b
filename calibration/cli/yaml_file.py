"""YAML settings, read as text. The setting decides the type: `yes` and `007` stay as typed.

PyYAML parses, but its loaders cannot do the rest. `safe_load` reads `no` as False and `007` as 7;
`BaseLoader` has no null; and both let the last of two equal keys win in silence, and expand an
alias without limit. So the values are built here, from its nodes.
"""

import re
from collections.abc import Iterator
from typing import Any

import yaml

from calibration import limits
from calibration.errors import InputError, shown
from calibration.spelling import NUMBER

_NULLS = ("", "~", "null", "Null", "NULL")


def parse(content: bytes | str, name: str) -> Any:
    """Mappings, lists, text and None. Size and nesting are bounded before anything is built."""
    try:
        depth = 0
        for count, event in enumerate(yaml.parse(content, yaml.BaseLoader)):
            depth += isinstance(event, yaml.CollectionStartEvent)
            depth -= isinstance(event, yaml.CollectionEndEvent)
            _check(depth, count, name)
        node = yaml.compose(content, yaml.BaseLoader)
    except yaml.YAMLError as error:
        # Without the quoted line, which may hold a secret.
        said = re.sub(r'in "<.*?>", (line \d+, column \d+):\n.*\n *\^', r"at \1", str(error))
        fault = " ".join(said.split())
        raise InputError(f"Cannot read {name} as YAML: {fault[:300]}") from None
    return node and _value(node, 0, iter(range(limits.SETTINGS_VALUES + 2)), name)


def read(content: bytes, name: str) -> dict[str, Any]:
    settings = parse(content, name) or {}
    if not isinstance(settings, dict):
        raise InputError(f"{name} must hold lines of the form `key: value`.")
    return settings


def _check(depth: int, count: int, name: str) -> None:
    limits.check(depth, limits.SETTINGS_DEPTH, f"levels of nesting in {name}", "Flatten it.")
    limits.check(count, limits.SETTINGS_VALUES, f"values in {name}", "Shorten it.")


def _value(node: yaml.Node, depth: int, counter: Iterator[int], name: str) -> Any:
    _check(depth, next(counter), name)  # again, as an alias can repeat or hold itself
    if isinstance(node, yaml.ScalarNode):
        return None if node.style is None and node.value in _NULLS else node.value
    if isinstance(node, yaml.SequenceNode):
        return [_value(item, depth + 1, counter, name) for item in node.value]
    mapping: dict[str, Any] = {}
    for key, value in node.value:
        if not isinstance(key.value, str) or key.value in mapping:
            raise InputError(
                f"Line {key.start_mark.line + 1} of {name} repeats a key, or has no plain one: "
                f"{shown(key.value)}.\nGive each key once, and quote text that starts with a brace."
            )
        mapping[key.value] = _value(value, depth + 1, counter, name)
    return mapping


def as_items(value: Any) -> Any:
    """A list setting takes one value, or several: `--set id=[shop,customer]`."""
    if isinstance(value, str) and re.fullmatch(r"\[.*\]", value):
        return parse(value, shown(value))
    return [value] if isinstance(value, str) else value


def as_typed(value: Any) -> Any:
    """A library's setting, whose type only its spelling can tell. To YAML, 1e-3 would be text.

    >>> as_typed(["1e-3", "7", "True", "sqrt", "None", "{0: 1, 1: 5}"])
    [0.001, 7, True, 'sqrt', None, {0: 1, 1: 5}]
    """
    if isinstance(value, str) and value.startswith(("[", "{")):
        return _typed(parse(value, shown(value)))
    return [as_typed(item) for item in value] if isinstance(value, list) else _typed(value)


def _typed(value: Any) -> Any:
    if isinstance(value, list):
        return [_typed(item) for item in value]
    if isinstance(value, dict):
        return {_typed(key): _typed(item) for key, item in value.items()}
    text = str(value).strip().lower()
    if re.fullmatch(r"[+-]?[0-9][0-9_]{0,18}(?<!_)", text) and "__" not in text:
        return int(text)
    if len(text) < 100 and re.fullmatch(NUMBER, text):
        return float(text)
    words = {"true": True, "yes": True, "false": False, "no": False, "null": None}
    return None if value == "None" else words.get(text, value)
