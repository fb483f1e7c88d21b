"""Keep keys and passwords out of what a command prints, whichever library's message holds them."""

import os
import re
from collections.abc import Mapping

_SECRET_NAME = re.compile(
    r"(?i)secret|password|passwd|token|credential(?!s.provider)|(access|account|encryption).key"
)
_VARIABLES = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")
_IN_A_URI = re.compile(r"(?<=://)[^/\s:@]+:[^\s@]+(?=@)|(?i:(?<=password=))[^\s;&]+")
_SHORTEST = 6  # hiding a shorter text wherever it stands would garble the message
_known: set[str] = set()


def is_secret(key: str) -> bool:
    return bool(_SECRET_NAME.search(key))


def remember(*values: str | None) -> None:
    _known.update(value for value in values if value and len(value) >= _SHORTEST)


def remember_among(settings: Mapping[str, object]) -> None:
    remember(*(str(value) for key, value in settings.items() if is_secret(key)))


def redacted(text: str) -> str:
    """
    >>> redacted("Cannot read s3a://key:hush@bucket/a")
    'Cannot read s3a://***@bucket/a'
    """
    remember(*map(os.environ.get, _VARIABLES))
    for value in sorted(_known, key=len, reverse=True):
        text = text.replace(value, "***")
    return _IN_A_URI.sub("***", text)
