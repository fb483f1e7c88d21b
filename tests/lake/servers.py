"""MinIO, HDFS, YARN and a proxy that can refuse requests, on 127.0.0.1; and Spark's way to them.

scripts/servers fills the folder that LEAFCAL_LAKE names.
"""

import http.client
import os
import re
import socket
import subprocess
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import NamedTuple

import psutil
from pyarrow import fs

ROOT = Path(__file__).parents[2]
KEY, SECRET = "dummykey", "dummysecret"
# No client may look for keys or a region anywhere else.
NO_LOOK_UPS = {
    "NO_GCE_CHECK": "true",
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_REGION": "us-east-1",
}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def wait_for(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while True:
        with suppress(OSError):
            if found := condition():
                return found
        assert time.monotonic() < deadline
        time.sleep(0.05)


@contextmanager
def running(command, log, **options):
    with (
        log.open("w") as file,
        subprocess.Popen(list(map(str, command)), stdout=file, stderr=file, **options) as process,
    ):
        try:
            yield process
        finally:
            process.kill()


@contextmanager
def minio(lake, home):
    """Give the port of an S3 server with the buckets `lake` and `proxied`."""
    port = free_port()
    os.environ.update(NO_LOOK_UPS)
    quiet = {"MINIO_UPDATE": "off", "MINIO_CALLHOME_ENABLE": "off", "MINIO_BROWSER": "off"}
    keys = {"MINIO_ROOT_USER": KEY, "MINIO_ROOT_PASSWORD": SECRET}
    command = [lake / "minio/bin/minio", "server", home / "data", "--address", f"127.0.0.1:{port}"]
    with running(
        [*command, "--certs-dir", home / "certs"], home / "log", env=os.environ | quiet | keys
    ):
        wait_for(lambda: socket.create_connection(("127.0.0.1", port)).close() or True)
        for bucket in ("lake", "proxied"):
            wait_for(lambda bucket=bucket: s3_client(port).create_dir(bucket) or True)
        yield port


def s3_client(port):
    where = {"endpoint_override": f"127.0.0.1:{port}", "scheme": "http", "region": "us-east-1"}
    return fs.S3FileSystem(access_key=KEY, secret_key=SECRET, allow_bucket_creation=True, **where)


class Hadoop(NamedTuple):
    """`home` holds the cluster's conf/, log and data."""

    uri: str
    home: Path
    process: psutil.Process


@contextmanager
def hadoop():
    """HDFS and YARN, which stay up for as long as `cat` has something to read."""
    pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([ROOT / "scripts/cluster", "cat"], **pipes) as process:
        said = ""
        while not (found := re.search(r"(hdfs://\S+) are up.* in (\S+)", said)):
            line = process.stderr.readline()
            assert line, said
            said += line
        yield Hadoop(found[1], Path(found[2]), psutil.Process(process.pid))


def s3_settings(lake, port, proxy_port=None):
    s3a = {
        "endpoint": f"http://127.0.0.1:{port}",
        "bucket.proxied.endpoint": f"http://127.0.0.1:{proxy_port or port}",
        "endpoint.region": "us-east-1",
        "access.key": KEY,
        "secret.key": SECRET,
        "path.style.access": "true",
        "aws.credentials.provider": "org.apache.hadoop.fs.s3a.SimpleAWSCredentialsProvider",
        "attempts.maximum": "1",
        "retry.limit": "1",
        "committer.name": "file",
    }
    jars = {"spark.driver.extraClassPath": f"{lake}/s3/*:{lake}/tables/*:{lake}/clouds/*"}
    return jars | {f"spark.hadoop.fs.s3a.{key}": value for key, value in s3a.items()}


def table_settings(warehouse):
    extensions = (
        "io.delta.sql.DeltaSparkSessionExtension",
        "org.apache.iceberg.spark.extensions.IcebergSparkSessionExtensions",
    )
    return {
        "spark.sql.extensions": ",".join(extensions),
        "spark.sql.warehouse.dir": f"{warehouse}/spark",
        "spark.sql.catalog.spark_catalog": "org.apache.spark.sql.delta.catalog.DeltaCatalog",
        "spark.sql.catalog.ice": "org.apache.iceberg.spark.SparkCatalog",
        "spark.sql.catalog.ice.type": "hadoop",
        "spark.sql.catalog.ice.warehouse": f"{warehouse}/ice",
        "spark.databricks.delta.snapshotPartitions": "1",
    }


class Proxy(ThreadingHTTPServer):
    """Passes requests on to MinIO. `allows(method, path)` sees each first, and may refuse it."""

    daemon_threads = True
    request_queue_size = 128

    def __init__(self, store_port):
        super().__init__(("127.0.0.1", 0), _Relay)
        self.store_port, self.port = store_port, self.server_address[1]
        self.allows = lambda method, path: True
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def handle_error(self, request, client_address):
        """A killed driver leaves its connections in mid-request."""


class _Relay(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def setup(self):
        super().setup()
        self.store = http.client.HTTPConnection("127.0.0.1", self.server.store_port)
        self.last_used = 0.0

    def relay(self):
        body = self._body()
        if not self.server.allows(self.command, self.path):
            refusal = b"<Error><Code>AccessDenied</Code><Message>Refused</Message></Error>"
            return self._answer(403, [("Content-Length", len(refusal))], refusal)
        if time.monotonic() - self.last_used > 5:  # MinIO hangs up on an idle connection
            self.store.close()
        self.last_used = time.monotonic()
        self.store.putrequest(self.command, self.path, skip_host=True, skip_accept_encoding=True)
        for name, value in self.headers.items():
            self.store.putheader(name, value)
        self.store.endheaders(body)
        answer = self.store.getresponse()
        content = answer.read()
        headers = [pair for pair in answer.getheaders() if pair[0].lower() != "transfer-encoding"]
        if answer.getheader("Content-Length") is None:
            headers.append(("Content-Length", len(content)))
        return self._answer(answer.status, headers, content)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay

    def _body(self):
        """A chunked body is passed on as it came."""
        if self.headers.get("Transfer-Encoding") != "chunked":
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        body = b""
        while size := int((line := self.rfile.readline()).split(b";")[0], 16):
            body += line + self.rfile.read(size + 2)
        return body + line + self.rfile.readline()

    def _answer(self, status, headers, content):
        self.send_response_only(status)
        for name, value in headers:
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else content)
