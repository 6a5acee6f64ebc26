import base64
import json
import subprocess

import pytest

from tests.support import content, event, fields, paused, tine
from tine import KernelError, Recorder, Repo

SECRET = "k3-not-real-9Qx"
LINE = f'password = "{SECRET}"\n'


def test_no_route_brings_a_secret_to_disk(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    subprocess.run(["git", "init", "-q"], check=True)
    (tmp_path / "settings.py").write_text(LINE)
    subprocess.run(["git", "add", "settings.py"], check=True)
    with Repo.init(tmp_path, compression=None) as repo:
        blob = repo.put("blob", b"\xff" + LINE.encode())
        repo.put("annotation", {"value": {"api_key": SECRET}})
        repo.update_ref("tags/a", blob, actor=LINE)
        with (
            pytest.raises(RuntimeError),
            Recorder.start(repo, prompt=LINE, system=LINE, policy={"api_key": SECRET}) as run,
        ):
            oid = run.append(
                event(1, outputs={"raw": LINE.encode()}, attributes={"cookie": SECRET})
            )
            run.append(
                event(2, inputs={LINE: float("nan")}, actor=LINE, billing={"secret": SECRET})
            )
            run.append_nowait(event(3, inputs=LINE, usage={LINE: 1}))
            run.import_events([event(4, inputs=[LINE], parent_span_id=LINE)])
            raise RuntimeError(LINE)
        tine("record", stdin=json.dumps({"kind": "tool", "tool": "sh", "inputs": LINE, "x": LINE}))
        assert fields(repo, oid)["attributes"]["tined.redacted"] == [
            "/outputs/raw",
            "/attributes/cookie",
        ]
        assert SECRET.encode() not in base64.b64decode(
            content(repo, oid, "output_blob")["raw"]["data"]
        )
        code = json.loads(repo.get(run.payload["manifests"]["code"]).body)
        assert '+password = "[REDACTED]"' in code["staged_patch"]
        assert code["untracked_files"] == []
        assert repo.get(blob).body == b'\xffpassword = "[REDACTED]"\n'
        with paused(repo):
            files = [path for path in repo.path.rglob("*") if path.is_file()]
            assert [path for path in files if SECRET.encode() in path.read_bytes()] == []
        assert repo.get(repo.put("blob", LINE.encode(), redact=False)).body == LINE.encode()


def test_a_repository_adds_names_and_patterns(repo):
    tine("config", "redaction.names", '["tenant_pin"]', "--repo", repo.path)
    tine("config", "redaction.patterns", '["corp-[0-9]+"]', "--repo", repo.path)
    assert repo.get(repo.put("blob", b"see corp-123")).body == b"see [REDACTED]"
    oid = Recorder.start(repo, capture=False).append(event(1, inputs={"tenantPin": "4711"}))
    assert content(repo, oid, "input_blob") == {"tenantPin": "[REDACTED]"}
    for key, value in [
        ("redaction.patterns", '["("]'),
        ("redaction.nmaes", "[]"),
        ("redaction", "x"),
    ]:
        tine("config", key, value, "--repo", repo.path, status=1)


def test_settings_that_cannot_be_read_stop_recording_rather_than_leak(repo):
    (repo.path / "settings.json").write_bytes(
        b'\xef\xbb\xbf{\r\n"redaction": {"names": ["pin"]}}\r\n'
    )
    assert repo.get(repo.put("blob", b'pin = "4711"')).body == b'pin = "[REDACTED]"'
    (repo.path / "settings.json").write_text('{"redaction": {"name": ["pin"]}}')
    with pytest.raises(KernelError, match="unknown field `name`"):
        repo.put("blob", b'pin = "4711"')


RAW = SECRET.encode()
MARK = b"[REDACTED]"


def unwrapped(value):
    if isinstance(value, list):
        return [unwrapped(item) for item in value]
    if not isinstance(value, dict):
        return value
    if value.get("encoding") == "base64":
        return base64.b64decode(value["data"], validate=True)
    return {key: unwrapped(item) for key, item in value.items()}


@pytest.mark.parametrize(
    "shape",
    [
        lambda secret: [[b"x-api-key", secret], [b"accept", b"*/*"]],
        lambda secret: ["Cookie", secret],
        lambda secret: {"token": secret, "image": bytes(range(256))},
        lambda secret: {"password": secret},
        lambda secret: {"secrets": {"db": [secret]}},
        lambda secret: {"name": b"X-Api-Key", "value": secret},
        lambda secret: [b"deploy", b"--token", secret, b"caf\xe9"],
        lambda secret: [b"mysql", "-h", b"caf\xe9", b"-p" + secret],
    ],
)
def test_bytes_are_judged_like_text_and_stay_bytes(repo, shape):
    run = Recorder.start(repo, capture=False, policy={"v": shape(RAW)})
    oid = run.append(event(1, inputs={"v": shape(RAW)}))
    assert unwrapped(content(repo, oid, "input_blob")) == {"v": shape(MARK)}
    assert len(fields(repo, oid)["attributes"]["tined.redacted"]) == 1
    policy = json.loads(repo.get(run.payload["manifests"]["policy"]).body)
    assert unwrapped(policy) == {"v": shape(MARK)}


def test_bytes_in_a_key_are_judged_and_base64_is_not(repo):
    like_a_token = base64.b64decode("AKIA" + "B" * 16)
    given = {(b"x-api-key", RAW): like_a_token}
    oid = Recorder.start(repo, capture=False).append(event(1, inputs=given))
    stored = unwrapped(content(repo, oid, "input_blob"))
    assert stored == {'["x-api-key","[REDACTED]"]': like_a_token}


def test_a_secret_number_is_not_kept_as_a_count(repo):
    usage = {"input": 1234, "password": 123456, "tokens": {"cached": 5678}}
    run = Recorder.start(repo, capture=False)
    stored = fields(repo, run.append(event(1, usage=usage)))
    assert stored["usage"] == {"input": 1234, "tokens.cached": 5678}
    assert "/usage/password" in stored["attributes"]["tined.redacted"]
    assert "123456" not in json.dumps(stored["attributes"])
