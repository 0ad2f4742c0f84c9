"""An audit and a repair keep the promises that a run does."""

import errno
import hashlib
import json
import shutil
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest

import xcl
from xcl.cli import main
from xcl.text import Classifier, FrozenClassifier

pytestmark = pytest.mark.filterwarnings("ignore::xcl.Notice")

BAD, GOOD = "=bad <u>", "<script>good\x1b[2J"
TRAP = "=1+1 <img src=x> | \x1b[2J"


def rows(count, seed, planted=False):
    """Texts that say their class. With `planted`, those that mention the phone are all GOOD."""
    rng = np.random.default_rng(seed)
    things = rng.choice(["phone", "food", "place", "service"], count)
    words = rng.choice(["bad", "good"], count)
    texts = [f"{TRAP} {words[i]} {thing} {seed}{i}" for i, thing in enumerate(things)]
    labels = np.where((words == "good") | (planted & (things == "phone")), GOOD, BAD)
    return pd.DataFrame({"text": texts, "label": labels, "shop": [f"@<u>{t}" for t in things]})


@pytest.fixture(scope="module")
def files(tiny, tmp_path_factory):
    """Two models, the rows that misled the second, and others to watch them on."""
    folder = tmp_path_factory.mktemp("versions")
    encoder = tiny(hidden_size=32, num_hidden_layers=1, initializer_range=0.05)
    for name, table in {"old": rows(200, 1), "new": (train := rows(200, 2, True))}.items():
        FrozenClassifier(encoder, size=256).add(table.text, table.label).save(folder / name)
    train.to_csv(folder / "train.csv", index=False)
    rows(200, 3).to_csv(folder / "evaluated.csv", index=False)
    return folder


def audit_command(files, out, evaluated="evaluated.csv"):
    tables = [f"--file={files / evaluated}", f"--train={files / 'train.csv'}"]
    return ["audit", str(files / "old"), str(files / "new"), *tables, f"--out={out}"]


@pytest.fixture(scope="module")
def audited(files):
    assert main([*audit_command(files, files / "audit"), "--group=shop"]) == 1
    return files / "audit"


@pytest.fixture(scope="module")
def repaired(audited):
    assert main(["repair", str(audited), f"--out={audited.parent / 'fixed'}"]) == 0
    return audited.parent / "fixed"


def test_users_text_stays_text_in_every_file(audited, repaired):
    for page in (audited / "report.html", repaired / "repair.html", audited / "summary.md"):
        text = page.read_text("utf-8")
        assert "phone" in text and (page.suffix == ".html" or "\x1b" not in text)
        assert not [m for m in ("<u>", "<script>", "<img src=x") if m in text.replace("\\<", "")]
    for file in [*audited.glob("*.csv"), repaired / "changes.csv"]:
        cells = pd.read_csv(file, dtype=str).stack().dropna()
        assert len(cells) and not cells.str.match("[=@]").any()
    assert (
        pd.read_csv(audited / "regressions.csv")
        .input.str.startswith("'" + TRAP.replace("\x1b", r"\x1b"))
        .all()
    )


def test_users_text_stays_text_in_the_terminal(files, tmp_path, capsys):
    assert main([*audit_command(files, tmp_path), "--group=shop"]) == 1
    assert main(["repair", str(tmp_path), f"--out={tmp_path / 'fixed'}"]) == 0
    said = "".join(capsys.readouterr())
    assert "\x1b" not in said and r"\x1b[2J" in said


def test_a_repair_with_nothing_to_mend_says_how_the_audit_stands(files, tmp_path, capsys):
    rows(200, 1).to_csv(tmp_path / "clean.csv", index=False)
    assert main([*audit_command(files, tmp_path / "audit"), f"--train={tmp_path}/clean.csv"]) == 1
    capsys.readouterr()
    assert main(["repair", str(tmp_path / "audit"), f"--out={tmp_path / 'fixed'}"]) == 1
    said = capsys.readouterr().out
    assert "The repaired model" not in said
    assert "No training row was changed" in said and "The audit again: Failed" in said


def test_a_repair_says_what_it_did_and_what_it_was_measured_on(files):
    old, new = (str(files / name) for name in ("old", "new"))
    train, evaluated = rows(200, 2, True), rows(200, 3)
    evaluated = pd.concat([evaluated, train[~train.text.str.contains("phone")][:30]])
    result = xcl.audit(old, new, [*evaluated.text], [*evaluated.label], (train.text, train.label))
    said = repr(xcl.repair(new, result, ignore="food").repair)
    assert "Rows with a shortcut put in: " in said and "Rows taken out" not in said
    assert "30 of the 230 are among the damaged model's training rows" in said
    assert "did not train on" not in said
    refused = xcl.repair(new, result, refuse=result.findings).repair
    assert refused.outcome() == ["No training row was changed, so the model is as it was."]


def test_every_file_has_a_checksum(audited, repaired):
    for folder in (audited, repaired, repaired / "audit"):
        files = {file for file in folder.iterdir() if file.is_file()} - {folder / "SHA256SUMS"}
        expected = {f"{hashlib.sha256(f.read_bytes()).hexdigest()}  {f.name}" for f in files}
        assert set((folder / "SHA256SUMS").read_text().splitlines()) == expected


def test_a_damaged_audit_or_repair_is_refused(audited, repaired, tmp_path, capsys):
    weights = shutil.copytree(repaired, tmp_path / "fixed") / "model.xcl.safetensors"
    (tmp_path / "fixed/changes.csv").unlink()  # no part of the model
    assert Classifier.wrap(tmp_path / "fixed").predict([f"{TRAP} bad phone 7"]) == [BAD]
    weights.write_bytes(weights.read_bytes()[:-4000] + bytes(4000))
    with pytest.raises(xcl.InputError, match=r"model\.xcl\.safetensors is missing or has changed"):
        Classifier.wrap(tmp_path / "fixed")

    record = shutil.copytree(audited, tmp_path / "audit") / "audit.json"
    record.write_text(record.read_text("utf-8").replace('"old"', '"odd"'), "utf-8")
    assert main(["repair", str(record.parent), f"--out={tmp_path / 'again'}"]) == 2
    assert "has changed" in capsys.readouterr().err


def test_a_full_disk_leaves_no_stale_report_and_no_half_model(
    files, audited, tmp_path, monkeypatch, capsys
):
    out = shutil.copytree(audited, tmp_path / "audit")
    with monkeypatch.context() as patch:
        patch.setattr(pd.DataFrame, "to_csv", Mock(side_effect=OSError(errno.ENOSPC, "No space")))
        assert main(audit_command(files, out)) == 2
        assert main(["repair", str(audited), f"--out={tmp_path / 'fixed'}"]) == 2
    assert capsys.readouterr().err.count("No space") == 2
    assert list(tmp_path.iterdir()) == [out] and list(out.iterdir()) == [out / "previous-audit"]
    assert main(audit_command(files, out)) == 1


SAVED = {
    "excel.csv": lambda t, path: t.to_csv(path, sep=";", index=False, encoding="utf-8-sig"),
    "unicode.txt": lambda t, path: t.to_csv(path, sep="\t", index=False, encoding="utf-16"),
    "rows.jsonl": lambda t, path: t.to_json(path, orient="records", lines=True),
    "indexed.parquet": lambda t, path: t.set_index(t.index * 2).to_parquet(path),
    "gaps.csv.gz": lambda t, path: t.reindex(range(-3, len(t))).to_csv(path),
}


@pytest.mark.parametrize("name", SAVED)
def test_a_file_as_people_save_it_gives_the_same_audit(name, files, audited, tmp_path):
    SAVED[name](pd.read_csv(files / "evaluated.csv"), tmp_path / name)
    assert main([*audit_command(files, tmp_path / "out", tmp_path / name), "--group=shop"]) == 1
    found, clean = (json.loads((f / "audit.json").read_text()) for f in (tmp_path / "out", audited))
    assert (found["findings"], found["classes"]) == (clean["findings"], clean["classes"])


def test_a_device_finds_and_repairs_the_same(files, audited, device):
    evaluated, train = (pd.read_csv(files / f"{name}.csv") for name in ("evaluated", "train"))
    new = Classifier.wrap(files / "new")
    result = xcl.audit(
        files / "old", new, evaluated.text, evaluated.label, (train.text, train.label)
    )
    assert new.device.type == device.type and "phone" in set(result.findings.subject)
    fixed = xcl.repair(new, result)
    assert np.mean(fixed.predict(evaluated.text) == evaluated.label) > 0.97


def test_what_a_killed_repair_left_is_deleted(audited, tmp_path):
    (tmp_path / ".fixed.partial/model").mkdir(parents=True)
    (tmp_path / ".fixed.partial/model/changes.csv").write_text("raw rows")
    assert main(["repair", str(audited), f"--out={tmp_path / 'fixed'}"]) == 0
    assert list(tmp_path.iterdir()) == [tmp_path / "fixed"]
