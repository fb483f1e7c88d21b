"""Keep keys and passwords out of what a command prints, whichever library's message holds them."""

import os
import re
from collections.abc import Mapping

from calibration.errors import hidden_in_uris

SECRET_NAME = (
    r"(?i)secret|password|passwd|pwd|token|credential(?!s.provider)"
    r"|(access|account|encryption|private|api).?key"
)
_VARIABLES = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")
_SHORTEST = 6  # hiding a shorter text wherever it stands would garble the message


def is_secret(key: str) -> bool:
    """Whether a setting's key suggests that its value is a password, token or key."""
    return bool(re.search(SECRET_NAME, key))


class Secrets:
    """The values of the settings whose names suggest a secret, and of AWS's variables.

    >>> Secrets({"a.token": "sesame"}).hidden_in("Cannot read s3a://key:hush@bucket with sesame")
    'Cannot read s3a://***@bucket with ***'
    """

    def __init__(self, settings: Mapping[str, object]) -> None:
        self._known = {os.environ.get(name, "") for name in _VARIABLES}
        self.add(settings)

    def add(self, settings: Mapping[str, object]) -> None:
        """Remember the values of those settings whose keys suggest a secret."""
        self._known |= {str(value or "") for key, value in settings.items() if is_secret(key)}

    def hidden_in(self, text: str) -> str:
        """Give the text with stars for each known secret, and for those in URIs."""
        for value in sorted(self._known, key=len, reverse=True):
            if len(value) >= _SHORTEST:
                text = text.replace(value, "***")
        return hidden_in_uris(text)
