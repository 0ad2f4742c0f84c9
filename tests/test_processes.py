"""Two launched processes, on loopback, end with the results of one."""

import socket
import subprocess
import sys
from pathlib import Path

import pandas as pd

import xcl
from xcl.cli import main

PROGRAM = """
import os, sys
from pathlib import Path
from xcl.cli import main
from xcl.experiments.jobs import Job, run_jobs
from xcl.explain.student.teachers import Perturbations

out, teach = Path(sys.argv[1]), Perturbations.teach
rank = os.environ["RANK"]

def counted(self, readings):
    with open(out / f"taught-by-{rank}", "a") as log:
        log.writelines(f"{reading.input!r}\\n" for reading in readings)
    return teach(self, readings)

Perturbations.teach = counted
assert main(sys.argv[2:]) == 0
assert os.environ["CUDA_VISIBLE_DEVICES"] == ""  # or --device cpu would talk through NCCL

def work(folder):
    assert folder.name != "bad", "on purpose"
    assert folder.name != "last" or (out / "first").exists()
    with open(folder, "x") as file:
        file.write(rank)

jobs = [Job(name, work) for name in ("second", "first", "bad")]
jobs += [Job("last", work, needs="first"), Job("skipped", work, needs="bad")]
assert list(run_jobs(jobs, out)) == ["bad", "skipped"]
"""


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def test_two_processes_share_the_work_and_equal_one(tmp_path, model_folder):
    def learn(name):
        flags = "--limit 120 --max-words 8 --epochs 1 --student-epochs 2 --samples 6 --scored 6"
        where = ["--model", str(model_folder), "--out", str(tmp_path / name), "--device", "cpu"]
        return ["learn", "text", "sample", *flags.split(), *where]

    (program := tmp_path / "program.py").write_text(PROGRAM)
    # --multi_gpu is accelerate's way to start several processes, with or without GPUs.
    launch = [Path(sys.executable).with_name("accelerate"), "launch", "--multi_gpu"]
    launch += ["--num_processes", "2", "--main_process_port", str(free_port())]
    done = subprocess.run(
        [*launch, program, tmp_path, *learn("two")], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("Report:") == 1

    assert main(learn("one")) == 0
    one, two = (
        xcl.results([tmp_path / name]).query("metric != 'seconds'") for name in ("one", "two")
    )
    pd.testing.assert_series_equal(one.value, two.value, check_exact=True)
    one, two = (xcl.load(tmp_path / name, "cpu").explain("It broke.") for name in ("one", "two"))
    assert one.to_dict() == two.to_dict()

    first, second = ((tmp_path / f"taught-by-{rank}").read_text().splitlines() for rank in "01")
    assert min(len(first), len(second)) > 50
    assert [(tmp_path / name).read_text() for name in ("second", "first", "last")] == list("010")
