"""Runs that release 0.1.0 stored go on as they did under it, and no score has changed since."""

import json

import pytest
from answers import PROGRAMS, STORED, answers_of

RELEASED = json.loads(STORED.read_text())


@pytest.mark.parametrize("name", PROGRAMS)
def test_the_answers_are_those_of_the_release(name, tmp_path):
    found = answers_of(name, tmp_path)
    for key, values in RELEASED[name].items():
        assert found[key] == pytest.approx(values, rel=2e-3, abs=5e-4, nan_ok=True), key
