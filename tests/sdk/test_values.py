import base64
import dataclasses
import datetime
import enum
import os
import pathlib
import uuid
from decimal import Decimal

import pydantic
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support import content, event, fields
from tests.support.engine import REDACTOR
from tine import KernelError, Recorder, TraceEvent
from tine._recording import drafts
from tine_protocol import canonical


class Colour(enum.Enum):
    RED = "red"


@dataclasses.dataclass
class Point:
    x: int


class Usage(pydantic.BaseModel):
    prompt_tokens: int = 5
    audio_tokens: int | None = None
    details: dict = {"cached_tokens": 2}
    service_tier: str = "standard"


class Unprintable:
    def __repr__(self):
        raise RuntimeError


def circular():
    items = [1]
    items.append(items)
    return items


CONVERSIONS = [
    (float("nan"), "nan"),
    (float("-inf"), "-inf"),
    (2**53, "9007199254740992"),
    (10**5000, "1" + "0" * 5000),
    (b"\xff\0", {"encoding": "base64", "data": base64.b64encode(b"\xff\0").decode()}),
    (datetime.datetime(2020, 1, 2, tzinfo=datetime.UTC), "2020-01-02T00:00:00+00:00"),
    (pathlib.PurePosixPath("/a/b"), "/a/b"),
    (Colour.RED, "red"),
    ({"b", "a", 3}, ["a", "b", 3]),
    (Decimal("1.10"), "1.10"),
    (uuid.UUID(int=1), "00000000-0000-0000-0000-000000000001"),
    (Point(1), {"x": 1}),
    (Usage(), Usage().model_dump()),
    ({1: "a", "1": "b", None: "c"}, {"1#2": "a", "1": "b", "null": "c"}),
    ("ok \ud83d", "ok \\ud83d"),
    (os.fsdecode(b"caf\xe9"), "caf\\udce9"),
    ({"\ud83d": 1}, {"\\ud83d": 1}),
    (circular(), [1, "[CYCLE]"]),
    (object(), "<object object>"),
    (Unprintable(), "<Unprintable>"),
]


@pytest.fixture
def run(repo):
    return Recorder.start(repo, capture=False)


def test_what_agents_hold_is_converted_listed_and_loadable(repo, run, opentine):
    for index, (value, stored) in enumerate(CONVERSIONS):
        oid = run.append(event(index, outputs={"v": value}))
        assert content(repo, oid, "output_blob") == {"v": stored}
        notes = fields(repo, oid)["attributes"]["tined.converted"]
        assert notes and all(note["path"].startswith("/outputs/v") for note in notes)
    repo.sync()
    loaded = opentine.run("result = len(Repo.open(given).load_run('heads/main').steps)", repo.path)
    assert loaded == len(CONVERSIONS)


def test_plain_json_is_untouched_and_put_stays_strict(repo, run):
    shared = [1]
    value = {"nul": "a\0b", "twice": [shared, shared], "edge": 2**53 - 1}
    oid = run.append(event(1, outputs=value))
    assert content(repo, oid, "output_blob") == value
    assert fields(repo, oid)["attributes"] == {}
    with pytest.raises(KernelError):
        repo.put("event", {"v": float("nan")})


def test_meters_become_valid_numbers(repo, run):
    moment = datetime.datetime.fromtimestamp(7, datetime.UTC)
    given = TraceEvent(
        "model", moment, "t", "s", duration=-0.001, cost=Decimal("0.10"), usage=Usage()
    )
    stored = fields(repo, run.append(given))
    assert (stored["time_unix"], stored["duration"], stored["cost"]) == (7, 0, "0.10")
    assert stored["usage"] == {"prompt_tokens": 5, "details.cached_tokens": 2}
    assert stored["attributes"]["tined.usage"] == Usage().model_dump()
    assert {"path": "/duration", "from": "-0.001"} in stored["attributes"]["tined.converted"]
    assert fields(repo, run.append(event(2, usage=None, inputs=None)))["usage"] == {}


@pytest.mark.parametrize(
    "bad", [{"cost": -1}, {"cost": "x"}, {"usage": {"input": -1}}, {"kind": "x"}]
)
def test_senseless_values_raise_as_in_opentine(bad):
    with pytest.raises(ValueError):
        event(1, **bad)


def test_deep_nesting_is_cut_and_listed(repo, run):
    value = []
    for _ in range(5000):
        value = [value]
    oid = run.append(event(1, outputs={"v": value}))
    assert b"[MAX_DEPTH]" in repo.get(fields(repo, oid)["output_blob"]).body
    assert fields(repo, oid)["attributes"]["tined.converted"][0]["from"] == "nesting"


class LazyProxy:
    @property
    def __class__(self):
        raise RuntimeError("no request is active")

    def __eq__(self, other):
        raise RuntimeError("no request is active")

    def __hash__(self):
        return hash("<LazyProxy>")


def test_a_proxy_that_cannot_be_woken_is_named(repo, run):
    given = {"v": [LazyProxy(), {LazyProxy()}], "k": {LazyProxy(): 1}}
    oid = run.append(event(1, outputs=given, usage=LazyProxy()))
    name = "<LazyProxy>"
    assert content(repo, oid, "output_blob") == {"v": [name, [name]], "k": {name: 1}}


class Shown:
    def __init__(self, template):
        self.template = template

    def __repr__(self):
        return self.template.format(own=id(self), other=object())


def test_a_repr_loses_addresses_and_keeps_data(repo, run):
    data = ["Tx('0xdeadbeef1234')", "<Block 0xdeadbeef1234>", "Crash('at 0xdeadbeef', 12345678)"]
    shown = [*data, "<Pool {own:#x} of {other}>", "<Mock id='{own}'>"]
    oid = run.append(event(1, outputs={"v": [*map(Shown, shown)]}))
    expected = [*data, "<Pool of <object object>>", "<Mock id=''>"]
    assert content(repo, oid, "output_blob") == {"v": expected}


def test_keys_that_read_alike_are_numbered(repo, run):
    oid = run.append(event(1, outputs={"v": {object(): n for n in range(3)}}))
    name = "<object object>"
    assert content(repo, oid, "output_blob") == {"v": {name: 0, f"{name}#2": 1, f"{name}#3": 2}}


def test_half_a_pair_in_a_name_is_listed_too(repo, run):
    stored = fields(repo, run.append(event(1, actor="a\ud83d")))
    assert stored["actor"] == "a\\ud83d"
    assert [note["path"] for note in stored["attributes"]["tined.converted"]] == ["/actor"]


_SCALARS = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=4)
_JSON = st.recursive(
    _SCALARS | st.sampled_from(["password", "base64", "\ud83d", 1.0, 2e-5, (1,)]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text("aé😀"), inner, max_size=3),
    max_leaves=4,
)
_OBJECTS = st.none() | st.dictionaries(
    st.sampled_from(["name", "a", "token", 1]), _JSON, max_size=2
)
_METRICS = st.sampled_from([0, 1, 2.0, 0.5, 1e-7, "0.25"])


@given(
    st.fixed_dictionaries(
        {"timestamp": _METRICS},
        optional={
            **dict.fromkeys(("inputs", "outputs", "attributes"), _OBJECTS),
            "billing": st.sampled_from([None, {"known_subtotal_usd": 2}]),
            "usage": st.sampled_from(
                [None, {"input": 2.0}, {"a": {"b": 1}}, {"a": 1e-9, "b": None}]
            ),
            "cost": _METRICS,
            "duration": _METRICS | st.sampled_from([None, -1]),
            "provider": st.sampled_from(["p", None]),
        },
    ),
    st.booleans(),
)
@settings(max_examples=400)
def test_the_quick_way_to_prepare_an_event_gives_the_same_bytes(fields, trust):
    step = TraceEvent("tool", trace_id="t", span_id="s", **fields)
    quick = drafts.prepare(step, REDACTOR, chain=True, trust_billing=trust)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(drafts, "_as_it_is", lambda *_: None)
        assert drafts.prepare(step, REDACTOR, chain=True, trust_billing=trust) == quick
    linked = {"parent_ids": ["p"], "unresolved_span_refs": {"parent": ["😀"], "causal": []}}
    expected = canonical.dumps(canonical.loads(quick.draft.event) | linked)
    assert canonical.extend(quick.draft.event, linked) == expected
