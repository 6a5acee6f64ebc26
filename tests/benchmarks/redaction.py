"""Redaction speed on the standard library's source."""

import json
import sysconfig
import time
from pathlib import Path

from tine_protocol.redaction import Redactor

ROUNDS = 3


def _megabytes_per_second(redactor, blobs):
    seconds = []
    for _ in range(ROUNDS):
        started = time.perf_counter()
        for blob in blobs:
            redactor.blob(blob)
        seconds.append(time.perf_counter() - started)
    return round(sum(map(len, blobs)) / min(seconds) / 1e6, 1)


def measure() -> dict:
    """The best of three rounds over the top-level modules, as files and as JSON strings."""
    sources = [
        path.read_bytes() for path in sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    ]
    as_json = [json.dumps({"text": source.decode(errors="replace")}).encode() for source in sources]
    redactor = Redactor()
    return {
        "files": len(sources),
        "bytes": sum(map(len, sources)),
        "source_mb_per_s": _megabytes_per_second(redactor, sources),
        "source_in_json_mb_per_s": _megabytes_per_second(redactor, as_json),
    }


if __name__ == "__main__":
    print(json.dumps(measure(), indent=2))
