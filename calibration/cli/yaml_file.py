"""YAML settings, read as text. The setting decides the type: `yes` and `007` stay as typed.

PyYAML parses, but its loaders cannot do the rest. `safe_load` reads `no` as False and `007` as 7;
`BaseLoader` has no null; and both let the last of two equal keys win in silence, and expand an
alias without limit. So the values are built here, from its nodes.
"""

import itertools
import re
from collections.abc import Iterator

import yaml

from calibration import limits
from calibration.errors import InputError, shown
from calibration.spelling import NUMBER

_NULLS = ("", "~", "null", "Null", "NULL")


def parse(content: bytes | str, name: str) -> object:
    """Read YAML as dicts, lists, text and None. Size and nesting are checked before building."""
    try:
        depth = 0
        for count, event in enumerate(yaml.parse(content, yaml.BaseLoader)):
            depth += isinstance(event, yaml.CollectionStartEvent)
            depth -= isinstance(event, yaml.CollectionEndEvent)
            _check_size(depth, count, name)
        node = yaml.compose(content, yaml.BaseLoader)
    except yaml.YAMLError as error:
        # Without the quoted line, which may hold a secret.
        without_lines = re.sub(
            r'in "<.*?>", (line \d+, column \d+):\n.*\n *\^', r"at \1", str(error)
        )
        fault = " ".join(without_lines.split())
        raise InputError(
            f"Cannot read {name} as YAML: {fault[:300]}\n"
            "Look there and in the line above for a tab, a no-break space or a missing quote."
        ) from None
    if node is None:
        return None
    return _built(node, 0, itertools.count(), name)


def read(content: bytes, name: str) -> dict[str, object]:
    """Read a settings file. `name` is its path, for messages."""
    settings = parse(content, name) or {}
    if not isinstance(settings, dict):
        raise InputError(f"{name} must hold lines of the form `key: value`.")
    return settings


def _check_size(depth: int, count: int, name: str) -> None:
    """Refuse a file whose nesting `depth` or `count` of values is past its limit."""
    limits.check(depth, limits.SETTINGS_DEPTH, f"levels of nesting in {name}", "Flatten it.")
    limits.check(count, limits.SETTINGS_VALUES, f"values in {name}", "Shorten it.")


def _built(node: yaml.Node, depth: int, counter: Iterator[int], name: str) -> object:
    """Build a node's value. `counter` counts the values of the whole file."""
    _check_size(depth, next(counter), name)  # again, as an alias can repeat or hold itself
    if isinstance(node, yaml.ScalarNode):
        return None if node.style is None and node.value in _NULLS else node.value
    if isinstance(node, yaml.SequenceNode):
        return [_built(item, depth + 1, counter, name) for item in node.value]
    mapping: dict[str, object] = {}
    for key, value in node.value:
        if not isinstance(key.value, str) or key.value in mapping:
            raise InputError(
                f"Line {key.start_mark.line + 1} of {name} repeats a key, or has no plain one: "
                f"{shown(key.value)}.\nGive each key once, and quote text that starts with a brace."
            )
        mapping[key.value] = _built(value, depth + 1, counter, name)
    return mapping


def as_items(value: object) -> object:
    """Read text such as `[shop,customer]` as a list. Any other value passes."""
    if isinstance(value, str) and re.fullmatch(r"\[.*\]", value):
        return parse(value, shown(value))
    return value


def as_typed(value: object) -> object:
    """Give a library's setting the type that its spelling suggests. To YAML, 1e-3 is text.

    >>> as_typed(["1e-3", "7", "True", "sqrt", "None", "{0: 1, 1: 5}"])
    [0.001, 7, True, 'sqrt', None, {0: 1, 1: 5}]
    """
    if isinstance(value, str) and value.startswith(("[", "{")):
        return _typed(parse(value, shown(value)))
    if isinstance(value, list):
        return [as_typed(item) for item in value]
    return _typed(value)


def _typed(value: object) -> object:
    """Convert each text in a value to the number, boolean or None that it spells, if any."""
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
    if value == "None":  # in lower case it is a value of some libraries
        return None
    return words.get(text, value)
