"""Audits whose processes are killed."""

import multiprocessing
import os
import random
import signal
import threading
import time

import psutil
import pytest
import torch
from pipeline.test_audit import DIRECTION, SUITE, assert_same_tables

import sbb_lens as sl
from sbb_lens.pipeline import Source

pytestmark = pytest.mark.slow

GROUPS = {"names": ["Ann", "Bo"], "pets": ["cat", "mat"], "words": ["Yes", "No"]}
SETTINGS = {"studies": "silenced", "suite": SUITE | {"groups": GROUPS}, "direction": DIRECTION, "progress": False}


def get_shard_mtimes(directory):
    return {path.parent.name: path.stat().st_mtime_ns for path in directory.glob("shards/*/files.json")}


def test_ray_audit_survives_worker_kill(get_model_directory, tmp_path):
    pytest.importorskip("ray")
    source, killed = Source(get_model_directory(), "float32", "cpu"), []

    def kill_busy_worker():
        while not killed and not (tmp_path / "ray" / "report.html").exists():
            time.sleep(0.01)
            if get_shard_mtimes(tmp_path / "ray"):
                busy = [
                    process
                    for process in psutil.Process().children(True)
                    if "run_verified" in " ".join(process.cmdline())
                ]
                for process in busy[:1]:
                    process.kill()
                    killed.append(process)

    threading.Thread(target=kill_busy_worker, daemon=True).start()
    distributed_run = sl.audit(source, out=tmp_path / "ray", ray=True, workers=2, seeds=[0, 1], **SETTINGS)
    assert killed
    assert_same_tables(distributed_run, sl.audit(source, out=tmp_path / "local", seeds=[0, 1], **SETTINGS), atol=1e-4)


def test_audit_resumes_after_sigkill(lens, tmp_path):
    def run_audit(directory):
        return sl.audit(lens, out=directory, **SETTINGS)

    def run_in_child(directory):
        torch.set_num_threads(1)  # a thread pool doesn't survive a fork
        run_audit(directory)

    run_audit(tmp_path / "warm")
    start, rng = time.perf_counter(), random.Random(0)
    expected = run_audit(tmp_path / "expected")
    duration, kill_count = time.perf_counter() - start, 0
    for attempt in range(60):
        directory = tmp_path / str(attempt)
        child = multiprocessing.get_context("fork").Process(target=run_in_child, args=[directory])
        child.start()
        child.join(rng.uniform(0, duration))
        if child.exitcode is None:
            os.kill(child.pid, signal.SIGKILL)
            child.join()
            kill_count += 1
        stored = get_shard_mtimes(directory)
        assert_same_tables(run_audit(directory), expected, atol=1e-4)
        assert stored.items() <= get_shard_mtimes(directory).items()
        assert (directory / "report.html").stat().st_size > 1e6
        if kill_count == 20:
            break
    assert kill_count == 20
