import anyio
import pytest

from tests.support import content, fields
from tine import Recorder, aio


def test_a_failure_is_recorded_and_raised_unchanged(repo):
    with (
        pytest.raises(ZeroDivisionError),
        Recorder.start(repo, capture=False) as run,
        run.step("tool", "divide", inputs={"by": 0}) as step,
    ):
        step.outputs = 1 / 0
    tool, error = run.payload["events"]
    assert run.payload["status"] == "failed"
    assert tool == step.event_id
    assert fields(repo, tool)["attributes"]["tined.error"]["type"] == "ZeroDivisionError"
    assert fields(repo, error)["kind"] == "error"
    assert "1 / 0" in content(repo, error, "output_blob")["traceback"]


def test_nested_steps_are_linked_and_durable_before_the_outer_one_ends(repo):
    with Recorder.start(repo, capture=False) as run:

        @run.step("tool")
        def add(a, b=2):
            return a + b

        with run.step("subagent", inputs="plan") as outer:
            assert (add(1), add(2, b=3)) == (3, 5)
            opening, first, second = run.payload["events"]
            outer.outputs, outer.cost = "done", 0.5
    assert fields(repo, first)["parent_ids"] == fields(repo, second)["parent_ids"] == [opening]
    assert fields(repo, second)["causal_ids"] == [first]
    assert content(repo, second, "input_blob") == {"name": "add", "arguments": {"a": 2, "b": 3}}
    assert content(repo, second, "output_blob") == {"value": 5}
    closing = fields(repo, outer.event_id)
    assert (closing["parent_ids"], closing["cost"]) == ([second], 0.5)
    assert closing["duration"] > fields(repo, second)["duration"] > 0
    assert run.payload["status"] == "completed"


async def test_async_steps_nest_by_task_and_a_cancelled_one_is_recorded(repo):
    async with await aio.Recorder.start(await aio.Repo.open(repo.path), capture=False) as run:

        @run.step("tool", wait=False)
        async def fetch(n):
            await anyio.lowlevel.checkpoint()
            return n

        async with run.step("subagent"), anyio.create_task_group() as tasks:
            for n in range(3):
                tasks.start_soon(fetch, n)
        with anyio.CancelScope() as scope:
            async with run.step("model") as cancelled:
                scope.cancel()
                await anyio.sleep_forever()
    opening, *tools, _, last = (await run.payload)["events"]
    assert [fields(repo, oid)["parent_ids"] for oid in tools] == [[opening]] * 3
    assert last == cancelled.event_id
    assert fields(repo, last)["attributes"]["tined.error"]["type"] == "CancelledError"
    await run.repo.close()
