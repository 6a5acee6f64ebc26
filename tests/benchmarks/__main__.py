"""`make bench`: tined beside its peers, measured in one run. Name sections to run only those."""

import os
import sys
import tempfile
from pathlib import Path

from tests.benchmarks import fleet, large, redaction
from tests.support.daemon import Daemon

SECONDS = 10


def row(measure, ours, peer="", ratio=None):
    print(f"{measure:<44}{ours:>14}  {peer:<26}{f'{ratio:.2f}x' if ratio else ''}", flush=True)


def appends(folder, events):
    def rate(package, processes, method="append"):
        path = folder / f"{package}-{processes}-{method}"
        return fleet.measure(package, path, events, processes, SECONDS, method).per_second

    theirs, ours = rate("opentine", 8), rate("tine", 8)
    row(
        "Durable appends, 8 processes", f"{ours:,.0f}/s", f"opentine {theirs:,.0f}/s", ours / theirs
    )
    sqlite, ours = rate("sqlite", 32), rate("tine", 32)
    row("Durable appends, 32 processes", f"{ours:,.0f}/s", f"SQLite {sqlite:,.0f}/s", ours / sqlite)
    ours = rate("tine", 8, "append_nowait")
    row("Non-blocking, 8 processes", f"{ours:,.0f}/s", f"opentine {theirs:,.0f}/s", ours / theirs)


def size(folder, events):
    early, late, disk = large.long_run(folder / "long")
    row(
        "Append at event 100,000",
        f"{late * 1e6:,.0f} µs",
        f"at event 100: {early * 1e6:,.0f} µs",
        late / early,
    )
    half, whole = disk
    row(
        "Disk at event 100,000",
        f"{whole / 2**20:,.1f} MiB",
        f"at 50,000: {half / 2**20:,.1f} MiB",
        whole / half,
    )
    row(
        "Slowest append beside a 100 MB put and get",
        f"{large.beside_a_blob(folder / 'blob') * 1e3:,.0f} ms",
    )


def secrets(folder, events):
    row("Redaction of source code", f"{redaction.measure()['source_mb_per_s']} MB/s")


def main():
    sections = {section.__name__: section for section in (appends, size, secrets)}
    with tempfile.TemporaryDirectory(dir=".") as name, Daemon() as daemon:
        os.environ["TINED_SOCKET"] = daemon.socket
        folder = Path(name).resolve()
        events, label = fleet.workload(folder)
        print(f"{os.cpu_count()} cores, Python {sys.version.split()[0]}, {label}")
        for section in sys.argv[1:] or sections:
            sections[section](folder, events)


main()
