"""One writer process of a benchmark. Runs under either product's Python, so it imports neither
at the top. It prints `ready`, waits for a line, writes for a time, and prints its latencies."""

import importlib
import itertools
import json
import sqlite3
import sys
import time

EVENTS_PER_RUN = 100


def steps(workload, name):
    """The workload's events without end, each made unique so that nothing deduplicates."""
    with open(workload, "rb") as file:
        lines = [json.loads(line) for line in file]
    for number in itertools.count():
        line, unique = lines[(number + 211 * int(name)) % len(lines)], f"{name}-{number}"
        yield {
            "kind": line["kind"],
            "timestamp": time.time(),
            "trace_id": name,
            "span_id": unique,
            "model": line.get("model", ""),
            "duration": line.get("duration", 0),
            "usage": line.get("usage", {}),
            "inputs": {**line.get("inputs", {}), "n": unique},
            "outputs": {**line.get("outputs", {}), "n": unique},
        }


def recorder(package, method, path, name):
    sdk = importlib.import_module(package)
    repo = sdk.Repo.open(path)
    run = None
    for number in itertools.count():
        step = yield
        if step is None or number % EVENTS_PER_RUN == 0:
            if run:
                run.finalize()
            if step is None:
                break
            run = sdk.Recorder.start(repo, ref=f"heads/{name}/{number}", capture=False)
        getattr(run, method)(sdk.TraceEvent(**step))
    if package == "tine":
        repo.close()
    yield


def database(path):
    connection = sqlite3.connect(path, timeout=600, isolation_level=None)
    connection.execute("pragma synchronous=full")
    while step := (yield):
        connection.execute("insert into events values (?)", [json.dumps(step)])
    yield


def main(package, method, path, workload, name, seconds, count):
    writer = database(path) if package == "sqlite" else recorder(package, method, path, name)
    next(writer)
    source = steps(workload, name)
    step = next(source)
    print("ready", flush=True)
    input()
    latencies, deadline = [], time.perf_counter() + float(seconds)
    while (started := time.perf_counter()) < deadline and len(latencies) != int(count):
        writer.send(step)
        latencies.append(time.perf_counter() - started)
        step = next(source)
    writer.send(None)
    print(json.dumps({"events": len(latencies), "slowest": max(latencies)}), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
