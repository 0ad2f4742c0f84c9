"""A finished step is never lost, and a resumed run equals an unbroken one. `--slow` tries more."""

import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.skipif(sys.platform != "linux", reason="forks, and limits file sizes")
@pytest.mark.parametrize("half", ["text", "vision"])
def test_a_broken_run_resumes_to_the_same_end(
    half, reviews, model_folder, quick, tmp_path, request
):
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in quick.items()]
    arguments = {
        "text": [reviews, "--model", model_folder, *flags],
        "vision": [
            "sample",
            "--limit=20",
            "--size=12",
            "--epochs=1",
            "--coreset=4",
            "--classes-per-task=5",
        ],
    }[half]
    points = 28 if request.config.getoption("--slow") else 4
    script = [sys.executable, Path(__file__).with_name("crash.py"), tmp_path, str(points)]
    done = subprocess.run(
        [*script, "learn", half, *arguments, "--device=cpu"], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert len(done.stdout.splitlines()) == points
