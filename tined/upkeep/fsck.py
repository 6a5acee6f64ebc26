"""Verification of everything stored. It only reads, and stays correct while writers run.

Events cannot form a cycle: an id is the hash of the links, and every hash is recomputed here.
"""

from tine_protocol import links, refnames
from tine_protocol.errors import KernelError, TineError
from tine_protocol.messages import FsckReport
from tined.engine.engine import Engine
from tined.store import refs


def check(engine: Engine, *, deep: bool) -> FsckReport:
    errors: list[str] = []
    contents = engine.contents
    targets = {}
    for name in refs.files(engine.disk):
        try:
            targets[refnames.normalise(name)] = refs.read(engine.disk, name)
        except KernelError as fault:
            errors.append(f"ref {name}: {fault}")
    targets.update(engine.refs.unsettled())
    oids = contents.ids("")
    for oid in oids:
        try:
            raw = contents.read(oid)
            contents.validate(oid, raw) if deep else links.parse(raw)
        except TineError as fault:
            errors.append(f"{oid}: {fault}")
    for name, target in targets.items():
        try:
            if target:
                engine.check_target(name, target)
        except TineError as fault:
            errors.append(f"ref {name}: {fault}")
    errors += [f"pack {name}: {fault}" for name, fault in engine.store.unreadable.items()]
    return FsckReport(len(oids), sum(map(bool, targets.values())), errors)
