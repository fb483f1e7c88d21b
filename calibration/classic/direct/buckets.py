"""How a worker opens the files that Hadoop names, through pyarrow."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache

from pyarrow import fs

from calibration.errors import first_line
from calibration.settings.secrets import Secrets

_from_uri = cache(fs.FileSystem.from_uri)


@dataclass(frozen=True)
class S3Bucket:
    """The endpoint and keys with which Hadoop reaches one bucket.

    With no keys, pyarrow searches the environment for some, as Hadoop then does.
    """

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


def locate(path: str, buckets: Buckets) -> tuple[str, fs.FileSystem]:
    """Find a plain path in pyarrow: give the path within its file system, and that file system."""
    if path.startswith(("file:", "/")):
        return path.removeprefix("file:"), fs.LocalFileSystem()
    scheme, host, inner = re.split("://|/", re.sub("^s3[an]:", "s3:", path), maxsplit=2)
    if scheme == "s3" and host in buckets:
        return f"{host}/{inner}", _s3(buckets[host])
    system, root = _from_uri(f"{scheme}://{host}/")
    return f"{root.rstrip('/')}/{inner}", system


@cache
def _s3(bucket: S3Bucket) -> fs.FileSystem:
    """Connect to a bucket, once for each worker."""
    region = bucket.region
    if not region:
        region = "us-east-1" if bucket.endpoint else fs.resolve_s3_region(bucket.name)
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


def redacted(error: Exception, buckets: Buckets) -> str:
    """Give an error's first line, without the buckets' keys."""
    text = first_line(error)
    for bucket in buckets.values():
        text = Secrets(vars(bucket)).hidden_in(text)
    return text
