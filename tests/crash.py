"""Break a real `xcl learn` at many points, resume it, and compare it with an unbroken run.

    python crash.py FOLDER POINTS ARGUMENTS...

Each attempt is a forked process, so the libraries are imported only once.
"""

import json
import os
import random
import resource
import signal
import sys
from pathlib import Path

import pandas as pd
import transformers

import xcl.api.commands
from xcl.cli import main
from xcl.core.runs import Run

FILE_EVENTS = {"open", "os.mkdir", "os.rename", "os.remove", "os.rmdir"}


def learn(out, sabotage=lambda: None):
    """Run the command in a child process; return its exit code and what it said."""
    log, sink = os.pipe()
    if not (child := os.fork()):
        os.dup2(sink, 2)
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
        sabotage()
        os._exit(main([*ARGUMENTS, "--out", str(out)]))
    os.close(sink)
    with open(log) as said:
        text = said.read()
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), text


def on_file_events(out, act):
    """Call act(n) just before the n-th operation that changes or syncs a file of the run."""
    seen = []

    def hook(event, arguments):
        writes = event != "open" or arguments[2] & (os.O_WRONLY | os.O_RDWR)
        inside = event == "os.remove" or str(out) in str(arguments[:1])  # rmtree uses bare names
        if event in FILE_EVENTS and writes and inside and out.exists():
            seen.append(event)
            act(len(seen))

    return lambda: sys.addaudithook(hook)


def signal_at(out, point, which):
    return on_file_events(out, lambda n: n == point and os.kill(os.getpid(), which))


def cut_write_after(out, point, deadly):
    """From this point on, a write past a file's 200th byte kills the process, or just fails."""

    def limit(n):
        if n == point:
            signal.signal(signal.SIGXFSZ, signal.SIG_DFL if deadly else signal.SIG_IGN)
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            resource.setrlimit(resource.RLIMIT_FSIZE, (200, 200))

    return on_file_events(out, limit)


def outcome(out):
    results = pd.read_csv(out / "results.csv").query("metric != 'seconds'")
    weights = [file.read_bytes() for file in sorted(Run(out).state.rglob("*.safetensors"))]
    files = sorted(
        str(path.relative_to(out)) for path in out.rglob("*") if path.name != ".xcl-lock"
    )
    return results.to_csv(), weights, files


if __name__ == "__main__":
    folder, points, ARGUMENTS = Path(sys.argv[1]), int(sys.argv[2]), sys.argv[3:]
    preloaded = xcl.text.LLE, xcl.vision.ICL, transformers.BertForSequenceClassification
    unbroken = folder / "unbroken"
    code, said = learn(unbroken, on_file_events(unbroken, lambda n: os.write(2, b"\0")))
    assert code == 0, said
    events, expected = said.count("\0"), outcome(unbroken)
    ways = [
        ("kill", {-signal.SIGKILL}, lambda out, n: signal_at(out, n, signal.SIGKILL)),
        ("die in a write", {-signal.SIGXFSZ}, lambda out, n: cut_write_after(out, n, True)),
        ("full disk", {2}, lambda out, n: cut_write_after(out, n, False)),
        ("Ctrl-C", {130}, lambda out, n: signal_at(out, n, signal.SIGINT)),
    ]
    # The last events come after the last write, where nothing is left to cut.
    for turn, point in enumerate(random.Random(0).sample(range(1, events - 3), points)):
        (way, codes, sabotage), out = ways[turn % len(ways)], folder / f"broken-{turn}"
        code, said = learn(out, sabotage(out, point))
        assert code in codes and "Traceback" not in said, (way, point, code, said)
        finished = len(xcl.load(out).steps) if (out / "run.json").exists() else 0
        assert finished >= said.count("\nstep "), (way, point, "a finished step was lost")
        code, said = learn(out)
        assert code == 0 and outcome(out) == expected, (way, point, said)
        print(
            json.dumps({"way": way, "point": point, "of": events, "finished": finished}), flush=True
        )
