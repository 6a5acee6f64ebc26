"""A harness for `tine replay --mode rerun`. It counts the words of its task; put an agent here.

tine replay run.tine --mode rerun --from-step 0 --save rerun.tine \
    --harness generic --harness-command "python3 harness.py"
"""

import json
import sys


def report(**step: object) -> None:
    print(json.dumps(step), flush=True)


def main() -> None:
    given = json.load(sys.stdin)
    task, kept = given["task"], given["steps"]
    print(f"continuing after {len(kept)} kept steps")
    words = len(task.split())
    report(kind="tool", tool="count_words", inputs={"text": task}, outputs={"words": words})
    report(kind="model", model="example", inputs={"text": task}, outputs={"text": f"{words} words"})


if __name__ == "__main__":
    main()
