"""Stored run folders that every later release must open. Never write these again."""

import json
import shutil
from pathlib import Path

import pytest

import xcl

STORED = Path(__file__).with_name("format-1")
EXPECTED = json.loads((STORED / "explanations.json").read_text())


def test_a_text_run_explains_as_it_did_and_goes_on(stream, tmp_path):
    lle = xcl.load(shutil.copytree(STORED / "text", tmp_path / "run"))
    assert lle.explain("a good case").scores == pytest.approx(EXPECTED["text"], abs=1e-4)
    lle.learn(stream[2]).save(tmp_path / "run")
    assert xcl.results(tmp_path / "run").task.unique().tolist() == ["amazon", "imdb", "yelp"]


def test_an_image_run_explains_as_it_did_and_goes_on(tmp_path):
    icl = xcl.load(shutil.copytree(STORED / "vision", tmp_path / "run"), device="cpu")
    middle_row = icl.explain(icl.steps[0].test.inputs[:1], 0).maps[0, 6]
    assert middle_row == pytest.approx(EXPECTED["vision"], abs=1e-3)
    icl.learn(xcl.vision.load_stream("sample", limit=20, size=12)[2]).save(tmp_path / "run")
    assert xcl.results(tmp_path / "run").step.max() == 3
