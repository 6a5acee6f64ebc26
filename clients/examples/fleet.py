"""Several agent processes record at once: each into a run of its own, and all into a shared one.

The agents are scripted. No model is called, and the token counts and costs are made up.

    python clients/examples/fleet.py WORKSPACE
"""

import multiprocessing
import sys

from tine import Recorder, Repo

SHARED = "heads/demo/shared"
NOTES = {
    "ada": "the cache is warm",
    "ben": "two tests are flaky",
    "cho": "the build is green",
    "dev": "one disk is nearly full",
}


def scripted_agent(workspace: str, name: str) -> None:
    with Repo.open(workspace) as repo:
        team = Recorder.resume(repo, SHARED)
        with Recorder.start(repo, ref=f"heads/demo/{name}", prompt="Count the words") as run:

            @run.step("tool")
            def count_words(text: str) -> dict[str, int]:
                return {"words": len(text.split())}

            with run.step("model", model="scripted", inputs=f"Summarise: {NOTES[name]}") as step:
                step.outputs = "I will count the words."
                step.usage, step.cost = {"input": 12, "output": 6}, 0.0002
            words = count_words(NOTES[name])
        for news in (NOTES[name], f"that is {words['words']} words"):
            with team.step("subagent", actor=name, inputs=f"{name} reports") as step:
                step.outputs = news


def main(workspace: str) -> int:
    with Repo.init(workspace) as repo, Recorder.start(repo, ref=SHARED) as team:
        with team.step("human", inputs="Everyone, report."):
            pass
        agents = [
            multiprocessing.Process(target=scripted_agent, args=(workspace, name)) for name in NOTES
        ]
        for agent in agents:
            agent.start()
        for agent in agents:
            agent.join()
    print(f"{len(agents)} scripted agents recorded into {repo.path}")
    return any(agent.exitcode for agent in agents)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1] if len(sys.argv) > 1 else "workspace"))
