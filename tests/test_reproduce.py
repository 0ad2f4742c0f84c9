"""`xcl reproduce` at the scale for a GPU, cut down to a few examples."""

import json
import os
from dataclasses import replace

import pandas as pd
import pytest

from xcl.cli import main
from xcl.experiments.jobs import Job, run_jobs, wall_minutes
from xcl.experiments.papers import icl_paper, lle_paper


def stored(folder):
    return json.loads((folder / "run.json").read_text())


def test_lle_runs_on_the_device_from_a_local_model(device, model_folder, monkeypatch, tmp_path):
    gpu = lle_paper.SCALES["gpu"]
    small = {"lime": (4, 8), "teacher_samples": 4, "lime_steps": (2,), "scored": 6}
    small |= {"tagger": gpu.tagger | {"width": 8, "layers": 1, "student_epochs": 1}}
    small |= {"shared": gpu.shared | {"epochs": 1}, "data": lle_paper.SCALES["tiny"].data}
    monkeypatch.setitem(lle_paper.SCALES, "gpu", replace(gpu, **small))
    only = ["--only=lrp-fresh", "--only=lime-fresh", "--only=lime-8"]
    assert main(["reproduce", "lle", f"--out={tmp_path}", f"--model={model_folder}", *only]) == 0
    assert (tmp_path / "experiment.txt").read_text() == "lle gpu"
    assert stored(tmp_path / "seed-0/lime-fresh")["device"].startswith(device.type)
    assert "LLE-lrp is more faithful than random" in set(pd.read_csv(tmp_path / "claims.csv").claim)


def test_icl_runs_on_the_device_and_stops_in_time(device, monkeypatch, tmp_path, capsys):
    tiny = icl_paper.SCALES["tiny"]
    small = ("streams", "data", "learner", "summary_images", "probe_images")
    gpu = replace(icl_paper.SCALES["gpu"], **{name: getattr(tiny, name) for name in small})
    monkeypatch.setitem(icl_paper.SCALES, "gpu", gpu)
    command = [
        "reproduce",
        "icl",
        f"--out={tmp_path}",
        "--seeds=2",
        "--only=seeds/sample/icl-coreset",
    ]
    assert main([*command, "--minutes=0"]) == 0
    out, error = capsys.readouterr()
    assert "16 of 16 jobs have no results" in out and "not measured" in error
    assert main(command) == 0 and "15 of 16 jobs have no results" in capsys.readouterr().out
    assert stored(tmp_path / "seed-1/sample/icl-coreset")["device"].startswith(device.type)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["icl", "--scale=gpu"], "wants a GPU"),
        (["icl", "--model=bert"], "leave out --model"),
        (["icl", "--workers=0"], "workers=0"),
        (["lle", "--scale=tiny", "--model=./absent"], "no such folder"),
    ],
)
def test_a_mistake_is_found_before_any_job(flags, cause, tmp_path, capsys, monkeypatch):
    for gpu in ("torch.cuda", "torch.backends.mps"):
        monkeypatch.setattr(f"{gpu}.is_available", lambda: False)
    assert main(["reproduce", *flags, f"--out={tmp_path}"]) == 2
    assert cause in (error := capsys.readouterr().err) and "[1/" not in error


def test_workers_run_the_same_jobs_in_other_processes(tmp_path):
    scale = replace(icl_paper.SCALES["tiny"], width=16)
    job = icl_paper.all_jobs(scale, 1, tmp_path, "cpu")[0]
    others = [Job("pid", lambda path: path.write_text(str(os.getpid())))]
    others += [Job("bad", os.listdir), Job("after", os.mkdir, needs="bad")]
    assert list(run_jobs([job, *others], tmp_path, workers=2)) == ["bad", "after"]
    assert int((tmp_path / "pid").read_text()) != os.getpid()
    assert not run_jobs([job], tmp_path / "alone")
    there, here = (stored(out / job.name)["steps"] for out in (tmp_path, tmp_path / "alone"))
    assert there == here  # a step's folder is named by a digest of its results


def test_the_gpu_scale_is_as_long_as_its_page_says(tmp_path):
    minutes = 0
    for paper in (lle_paper, icl_paper):
        scale = paper.SCALES["gpu"]
        jobs = paper.all_jobs(scale, scale.seeds, tmp_path, "cpu")
        assert max(job.minutes for job in jobs) < 8
        minutes += wall_minutes(jobs, 4)
    assert minutes == pytest.approx(29, abs=1)
