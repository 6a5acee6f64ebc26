"""Reading a history, and what it takes to keep one."""

import os
import re
import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path

from tests.benchmarks import fleet
from tests.benchmarks.large import stored_bytes
from tests.support import status, wait_for
from tests.support.judge import Judge
from tine import Repo

TINE = Path(sys.executable).with_name("tine")
QUERIES = ("reservation", "No such file or directory", "0-1234", "nowhere to be found")
"""Common, rare, unique and absent."""
RECORD = """if True:
    import importlib, itertools, json, sys, time
    sdk = importlib.import_module(sys.argv[1])
    repo = sdk.Repo.init(sys.argv[2])
    lines = enumerate(map(json.loads, open(sys.argv[3], "rb")))
    for name, steps in itertools.groupby(lines, lambda n: n[1].get("run", str(n[0] // 30))):
        run = sdk.Recorder.start(repo, ref=f"heads/{name}", capture=False)
        for number, step in steps:
            known = ("model", "duration", "usage", "inputs", "outputs")
            fields = {field: step[field] for field in known if field in step}
            run.append(sdk.TraceEvent(step["kind"], time.time(), name, str(number), **fields))
        run.finalize()
"""


def seconds(action, rounds=1):
    """The median."""

    def once():
        started = time.perf_counter()
        action()
        return time.perf_counter() - started

    return statistics.median(once() for _ in range(rounds))


def command(*arguments):
    return lambda: subprocess.run(arguments, check=True, capture_output=True)


def settle(repo):
    """Wait until the index is current and background packing has had its turn."""

    def unchanged():
        before = set(os.listdir(repo.path / "packs"))
        time.sleep(12)
        return (
            before == set(os.listdir(repo.path / "packs")) and not (repo.path / "gc.lock").exists()
        )

    repo.search("settled")
    wait_for(unchanged, 900)


def commands(folder, events):
    fleet.prepare("tine", ours := folder / "ours")
    fleet.fill(ours, events, 20_000)
    with Repo.open(ours) as repo:
        settle(repo)
        private = shutil.ignore_patterns("tined")
        shutil.copytree(repo.path, theirs := folder / "theirs/.tine", ignore=private)
        for measure, arguments, rounds in (
            ("Deep fsck, 20,000 objects", ["fsck"], 1),
            ("repo-search, 20,000 objects", ["repo-search", "nowhere to be found"], 1),
            ("repo-log of a 100-event run", ["repo-log", "heads/0/0"], 5),
        ):
            yield (
                measure,
                seconds(command(TINE, *arguments, "--repo", ours), 5),
                seconds(command(fleet.OPENTINE / "tine", *arguments, "--repo", theirs), rounds),
            )


def disk_use(folder, events):
    """Objects and packs, ours and theirs; then our index and feed. No event is made unique."""
    command(sys.executable, "-c", RECORD, "tine", folder / "ours", events)()
    command(fleet.OPENTINE / "python", "-Ic", RECORD, "opentine", folder / "theirs", events)()
    Judge("0.12.1").tine("gc", "--repo", folder / "theirs")
    with Repo.open(folder / "ours") as repo:
        settle(repo)
    stores = (folder / name / ".tine" for name in ("ours", "theirs"))
    return (
        *(stored_bytes(store, "objects", "packs") for store in stores),
        *(stored_bytes(repo.path, f"tined/{name}") for name in ("search", "feed")),
    )


def peak_memory(pid):
    return 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1])


def growth(path, events, daemon, sizes):
    fleet.prepare("tine", path)
    stored = 0
    for number, size in enumerate(sizes):
        fleet.fill(path, events, size - stored, first=2 * number)
        stored = size
        with Repo.open(path) as repo:
            settle(repo)
            figures = {"daemon's peak memory, recording": peak_memory(daemon.pid)}

        def cold(*arguments):
            daemon.stop()
            return seconds(lambda: (daemon.start(), command(TINE, *arguments, "--repo", path)()))

        figures["cold start to repo-log"] = cold("repo-log", "heads/0/0")
        figures["cold start to repo-search"] = cold("repo-search", QUERIES[1])
        with Repo.open(path) as repo:
            figures["slowest of four searches"] = max(
                seconds(lambda query=query: repo.search(query), 5) for query in QUERIES
            )
            figures["deep fsck"] = seconds(command(TINE, "fsck", "--repo", path))
            children = Path(f"/proc/{daemon.pid}/task").glob("*/children")
            workers = [pid for listing in children for pid in listing.read_text().split()]
            figures["a worker's peak memory"] = max(map(peak_memory, workers))
            figures["daemon's peak memory, reading"] = peak_memory(status(repo).pid)
            figures["disk for objects"] = stored_bytes(repo.path, "objects", "packs")
            figures["disk for the index"] = stored_bytes(repo.path, "tined/search")
        yield figures
