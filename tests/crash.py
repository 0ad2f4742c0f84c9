"""Break a real `xcl learn` at many points, resume it, and compare it with an unbroken run.

    python crash.py FOLDER POINTS WRITES ARGUMENTS...

It is broken at POINTS random operations on its files and, if WRITES is `all`, inside the writing
of each kind of file. If FOLDER is a disk of its own, that disk is really filled. Each attempt is
forked from a process that has run the command once, so nothing is imported twice.
"""

import errno
import gc
import itertools
import json
import os
import random
import re
import resource
import shutil
import signal
import sys
from contextlib import redirect_stdout
from pathlib import Path

import pandas as pd
import safetensors.torch
from transformers import TokenizersBackend

import xcl
from xcl.cli import main
from xcl.learn.runs import Run

FOLDER, POINTS, WRITES, *ARGUMENTS = sys.argv[1:]
OUT, BALLAST = Path(FOLDER, "run"), Path(FOLDER, "ballast")
COMMAND = [*ARGUMENTS, "--out", str(OUT)]
FILE_EVENTS = {"open", "os.mkdir", "os.rename", "os.remove", "os.rmdir", "os.chmod"}


def announce_writes(owner, name, path_of):
    """Rust opens some files out of the audit hook's sight; tell the hook just before."""
    write = getattr(owner, name)

    def announced(*arguments, **options):
        sys.audit("open", path_of(*arguments, **options), "w", os.O_WRONLY)
        return write(*arguments, **options)

    setattr(owner, name, announced)


def on_file_events(act):
    """Call act(n, written) before the n-th operation that changes or syncs a file of the run."""
    numbers = itertools.count(1)

    def hook(event, arguments):
        if event not in FILE_EVENTS:
            return
        writes = event != "open" or arguments[2] & (os.O_WRONLY | os.O_RDWR)
        inside = event == "os.remove" or str(OUT) in str(arguments[0])  # rmtree uses bare names
        if writes and inside and OUT.exists():
            fills = event == "open" and "w" in str(arguments[1])
            name = Path(str(arguments[0])).name if fills else ""
            act(next(numbers), re.sub(r"^\.(.*)\.\d+\.partial$", r"\1", name))

    sys.addaudithook(hook)


def learn(act=None, while_stopped=None):
    """Run the command in a child process; return its exit code and what it said."""
    log, sink = os.pipe()
    if not (child := os.fork()):
        os.dup2(sink, 2)
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
        if act:
            on_file_events(act)
        os._exit(main(COMMAND))
    os.close(sink)
    if while_stopped:
        os.waitpid(child, os.WUNTRACED)
        try:
            while_stopped()
        finally:
            os.kill(child, signal.SIGCONT)
    with open(log) as said:
        text = said.read()
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), text


def at(point, harm):
    return lambda number, written: number == point and harm()


def cut_writes(handler):
    """From now on, a write past a file's 20th byte kills the process, or just fails."""
    signal.signal(signal.SIGXFSZ, handler)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_FSIZE, (20, 20))


def fill_disk():
    if not os.path.ismount(FOLDER):
        return cut_writes(signal.SIG_IGN)
    with BALLAST.open("wb", buffering=0) as file:
        try:
            while file.write(bytes(4096)):
                pass
        except OSError as error:
            assert error.errno == errno.ENOSPC


WAYS = {  # what is done, and the exit code that it must cause
    "kill": (lambda: signal.raise_signal(signal.SIGKILL), -signal.SIGKILL),
    "full disk": (fill_disk, 2),
    "Ctrl-C": (lambda: signal.raise_signal(signal.SIGINT), 130),
    "die in a write": (lambda: cut_writes(signal.SIG_DFL), -signal.SIGXFSZ),
}


def take_outcome():
    """The run's results, weights and file names. The folder is then deleted."""
    results = pd.read_csv(OUT / "results.csv").query("metric != 'seconds'")
    weights = [file.read_bytes() for file in sorted(Run(OUT).state.rglob("*.safetensors"))]
    files = sorted(path for path in OUT.rglob("*") if path.name != ".xcl-lock")
    shutil.rmtree(OUT)
    return results.to_csv(), weights, files


def break_and_resume(way, act, expected, where):
    """Whether the run broke: harm that comes after the last write does none."""
    code, said = learn(act)
    BALLAST.unlink(missing_ok=True)
    if broke := code != 0:
        assert code == WAYS[way][1] and "Traceback" not in said, (way, where, code, said)
        finished = len(xcl.load(OUT).steps) if (OUT / "run.json").exists() else 0
        assert finished >= said.count("\nstep "), (way, where, "a finished step was lost")
        message = said.splitlines()[-1] if code > 0 else ""
        print(json.dumps({"way": way, "at": where, "finished": finished, "said": message}))
        sys.stdout.flush()
        code, said = learn()
    assert code == 0 and take_outcome() == expected, (way, where, said)
    return broke


def second_writer():
    code, said = learn()
    assert code == 2 and "Another process is writing" in said, (code, said)


if __name__ == "__main__":
    with redirect_stdout(sys.stderr):
        assert main(COMMAND) == 0
    expected = take_outcome()
    gc.freeze()
    announce_writes(safetensors.torch, "serialize_file", lambda tensors, path, **_: path)
    announce_writes(
        TokenizersBackend,
        "_save_pretrained",
        lambda self, save_directory, **_: Path(save_directory, "tokenizer.json"),
    )

    # A run that lists its file operations, and waits amid its first commit for a second writer.
    def list_and_wait(number, written):
        os.write(2, f"\0{written}\0".encode())
        if written == "state.json" and not (OUT / "run.json").exists():
            signal.raise_signal(signal.SIGSTOP)

    code, said = learn(list_and_wait, second_writer)
    assert code == 0 and take_outcome() == expected, said
    events = said.split("\0")[1::2]

    points, ways = list(range(1, len(events) + 1)), itertools.cycle(WAYS)
    random.Random(0).shuffle(points)
    for way in itertools.islice(ways, int(POINTS)):
        while not break_and_resume(way, at(points[-1], WAYS[way][0]), expected, points.pop()):
            pass

    # The second write of each file, since by then there is something to lose.
    for name in sorted(set(filter(None, events))) if WRITES == "all" else []:
        writes = itertools.count(1)

        def second_write(number, written, name=name, writes=writes):
            if written == name and next(writes) == min(2, events.count(name)):
                cut_writes(signal.SIG_DFL)

        assert break_and_resume("die in a write", second_write, expected, name), name
