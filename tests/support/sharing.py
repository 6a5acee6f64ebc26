import contextlib
import io
import json
from types import SimpleNamespace

from tine._transfer.stores import Repository
from tine.cli.main import main
from tine_protocol import canonical, objects, refnames


def cli(*arguments, status=0):
    """The command, without the cost of a process."""
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        found = main(list(map(str, arguments)))
    assert found == status, out.getvalue() + err.getvalue()
    return SimpleNamespace(stdout=out.getvalue(), stderr=err.getvalue())


def do(repo, *arguments, status=0):
    return json.loads(cli(*arguments, "--repo", repo.path, "--json", status=status).stdout)


def refusal(repo, *arguments):
    return cli(*arguments, "--repo", repo.path, status=1).stderr


def sealed(object_type, payload):
    return objects.seal(object_type, payload if object_type == "blob" else canonical.dumps(payload))


def chain(name, length, blobs=True):
    """A finished run's id, its events in order, and all its envelopes."""
    envelopes, events = {}, []
    for n in range(length):
        event = {"kind": "model", "span_id": f"{name} {n}", "parent_ids": events[-1:]}
        if blobs:
            event["input_blob"], raw = sealed("blob", canonical.dumps({"text": f"{name} {n}"}))
            envelopes[event["input_blob"]] = raw
        oid, envelopes[oid] = sealed("event", event)
        events.append(oid)
    run = {"events": events, "roots": events[:1], "tips": events[-1:], "status": "completed"}
    oid, envelopes[oid] = sealed("run", {**run, "session_id": name})
    return oid, events, envelopes


def stored_chain(repo, name, length, blobs=True):
    run, events, envelopes = chain(name, length, blobs)
    Repository(repo._session).install(lambda: iter(envelopes.items()), [])
    repo.update_ref(f"heads/{name}", run)
    return run, events


def annotate(repo, run, *tags):
    name = refnames.annotation_ref(run)
    note = {"target_id": run, "previous_id": repo.read_ref(name), "value": {"tags": list(tags)}}
    repo.update_ref(name, oid := repo.put("annotation", note))
    return oid


def attest(repo, run, *evidence):
    claim = {"claim": {"kind": "approval"}, "signer": "ci", "signature": None}
    return repo.put("attestation", {**claim, "target_id": run, "evidence_ids": list(evidence)})
