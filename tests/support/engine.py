import os

from tine._recording import drafts, opening
from tine_protocol import messages, objects
from tine_protocol.redaction import Redactor
from tined.engine import checkpoint
from tined.engine.engine import Engine
from tined.engine.recording import Caller
from tined.engine.runs import Unloaded
from tined.journal.records import Writer
from tined.store import config

CALLER = Caller("test", Writer("client", os.getpid()))
REDACTOR = Redactor()


class Driver:
    """The real engine without the daemon: each call returns once it would be acknowledged."""

    def __init__(self, disk, compression="zstd"):
        config.create(disk, compression)
        self.engine = Engine(disk, owner=True)

    def decide(self, decision):
        while True:
            try:
                result = decision()
            except Unloaded as wanted:
                self.engine.runs.adopt(wanted, self.engine.runs.load(wanted))
                continue
            self.engine.log.write(self.engine.log.seal())
            return result

    def put(self, body):
        oid, raw = objects.seal("blob", body)
        self.decide(lambda: self.engine.put("test", oid, [(oid, raw)]))
        return oid

    def update_ref(self, name, new, **options):
        request = messages.UpdateRef(name, new, os.urandom(8).hex(), **options)
        extra = self.engine.check_target(name, new) if new else []
        self.decide(lambda: self.engine.update_ref("test", request, extra))

    def start(self, ref):
        run, blobs = opening.first_snapshot(ref, "", "", {}, REDACTOR)
        request = messages.Start(os.urandom(4).hex(), run, blobs, ref)
        return self.decide(lambda: self.engine.recording.start(CALLER, request))

    def append(self, handle, event):
        draft, blobs = drafts.prepare(event, REDACTOR, chain=True)
        request = messages.Append(handle, [draft], list(blobs))
        return self.decide(lambda: self.engine.recording.append(CALLER, request)).ids[0]

    def finish(self, handle):
        request = messages.Finish(handle, "completed")
        return self.decide(lambda: self.engine.recording.finish(CALLER, request)).run_id

    def read_ref(self, name):
        return self.decide(lambda: self.engine.runs.current(name))

    def events(self, ref):
        return self.engine.contents.fields(self.read_ref(ref))["events"]

    def checkpoint(self):
        plan = self.decide(lambda: checkpoint.plan(self.engine, list(self.engine.runs.open)))
        checkpoint.write(self.engine, plan)
        self.decide(lambda: checkpoint.conclude(self.engine, plan))

    def die(self):
        """As a killed process would: descriptors close and nothing is tidied."""
        self.engine.log.journal.close()
        self.engine.store.close()
