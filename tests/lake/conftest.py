"""One session that reaches S3 and HDFS, and has the Delta and Iceberg connectors."""

import json
import os
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest

from calibration.classic import session
from tests.lake import servers


@pytest.fixture(scope="session")
def lake():
    if "LEAFCAL_LAKE" not in os.environ:
        pytest.skip("LEAFCAL_LAKE does not name the folder of servers and connectors")
    return Path(os.environ["LEAFCAL_LAKE"]).resolve()


@pytest.fixture(scope="session")
def s3_port(lake, tmp_path_factory):
    with servers.minio(lake, tmp_path_factory.mktemp("minio")) as port:
        yield port


@pytest.fixture(scope="session")
def s3(s3_port):
    return servers.s3_client(s3_port)


@pytest.fixture(scope="session")
def proxy(s3_port):
    with servers.Proxy(s3_port) as started:
        yield started
        started.shutdown()


@pytest.fixture(scope="session")
def hadoop(lake):
    with servers.hadoop() as cluster:
        yield cluster


@pytest.fixture(scope="session")
def hdfs(hadoop):
    return hadoop.uri


@pytest.fixture(scope="session")
def warehouse(tmp_path_factory):
    return tmp_path_factory.mktemp("warehouse")


@pytest.fixture(scope="session")
def settings(lake, s3_port, proxy, warehouse):
    local = {"spark.master": "local[2]", "spark.hadoop.dfs.replication": "1"}
    return (
        local | servers.s3_settings(lake, s3_port, proxy.port) | servers.table_settings(warehouse)
    )


@pytest.fixture(scope="session")
def spark(settings):
    running = session.start(settings, catalog=False, verbose=False)
    yield running
    running.stop()


@pytest.fixture
def driver(settings, tmp_path):
    """Start `leafcal score` in a process of its own. `kill_family` also ends its JVM."""

    @contextmanager
    def start(*flags, before=""):
        code = f"{before}\nfrom calibration.cli import main; main()"
        (config := tmp_path / "driver.yaml").write_text(json.dumps(settings))  # which flags beat
        command = [sys.executable, "-c", code, "score", f"--config={config}", *flags]
        with servers.running(command, tmp_path / "driver.log") as process:
            family = psutil.Process(process.pid)

            def kill():
                for member in (*family.children(recursive=True), family):
                    with suppress(psutil.NoSuchProcess):
                        member.kill()

            process.kill_family = kill
            yield process

    return start
