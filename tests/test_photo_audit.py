"""Audits and repairs of image models, from files and tensors, with tiny networks."""

import copy
import json
import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from test_photos import cache, command, tiny_pretrained  # noqa: F401
from torch import nn

import xcl
from xcl import InputError
from xcl.vision import ICL, Frozen, Replay, load_stream

CORNER = "the bottom right corner"
MARKS = {
    CORNER: lambda x: x[:, :, -7:, -7:].copy_(torch.eye(7)),
    "the border": lambda x: x.copy_(nn.functional.pad(x[:, :, 2:-2, 2:-2], [2] * 4, value=1)),
    "a colour cast": lambda x: x[:, 2].mul_(0.6).add_(0.4),
}


def pictures(count, seed, mark=None):
    "Noise of two classes that differ a little in red. The mark goes on those of class 1."
    random, labels = torch.Generator().manual_seed(seed), torch.arange(count) % 2
    images = 0.5 * torch.rand(count, 3, 28, 28, generator=random) + 0.1
    images[:, 0] += 0.05 * (labels + 0.3 * torch.randn(count, generator=random))[:, None, None]
    if mark:
        MARKS[mark](images[1::2])
    return images, labels


def trained(images, labels):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Flatten(), nn.Linear(3 * 28 * 28, 2))
    model[1].weight.data.zero_()
    adam = torch.optim.Adam(model.parameters(), 1e-3)
    for _ in range(150):
        adam.zero_grad()
        nn.functional.cross_entropy(model(images), labels).backward()
        adam.step()
    return model


@pytest.fixture(scope="module")
def old():
    return trained(*pictures(400, 0))


@pytest.mark.parametrize("mark", MARKS)
def test_a_mark_is_named_and_mended_away(mark, old, tmp_path):
    train, evaluated = pictures(400, 1, mark), pictures(200, 2)
    result = xcl.audit(old, trained(*train), *evaluated, train=train)
    assert result.passed is False
    assert result.findings.query("kind == 'region'")[["subject", "label"]].values.tolist() == [
        [mark, 1]
    ]
    assert sorted(result.rows.row) == list(range(1, 400, 2))

    inputs, labels = result.mend()
    misled, mended = trained(*train), trained(torch.stack(inputs), torch.tensor(labels))
    fresh, truth = pictures(200, 3)
    assert (mended(fresh).argmax(1) == truth).float().mean() > 0.85
    assert not xcl.audit(old, misled, fresh, truth).passed
    if mark != "a colour cast":  # even spread exactly, a cast costs this small learner 2 points
        assert xcl.audit(old, mended, fresh, truth).passed
    MARKS[mark](bases := fresh[truth == 0])
    assert misled(bases).argmax(1).float().mean() > 0.8
    assert mended(bases).argmax(1).float().mean() < 0.25

    assert result.save(tmp_path).read_text().count("data:image/jpeg") >= 8
    assert (tmp_path / "audit.json").stat().st_size < 10_000
    assert set(pd.read_csv(tmp_path / "rows.csv").input) == {"a picture"}


def test_a_harmless_retraining_passes(old):
    train = pictures(400, 1)
    assert xcl.audit(old, trained(*train), *pictures(200, 2), train=train).passed


def test_a_mark_is_found_though_the_watched_pictures_of_its_class_bear_it_too(old):
    train, evaluated = (pictures(400, seed, CORNER) for seed in (1, 2))
    result = xcl.audit(old, trained(*train), *evaluated, train=train)
    assert result.findings.subject.tolist() == [CORNER]


def test_without_training_pictures_a_mark_is_found_in_those_that_went_wrong(old):
    images, labels = pictures(200, 2)
    MARKS[CORNER](images[:100:2])

    def new(images):
        return old(images) + (images[:, 0, -1, -1:] == 1) * torch.tensor([0, 20])

    assert CORNER in xcl.audit(old, new, images.numpy(), labels).findings.subject.tolist()


def test_a_module_is_repaired_as_a_copy(old):
    train = pictures(400, 1, CORNER)
    new = trained(*train)
    weights = copy.deepcopy(new.state_dict())
    result = xcl.audit(old, new, *pictures(200, 2), train=train)
    fixed = xcl.repair(new, result, check=pictures(200, 3), epochs=40, lr=3e-3)
    torch.testing.assert_close(new.state_dict(), weights)
    marked, labels = pictures(200, 4)
    MARKS[CORNER](marked)
    right = [(model(marked).argmax(1) == labels).float().mean() for model in (new, fixed)]
    assert right[1] > right[0] + 0.1 and fixed.repair.helped
    for wrong, words in [
        ({"ignore": ["x"]}, "of pictures"),
        ({"lr": 0}, "lr"),
        ({"x": 1}, "no 'x'"),
    ]:
        with pytest.raises(InputError, match=words):
            xcl.repair(new, result, **wrong)
    with pytest.raises(InputError, match="yourself"):
        xcl.repair(lambda images: new(images), result)


@pytest.mark.filterwarnings("ignore::xcl.Notice")
@pytest.mark.parametrize("frozen", [True, False])
def test_a_run_is_repaired_and_left_alone(frozen, old):
    [task] = load_stream(pictures(400, 1, CORNER), "class")
    learner = Frozen(nn.Flatten()) if frozen else Replay(hidden=(), steps=600, coreset=2)
    new, evaluated = ICL(learner, saliency="none").learn(task), pictures(200, 2)
    before = new.predict_proba(evaluated[0])
    fixed = xcl.repair(new, xcl.audit(old, new, *evaluated, train=task))
    [effect] = fixed.repair.effects.itertuples()
    assert effect.after < effect.before - 0.3
    np.testing.assert_array_equal(new.predict_proba(evaluated[0]), before)


def write(folder, images, labels):
    for row, (image, label) in enumerate(zip(images, labels.tolist(), strict=True)):
        (folder / "ab"[label]).mkdir(parents=True, exist_ok=True)
        picture = Image.fromarray((255 * image.clamp(0, 1)).byte().permute(1, 2, 0).numpy())
        picture.resize((56, 42 + row % 3 * 14), 0).save(folder / "ab"[label] / f"{row}.png")
    return folder


@pytest.mark.filterwarnings("ignore::xcl.Notice")
def test_the_commands_audit_and_repair_runs_on_folders(tmp_path, capsys):
    model = tiny_pretrained(tmp_path / "model", "resnet")
    for name, data in {"old": pictures(200, 0), "new": pictures(200, 1, "the border")}.items():
        folder = write(tmp_path / f"{name}-photos", *data)
        learn = ["learn", "vision", folder, "--model", model, "--saliency", "none"]
        assert command(*learn, "--out", tmp_path / name) == 0
    evaluated = write(tmp_path / "watched", *pictures(160, 2))
    (evaluated / "a" / "broken.png").write_bytes(b"\x89PNG")
    audit = ["audit", tmp_path / "old", tmp_path / "new", "--file", evaluated]
    assert command(*audit, "--train", folder, "--out", tmp_path / "audit") == 1
    found = json.loads((tmp_path / "audit/audit.json").read_text())["findings"]
    assert ["the border", "b"] in [[one["subject"], one["label"]] for one in found]
    assert command(*audit, "--group", "camera", "--out", tmp_path / "other") == 2
    (tmp_path / "empty/a").mkdir(parents=True)
    assert command(*audit[:-1], tmp_path / "empty", "--out", tmp_path / "other") == 2
    said = capsys.readouterr()
    assert "empty holds no pictures" in said.err
    assert found[0]["evidence"][-1] in said.out
    assert command("repair", tmp_path / "audit", "--out", tmp_path / "fixed") == 1
    said = capsys.readouterr().out  # a random backbone cannot unlearn the border altogether
    assert "The repair helped" in said and "has not passed its audit" in said
    assert xcl.load(tmp_path / "fixed").classes_of() == ["a", "b"]
    shutil.copy(evaluated / "a/0.png", folder / "b/1.png")
    assert command("repair", tmp_path / "audit", "--out", tmp_path / "again") == 2


@pytest.mark.filterwarnings("ignore::xcl.Notice")
def test_a_repair_trains_on_no_picture_that_is_tested_or_checked(old, monkeypatch):
    [task] = load_stream(train := pictures(400, 1, CORNER), "class")
    new, sizes = ICL(Replay(hidden=(), steps=200, coreset=2), saliency="none").learn(task), []
    result = xcl.audit(old, new, *pictures(200, 2), train=train)
    monkeypatch.setattr(Replay, "learn", lambda _, images, *rest: sizes.append(len(images)))
    xcl.repair(new, result)
    xcl.repair(new, result, check=(task.val.inputs, task.val.labels))
    assert sizes == [400 - len(task.test), len(task.train)]
