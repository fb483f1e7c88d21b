"""Google's and Azure's connectors, against emulators of their stores on 127.0.0.1."""

import base64
import json
import os
import socket
from contextlib import contextmanager

import pytest
from numpy.testing import assert_array_equal

import calibration
from calibration import storage
from tests.lake.servers import SECRET, free_port, running, wait_for

pytestmark = pytest.mark.trial


@contextmanager
def google(emulators, port, home):
    (home / "buckets/lake").mkdir(parents=True)
    address = f"127.0.0.1:{port}"
    command = [
        *(emulators / "fake-gcs-server", "-scheme=http", "-host=127.0.0.1", f"-port={port}"),
        *("-backend=memory", f"-data={home}/buckets"),
        *(f"-external-url=http://{address}", f"-public-host={address}"),
    ]
    settings = {
        "fs.gs.impl": "com.google.cloud.hadoop.fs.gcs.GoogleHadoopFileSystem",
        "fs.gs.auth.type": "UNAUTHENTICATED",
        "fs.gs.client.type": "HTTP_API_CLIENT",
        "fs.gs.project.id": "dummy",
        "fs.gs.storage.root.url": f"http://{address}/",
        # The emulator lacks these two requests.
        "fs.gs.max.requests.per.batch": "1",
        "fs.gs.operation.move.enable": "false",
    }
    with running(command, home / "log"):
        yield "gs://lake", settings


@contextmanager
def azure(emulators, port, home):
    key = base64.b64encode(SECRET.encode()).decode()
    command = [
        *(emulators / "node_modules/.bin/azurite-blob", "--blobHost", "127.0.0.1"),
        *("--blobPort", port, "--inMemoryPersistence", "--disableTelemetry", "--loose"),
        "--skipApiVersionCheck",
    ]
    settings = {
        "fs.azure.abfs.endpoint": f"127.0.0.1:{port}",
        "fs.azure.always.use.https": "false",
        "fs.azure.account.auth.type": "SharedKey",
        "fs.azure.account.key": key,
        "fs.azure.account.hns.enabled": "false",  # the emulator has no true folders
        "fs.azure.fns.account.service.type": "BLOB",
        "fs.azure.createRemoteFileSystemDuringInitialization": "true",
        "fs.azure.io.retry.max.retries": "1",
    }
    with running(command, home / "log", env=os.environ | {"AZURITE_ACCOUNTS": f"dummy:{key}"}):
        yield "abfs://lake@dummy.dfs.core.windows.net", settings


@pytest.fixture(params=[google, azure])
def home(request, lake, spark, tmp_path):
    if not ((lake / "emulators").exists() and (lake / "clouds").exists()):
        pytest.skip("LEAFCAL_LAKE lacks the parts `clouds` and `emulators` of scripts/servers")
    with request.param(lake / "emulators", port := free_port(), tmp_path) as (uri, settings):
        wait_for(lambda: socket.create_connection(("127.0.0.1", port)).close() or True)
        for key, value in settings.items():
            spark._jsc.hadoopConfiguration().set(key, value)
        yield f"{uri}/job"


def test_a_nightly_job_with_everything_in_the_store(home, leafcal, spark, files, this_year):
    spark.read.parquet(str(files["input"])).write.parquet(f"{home}/feed/day=1")
    storage.write(f"{home}/job.yaml", f"input: {home}/feed\nmodel: {home}/model".encode())
    job = {"config": f"{home}/job.yaml", "result": f"{home}/result.json"}
    roles = {"label": "churned", "id": "customer_id", "drop": "day"}
    quick = roles | {"set": "forest.params.n_estimators=10"}
    leafcal("train", **job, **quick)
    assert "already exists" in leafcal("train", **job, **quick, status=2).err

    nightly = job | {"output": f"{home}/scores", "run_date": "2025-03-01"}
    leafcal("score", **nightly, where="age > 50")
    leafcal("score", **nightly)
    leafcal("score", **nightly, where="age > 50", gate="rows>1999", status=3)
    scores = spark.read.parquet(f"{home}/scores").toPandas().sort_values("customer_id")
    expected = calibration.load(f"{home}/model").predict(this_year)
    assert_array_equal(scores["probability"], expected["probability"])
    assert storage.names_in(f"{home}/scores") == ["_leafcal_stopped", "run_date=2025-03-01"]

    leafcal("evaluate", **job, report=f"{home}/report")
    for name in ("report/metrics.json", "result.json"):
        assert (
            json.loads(spark.read.text(f"{home}/{name}", wholetext=True).first()[0])["rows"] == 2000
        )
