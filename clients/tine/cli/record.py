"""`tine record`. A file is checked whole before anything is written. A pipe cannot be, so there
a bad line is reported and the rest is kept."""

import contextlib
import io
import sys
from collections import defaultdict
from dataclasses import dataclass
from typing import cast

from tine import Recorder, Repo
from tine._recording import lines
from tine._recording.drafts import Prepared
from tine._recording.lane import batches
from tine.cli.output import count, report, say, short, warn
from tine.cli.verbs import JSON, REPO, Options, argument, flag, verb
from tine_protocol.errors import KernelError, RefConflict, TineError

_FAULTS_SHOWN = 20


@dataclass
class _Run:
    recorder: Recorder
    events: int = 0
    status: str | None = None


class _Intake:
    def __init__(self, options: Options, repo: Repo) -> None:
        self._options = options
        self._repo = repo
        self._default = lines.ref_of(options.run) if options.run else None
        self.runs: dict[str | None, _Run] = {}
        self.faults = 0
        self._lines = 0

    def _fault(self, number: int, fault: TineError) -> None:
        if isinstance(fault, OSError):
            raise fault
        if isinstance(fault, RefConflict):
            fault = KernelError(f"{fault.ref} already holds a run; pass --force to replace it")
        self.faults += 1
        if self.faults <= _FAULTS_SHOWN:
            warn(self._options, f"line {number}: {fault}")

    def check(self, stream: io.BufferedIOBase) -> None:
        seen: set[str | None] = {None}
        for burst in lines.bursts(stream):
            for number, raw in burst:
                try:
                    line = lines.parse(number, raw)
                    ref = line.ref or self._default
                    if ref and ref not in seen:
                        seen.add(ref)
                        if not self._options.force and self._repo.read_ref(ref):
                            raise RefConflict("", ref=ref)
                except TineError as fault:
                    self._fault(number, fault)

    def take(self, burst: list[tuple[int, bytes]]) -> None:
        waiting: defaultdict[str | None, list[tuple[int, Prepared]]] = defaultdict(list)
        for number, raw in burst:
            self._lines += 1
            try:
                line = lines.parse(self._lines, raw)
                if line.event or line.status:
                    run = self._run(ref := line.ref or self._default)
                    if line.event:
                        waiting[ref].append((number, run.recorder._prepare(line.event, chain=True)))
                    run.status = line.status or run.status
            except TineError as fault:
                self._fault(number, fault)
        for ref, numbered in waiting.items():
            numbers = (number for number, _ in numbered)
            for batch in batches(event for _, event in numbered):
                self._store(self.runs[ref], batch, [next(numbers) for _ in batch])

    def _run(self, ref: str | None) -> _Run:
        if ref not in self.runs:
            force = self._options.force
            self.runs[ref] = _Run(Recorder.start(self._repo, ref=ref, capture=False, replace=force))
        return self.runs[ref]

    def _store(self, run: _Run, batch: list[Prepared], numbers: list[int]) -> None:
        try:
            run.events += len(run.recorder._lane.append(batch))
        except TineError as fault:
            if len(batch) == 1 or isinstance(fault, OSError):
                self._fault(numbers[0], fault)
                return
            for event, number in zip(batch, numbers, strict=True):
                self._store(run, [event], [number])


@verb(
    argument("file", nargs="?", default="-", help="JSON lines; standard input by default"),
    argument("--run", metavar="NAME", help="the run of lines that name none"),
    flag("--force", "replace runs that exist"),
    REPO,
    JSON,
)
def record_verb(options: Options) -> int:
    with contextlib.ExitStack() as stack:
        source = (
            sys.stdin.buffer
            if options.file == "-"
            else stack.enter_context(open(options.file, "rb"))
        )
        stream = cast(io.BufferedIOBase, source)
        repo = stack.enter_context(Repo.open(options.repo))
        intake = _Intake(options, repo)
        if stream.seekable() and not stream.isatty():
            start = stream.tell()
            intake.check(stream)
            if intake.faults:
                raise KernelError(f"nothing was recorded: {count(intake.faults, 'line')} to fix")
            stream.seek(start)
        for burst in lines.bursts(stream):
            intake.take(burst)
        done = [
            {
                "run_id": run.recorder.finalize(run.status or "completed"),
                "ref": run.recorder.ref,
                "events": run.events,
                "status": run.status or "completed",
            }
            for run in intake.runs.values()
        ]
    if options.json:
        report(options, repo, runs=done, skipped_lines=intake.faults)
    else:
        for run, entry in zip(intake.runs.values(), done, strict=True):
            shown = short(str(entry["run_id"]))
            say(f"{shown}  {entry['ref']}  {count(run.events, 'event')}, {entry['status']}")
    if intake.faults:
        warn(options, f"{count(intake.faults, 'line')} skipped; the others are recorded")
    return bool(intake.faults)
