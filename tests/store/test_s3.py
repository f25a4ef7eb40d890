"""A store on a real MinIO server, on loopback, with test keys."""

import os
import pickle
import signal
import subprocess
import threading
import time
import uuid
from itertools import count
from pathlib import Path

import boto3
import pytest
from botocore.awsrequest import AWSHTTPConnection
from botocore.exceptions import BotoCoreError, ClientError
from botocore.retries.standard import ExponentialBackoff
from dicom_files import hounsfield, nifti, save, series
from helpers import (
    CTPREP,
    TINY,
    contents,
    crop,
    free_port,
    only_scan,
    program,
    read_csv,
    run,
    start,
    wait_until,
)
from people import stack
from s3_proxy import Proxy
from torch.utils.data import DataLoader

import ctprep
from ctprep.store import s3, s3_lock
from ctprep.store.verify import verify
from train import SliceDataset, fit

KEY, SECRET = "test-key", "test-secret-0123"
LOCK = "index/writer.lock"


class Server:
    def __init__(self, folder):
        self.folder, self.port = folder, free_port()
        self.endpoint = f"http://127.0.0.1:{self.port}"
        self.client = boto3.session.Session(KEY, SECRET, region_name="us-east-1").client(
            "s3", endpoint_url=self.endpoint
        )

    def start(self):
        settings = {"ROOT_USER": KEY, "ROOT_PASSWORD": SECRET, "UPDATE": "off", "BROWSER": "off"}
        self.process = subprocess.Popen(
            [
                program("minio"),
                "server",
                self.folder / "data",
                "--quiet",
                "--address",
                f"127.0.0.1:{self.port}",
            ],
            env=os.environ
            | {f"MINIO_{name}": value for name, value in settings.items()}
            | {"HOME": str(self.folder)},
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        wait_until(self._answers)

    def _answers(self):
        try:
            return self.client.list_buckets()
        except (BotoCoreError, ClientError):
            return False

    def stop(self):
        self.process.kill()
        self.process.wait()

    def keys(self, store):
        bucket = store.split("/")[2]
        return [
            item["Key"] for item in self.client.list_objects_v2(Bucket=bucket).get("Contents", ())
        ]

    def contents(self, store):
        return {
            key.removeprefix("data.zarr/"): self.client.get_object(
                Bucket=store.split("/")[2], Key=key
            )["Body"].read()
            for key in self.keys(store)
            if not key.endswith(LOCK)
        }


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            patch.delenv(name)
        settings = {
            "ACCESS_KEY_ID": KEY,
            "SECRET_ACCESS_KEY": SECRET,
            "EC2_METADATA_DISABLED": "true",
            "CONFIG_FILE": os.devnull,
            "SHARED_CREDENTIALS_FILE": os.devnull,
        }
        for name, value in settings.items():
            patch.setenv(f"AWS_{name}", value)
        patch.setenv("NO_PROXY", "127.0.0.1")
        server = Server(tmp_path_factory.mktemp("minio"))
        patch.setenv("AWS_ENDPOINT_URL", server.endpoint)
        server.start()
        yield server
        server.stop()


@pytest.fixture
def store(server, monkeypatch):
    monkeypatch.setattr(s3_lock, "BEAT_SECONDS", 0.5)
    bucket = uuid.uuid4().hex
    server.client.create_bucket(Bucket=bucket)
    return f"s3://{bucket}/data.zarr"


@pytest.fixture
def proxy(server, monkeypatch):
    monkeypatch.setattr(ExponentialBackoff, "delay_amount", lambda *_: 0)
    with Proxy(server.port) as proxy:
        threading.Thread(target=proxy.serve_forever, args=[0.01]).start()
        monkeypatch.setenv("AWS_ENDPOINT_URL", proxy.endpoint)
        yield proxy
        proxy.shutdown()


def test_every_command_gives_what_a_local_store_gives(dataset, server, store):
    crop(store=store)
    crop()
    stored = server.contents(store)
    assert stored == contents("data.zarr")
    assert not any(SECRET.encode() in data or KEY.encode() in data for data in stored.values())
    for command, status in (("stats", 0), ("verify", 0), ("check", 1)):
        assert (
            run(command, "--store", store, status=status).stdout
            == run(command, status=status).stdout
        )
    for name, where in (("remote", store), ("local", "data.zarr")):
        run("report", "--store", where, "--out", f"report/{name}")
        run("export", "--store", where, "--out", name)
        run("restore", f"{name}/images", "--store", where, "--out", f"back/{name}")
    for root in ("{}/images", "back/{}", "report/{}/scans"):
        remote, local = (contents(root.format(name)) for name in ("remote", "local"))
        assert len(local) >= 4 and all(remote[n] == local[n] for n in local if n[0] != ".")
    assert crop(store=store).unchanged == 4
    crop(store=store, k=2, overwrite=True)
    crop(k=2, overwrite=True)
    assert server.contents(store) == contents("data.zarr")


def test_training_reads_from_it_also_in_forked_workers(phantom_store, store):
    crop(phantom_store.with_name("data"), store, size=64, k=1)
    remote, local = (
        fit("e2d", where, name, device="cpu", **TINY)
        for name, where in (("a", store), ("b", phantom_store))
    )
    assert remote.metrics == local.metrics
    dataset = SliceDataset(store, slices=1)
    loader = DataLoader(dataset, 8, num_workers=2, multiprocessing_context="fork", timeout=60)
    assert (next(iter(loader))[0][3] == dataset[3][0]).all()


def test_damage_is_named_and_mended(dataset, server, store):
    crop(store=store)
    first, second = [key for key in server.keys(store) if key.endswith("/0/c.0.0.0")][:2]
    server.client.delete_object(Bucket=store.split("/")[2], Key=first)
    server.client.put_object(Bucket=store.split("/")[2], Key=second, Body=b"short")
    assert len(verify(store).problems) == 2
    assert crop(store=store).cropped == 2 and verify(store).problems == []


@pytest.mark.parametrize("victim", ["server", "run"])
def test_a_stop_in_mid_write_resumes_to_the_same_store(busy, server, store, victim):
    source, whole = busy
    process = start(*CTPREP, "crop", source, "--store", store, "--size", 32, "--jobs", 2)
    wait_until(lambda: any(key.endswith("thumbnails/c.0.0.0") for key in server.keys(store)))
    if victim == "run":
        os.killpg(process.pid, signal.SIGKILL)
        process.communicate()
    else:
        server.stop()
        message = process.communicate(timeout=120)[1]
        server.start()
        assert process.returncode == 1 and "cannot use" in message and "Traceback" not in message
    assert len(ctprep.open(store)) < 30 and verify(store).problems == []
    crop(source, store)
    assert server.contents(store) == whole


def test_a_second_writer_is_refused(dataset, store):
    with s3.S3Files(store).lock(LOCK):
        assert "another ctprep run" in run("crop", "--store", store, status=2).stderr
    assert crop(store=store).cropped == 4


def test_wrong_addresses_and_keys_are_clear_errors(dataset, server, store, monkeypatch):
    assert "NoSuchBucket" in run("crop", "--store", "s3://absent/data.zarr", status=2).stderr
    assert "hunter2" not in run("stats", "--store", "s3://me:hunter2@bucket/a", status=2).stderr
    server.client.put_object(Bucket=store.split("/")[2], Key="data.zarr/mine.txt", Body=b"x")
    assert "not a ctprep store" in run("crop", "--store", store, "--overwrite", status=2).stderr
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "another")
    assert "InvalidAccessKeyId" in run("stats", "--store", store, status=1).stderr


@pytest.mark.parametrize(
    "fault",
    [
        ("cut", "GET", "data.zarr/zarr.json"),
        ("slow down", "PUT", "c.0.0.0", 3),
        ("no reply", "PUT", "c.0.0.0"),
        ("no reply", "PUT", LOCK),
    ],
    ids=str,
)
def test_a_passing_fault_does_not_end_the_run(dataset, server, store, proxy, fault):
    crop("data/val/covid", store)
    left = proxy.fail(*fault)
    for where in (store, "data.zarr"):
        assert crop("data/val/covid", where, overwrite=True).cropped == 1
    assert not left and server.contents(store) == contents("data.zarr")


def test_a_cut_range_is_read_again_and_a_lasting_fault_is_an_error(store, proxy):
    files = s3.S3Files(store)
    files.write("a", [b"0123456789"])
    left = proxy.fail("cut", "GET", "/a")
    assert list(files.read_ranges("a", [(2, 6)])) == [b"234567"] and not left
    for how in ("cut", "slow down", "no reply"):
        proxy.fail(how, "GET", "/a", times=100)
        with pytest.raises(ctprep.StoreError, match="cannot use"):
            files.read("a")


def test_the_lock_is_still_renewed_after_a_lost_reply(server, store, proxy):
    files = s3.S3Files(store)
    with files.lock(LOCK):
        left = proxy.fail("no reply", "PUT", LOCK)
        wait_until(lambda: not left)
        proxy.requests.clear()
        wait_until(lambda: sum(method == "PUT" for method, _ in proxy.requests) >= 3)
        files.write("a", [b"1"])
    assert server.contents(store) == {"a": b"1"}


def test_a_worker_reads_the_lock_once_a_beat_and_not_for_each_task(store, proxy, monkeypatch):
    monkeypatch.setattr(s3_lock, "BEAT_SECONDS", 600)
    files = s3.S3Files(store)
    with files.lock(LOCK):
        proxy.requests.clear()
        for name in "abc":
            pickle.loads(pickle.dumps(files)).write(name, [b"1"])
        assert [method for method, _ in proxy.requests] == ["GET", "PUT", "PUT", "PUT"]


def test_workers_change_nothing_once_their_run_has_failed(server, store):
    files = s3.S3Files(store)
    with pytest.raises(KeyboardInterrupt), files.lock(LOCK):
        worker = pickle.loads(pickle.dumps(files))
        worker.write("kept/a", [b"1"])
        raise KeyboardInterrupt
    with files.lock(LOCK):
        for change in (lambda: worker.write("b", [b"2"]), lambda: worker.delete_tree("kept")):
            with pytest.raises(ctprep.StoreError, match="no longer holds the lock"):
                change()
    assert server.contents(store) == {"kept/a": b"1"}


def test_a_change_is_not_sent_again_after_the_lock_is_lost(server, store, proxy):
    def lose_the_lock(method, path):
        if method == "DELETE" and path.endswith("/a"):
            server.client.put_object(Bucket=store.split("/")[2], Key=f"data.zarr/{LOCK}", Body=b"x")
            time.sleep(s3_lock.BEAT_SECONDS)
            return "slow down"
        return None

    files, proxy.fault = s3.S3Files(store), lose_the_lock
    with files.lock(LOCK):
        files.write("a", [b"1"])
        with pytest.raises(ctprep.StoreError, match="no longer holds the lock"):
            files.delete("a")
    assert sum(method == "DELETE" for method, _ in proxy.requests) == 1
    assert server.contents(store) == {"a": b"1"}


def test_an_upload_that_stalls_is_not_finished(server, store, monkeypatch):
    files, blocks, real_send = s3.S3Files(store), count(), AWSHTTPConnection.send

    def send(connection, data):
        if len(data) > 4096 and next(blocks) == 1:
            server.client.put_object(Bucket=store.split("/")[2], Key=f"data.zarr/{LOCK}", Body=b"x")
            time.sleep(s3_lock.BEAT_SECONDS)
        real_send(connection, data)

    monkeypatch.setattr(AWSHTTPConnection, "send", send)
    with files.lock(LOCK), pytest.raises(ctprep.StoreError, match="no longer holds the lock"):
        files.write("a", [bytes(2**20)])
    assert server.contents(store) == {}


def test_a_run_that_stalls_and_wakes_leaves_the_next_runs_store_alone(busy, server, store):
    source, whole = busy
    code = (
        "from ctprep.store import s3_lock; from ctprep.cli import main; "
        f"s3_lock.BEAT_SECONDS = {s3_lock.BEAT_SECONDS}; main()"
    )
    options = ["--store", store, "--size", 32, "--jobs", 2]
    process = start(CTPREP[0], "-c", code, "crop", source, *options)
    try:
        wait_until(lambda: any(key.endswith("thumbnails/c.0.0.0") for key in server.keys(store)))
        os.killpg(process.pid, signal.SIGSTOP)
        assert crop(source, store).cropped > 0
    finally:
        os.killpg(process.pid, signal.SIGCONT)
    message = process.communicate(timeout=120)[1]
    assert process.returncode == 1 and "no longer holds the lock" in message
    assert "Traceback" not in message
    # Each of the two workers may have been stopped just as it sent a request.
    changed = {name for name, _ in server.contents(store).items() ^ whole.items()}
    assert len(changed) <= 2


def test_volumes_and_masks_are_the_same_there(server, store):
    save("data/scan", series())
    nifti((hounsfield() > 200).astype("u1")).to_filename("bone.nii.gz")
    options = {"size": None, "hu": True, "spacing": 5, "masks": "bone.nii.gz"}
    local, remote = only_scan(**options), only_scan(store=store, **options)
    assert (remote.read_mask("bone") == local.read_mask("bone")).all()
    assert (remote.to_zarr()["0"][3:5] == local.read([3, 4])).all()
    assert crop(store=store, **options).unchanged == 1 and verify(store).problems == []


def test_anonymous_stores_of_one_name_each_have_their_own_id_map(server, store):
    places = {site: store.replace("data.zarr", f"{site}/data.zarr") for site in ("siteA", "siteB")}
    for person, (site, place) in enumerate(places.items()):
        stack(f"{site}/{site}-patient", person)
        crop(site, place, anonymous_ids=True)
    maps = [read_csv(path) for path in Path().glob("data*.ids.csv")]
    assert sorted(row["original"] for rows in maps for row in rows) == [
        "siteA-patient",
        "siteB-patient",
    ]
    assert len(maps) == 2 and [
        ctprep.crop(store=place, jobs=1).unchanged for place in places.values()
    ] == [1, 1]
