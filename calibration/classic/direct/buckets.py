"""How a worker opens the files that Hadoop names, through pyarrow."""

import hashlib
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from urllib.parse import unquote

from pyarrow import fs

from calibration.errors import first_line
from calibration.settings.secrets import Secrets

_PROOF_BYTES = 2**12


@dataclass(frozen=True)
class S3Bucket:
    """Hadoop's way to one bucket. With no keys, pyarrow looks for its own, as Hadoop then does."""

    name: str
    endpoint: str | None = None
    region: str | None = None
    scheme: str = "https"
    is_virtual_host: bool = False
    is_anonymous: bool = False
    access_key: str | None = field(default=None, repr=False)
    secret_key: str | None = field(default=None, repr=False)
    session_token: str | None = field(default=None, repr=False)


Buckets = Mapping[str, S3Bucket]  # by name


def plain_path(uri: str) -> str:
    """A URI as Hadoop prints it: not percent-encoded, and with one slash if it has no host."""
    return re.sub(r"^([\w+.-]+):///", r"\1:/", unquote(uri))


def store_of(path: str) -> str:
    """The scheme and host of a plain path; "" for this machine."""
    return "/".join(path.split("/")[:3]) if re.match(r"[\w+.-]+://[^/]", path) else ""


def locate(path: str, buckets: Buckets) -> tuple[str, fs.FileSystem]:
    """The file system of a plain path, and the path within it."""
    if path.startswith(("file:", "/")):
        return path.removeprefix("file:"), fs.LocalFileSystem()
    scheme, host, inner = re.split("://|/", re.sub("^s3[an]:", "s3:", path), maxsplit=2)
    if scheme == "s3" and host in buckets:
        return f"{host}/{inner}", _s3(buckets[host])
    system, root = _from_uri(f"{scheme}://{host}/")
    return f"{root.rstrip('/')}/{inner}", system


def proof_range(size: int) -> tuple[int, int]:
    """The start and length of the bytes that tell a file from another of its name: its end."""
    return max(size - _PROOF_BYTES, 0), min(size, _PROOF_BYTES)


def proof(size: int, end: bytes) -> str:
    return f"{size} {hashlib.sha256(end).hexdigest()}"


def proof_of(path: str, buckets: Buckets) -> str:
    inner, system = locate(path, buckets)
    with system.open_input_file(inner) as file:
        start, count = proof_range(file.size())
        return proof(file.size(), file.read_at(count, start))


_from_uri = cache(fs.FileSystem.from_uri)


@cache
def _s3(bucket: S3Bucket) -> fs.FileSystem:
    region = bucket.region or (
        "us-east-1" if bucket.endpoint else fs.resolve_s3_region(bucket.name)
    )
    return fs.S3FileSystem(
        endpoint_override=bucket.endpoint,
        region=region,
        scheme=bucket.scheme,
        force_virtual_addressing=bucket.is_virtual_host,
        anonymous=bucket.is_anonymous,
        access_key=bucket.access_key,
        secret_key=bucket.secret_key,
        session_token=bucket.session_token,
        connect_timeout=10,
        request_timeout=200,
    )


def told(error: Exception, buckets: Buckets) -> str:
    """An error's first line, without the buckets' keys."""
    text = first_line(error)
    for bucket in buckets.values():
        text = Secrets(vars(bucket)).hidden_in(text)
    return text
