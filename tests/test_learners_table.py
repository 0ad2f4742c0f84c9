"""The table of learners and seeds, from Python and from the command line."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy.stats import ttest_rel

import xcl
from xcl import InputError, Notice, Split, Stream, Task, compare_learners
from xcl.cli import commands, main
from xcl.core.scores import Score
from xcl.core.tasks import rng_for
from xcl.learn.loop import Loop
from xcl.learn.runs import Run, Step

POINTS = Split(np.arange(10)[:, None], [0, 1] * 5)
TOY = Stream([Task(name, POINTS, POINTS, POINTS) for name in "abc"], ["0", "1"])
FADING = [[8], [9, 9], [6, 10, 8]]  # right answers of ten, on each task after each step
STEADY = [[9], [9, 9], [9, 9, 9]]


class Scripted(Loop):
    """Gets the lowest points right, as many as its script says, less one for each seed."""

    kind = "scripted"

    def __init__(self, script, seed, slope=1, log=None):
        super().__init__(seed)
        self.script, self.slope, self.log = script, slope, [] if log is None else log

    def step(self, task, number):
        self.log.append((self.seed, task.name))
        step = Step(task.name, task.test.sample(len(task.test), rng_for(self.script)))  # shuffled
        counts = np.array(self.script[number]) - self.slope * self.seed
        for seen, count in zip([*self.steps, step], counts, strict=True):
            step.scores.append(
                Score(seen.name, "script", "accuracy", seen.test.inputs[:, 0] < count)
            )
        return step


BOTH = {"fading": lambda seed: Scripted(FADING, seed), "steady": lambda s: Scripted(STEADY, s, 0)}


def test_figures_match_those_worked_out_by_hand():
    table = compare_learners(TOY, BOTH, bounds=False)
    fading = table.summary.loc["fading"]
    assert table.runs.query("learner == 'fading'").accuracy.tolist() == pytest.approx(
        [0.8, 0.7, 0.6]
    )
    assert fading.accuracy == pytest.approx(0.7)
    assert fading.accuracy_stderr == pytest.approx(0.1 / 3**0.5)
    assert fading.forgetting == pytest.approx(((0.9 - 0.6) + (0.9 - 1.0)) / 2)
    assert fading.backward_transfer == pytest.approx(((0.6 - 0.8) + (1.0 - 0.9)) / 2)
    [test] = table.tests.itertuples()
    assert (test.over, test.n) == ("seeds", 3)
    assert test.p == pytest.approx(ttest_rel([0.8, 0.7, 0.6], [0.9] * 3).pvalue)
    assert "70.0 ± 5.8" in repr(table) and "70.0 ± 5.8" in table._repr_html_()


def test_one_seed_pairs_the_examples_whatever_their_order():
    table = compare_learners(TOY, BOTH, seeds=1, bounds=False)
    right = [np.concatenate([np.arange(10) < n for n in s[-1]]) * 1.0 for s in (FADING, STEADY)]
    assert table.tests.p[0] == pytest.approx(ttest_rel(*right).pvalue)
    assert "30 test examples" in repr(table) and "one seed" in repr(table)


def test_one_learner_on_one_task_has_no_tests_and_no_forgetting(tmp_path):
    table = compare_learners(TOY[:1], {"only": BOTH["steady"]}, 1, tmp_path, bounds=False)
    assert table.tests.empty and table.summary.forgetting.isna().all() and "90.0" in repr(table)


def test_seeds_that_change_nothing_are_pointed_out():
    learners = {"a": lambda seed: Scripted(FADING, 0), "b": BOTH["steady"]}
    with pytest.raises(InputError, match="does not pass its seed on"):
        compare_learners(TOY, learners, bounds=False)
    learners["a"] = lambda seed: Scripted(FADING, seed, 0)
    with pytest.warns(Notice, match="same for every seed"):
        table = compare_learners(TOY, learners, bounds=False)
    assert table.tests.p_holm.isna().all() and not table.tests.significant.any()


def test_a_folder_resumes_and_names_stay_text(tmp_path):
    log, name = [], "=1+1 <b>/../\x1b"
    learners = {name: lambda seed: Scripted(FADING, seed, log=log), "steady": BOTH["steady"]}
    compare_learners(TOY[:2], learners, 1, tmp_path, bounds=False)
    table = compare_learners(TOY, learners, 2, tmp_path, bounds=False)
    again = compare_learners(TOY, learners, 2, tmp_path, bounds=False)
    assert log == [(seed, task) for seed in (0, 1) for task in "abc"]
    pd.testing.assert_frame_equal(again.runs, table.runs)
    assert (table.runs.cpu_seconds > 0).all() and Run(tmp_path / "1-1-b/seed-1").kind == "scripted"
    for file, column in [("summary", "learner"), ("runs", "learner"), ("tests", "a")]:
        assert pd.read_csv(tmp_path / f"{file}.csv")[column][0] == "'" + name.replace(
            "\x1b", r"\x1b"
        )
    assert "<b>" not in table._repr_html_() and "\x1b" not in repr(table)
    with pytest.raises(InputError, match="has learned 'a', 'b', 'c'"):
        compare_learners(TOY[::-1], learners, 1, tmp_path, bounds=False)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"seeds": 0}, "whole number"),
        ({"epochs": 2}, "reach no learner"),
        ({"seeds": [1, 1]}, "different seeds"),
        ({"stream": "banking77"}, "load_stream"),
        ({"learners": {}}, "list of names"),
        ({"learners": {"a": 3}}, "dict of settings"),
        ({"learners": {"a": xcl.vision.EWC}}, "dict of settings"),
        ({"learners": {"a": lambda seed: None}}, "new Loop"),
        ({"learners": {"a": {"seed": 1}}}, "seeds="),
        ({"learners": {"a b": BOTH["steady"], "A/B": BOTH["steady"]}}, "share a folder"),
        ({"learners": {"no replay": BOTH["steady"]}, "bounds": True}, "bound's name"),
        ({"bounds": True}, "neither texts nor images"),
    ],
)
def test_mistakes_get_one_line(change, message, tmp_path):
    with pytest.raises(InputError, match=message) as caught:
        compare_learners(
            **{"stream": TOY, "learners": BOTH, "bounds": False} | change, out=tmp_path
        )
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize("multi_label", [False, True])
def test_joint_training_is_scored_on_each_task(stream, tiny, tmp_path, multi_label):
    def recut(task, size, flip):
        splits = [task.train, task.val, task.train.take(range(size))]
        labels = [split.labels ^ flip for split in splits]
        labels = [np.eye(2, dtype=bool)[given] for given in labels] if multi_label else labels
        splits = [Split(split.inputs, given) for split, given in zip(splits, labels, strict=True)]
        return Task(task.name, *splits, task.classes[:: -1 if flip else 1])

    tasks = [recut(stream[0], 5, 0), recut(stream[1], 20, 1)]
    kind = {"problem_type": "multi_label_classification"} if multi_label else {}
    model = xcl.text.Classifier.from_pretrained(
        tiny(id2label=dict(enumerate(stream.classes)), **kind)
    )
    weights = model.fingerprint()
    table = compare_learners(tasks, ["finetune"], 1, tmp_path / "t", model=model, epochs=1)
    assert model.fingerprint() == weights

    joint, right = xcl.load(tmp_path / "t/joint-training/seed-0-tasks-2").classifier, []
    for task, flip in zip(tasks, (0, 1), strict=True):
        labels = task.test.labels ^ bool(flip)  # back to the stream's numbering
        right.append(np.asarray(joint.output_kind.right(joint.logits(task.test.inputs), labels)))
    row = table.summary.loc["joint training"]
    assert row.accuracy == pytest.approx(np.mean([part.mean() for part in right]))
    assert np.isnan(row.forgetting) and np.isnan(row.backward_transfer)
    accuracy = table.summary.accuracy
    gaps = accuracy[table.tests.a].to_numpy() - accuracy[table.tests.b].to_numpy()
    assert len(gaps) == 3 and table.tests.difference.tolist() == pytest.approx(gaps, abs=1e-6)


@pytest.fixture
def topics(tmp_path, sentences):
    table = pd.DataFrame(
        {"text": [text[:30] for text in sentences[:48]], "label": list("abcd") * 12}
    )
    table.to_csv(tmp_path / "topics.csv", index=False)
    return tmp_path / "topics.csv"


def test_the_page_s_own_learner_changes_only_later_tasks(topics, model_folder, tmp_path):
    page = next((Path(__file__).parent.parent / "nbs/learn").glob("*_learner_table.ipynb"))
    cells = ["".join(cell["source"]) for cell in json.loads(page.read_text("utf-8"))["cells"]]
    imports = "import torch, torch.nn.functional as F\nfrom copy import deepcopy\n"
    names = {"TextLearning": xcl.text.TextLearning}
    exec(imports + next(cell for cell in cells if cell.startswith("class LwF")), names)

    stream = xcl.text.load_stream(topics, classes_per_task=2)
    learners = {"plain": {}, "lwf": {"learner": names["LwF"]}}
    shared = {"model": model_folder, "epochs": 2, "memory": 0, "per_class": 0}
    compare_learners(stream, learners, 1, tmp_path / "t", bounds=False, **shared)
    plain, lwf = (xcl.text.Classifier.wrap(tmp_path / f"t/{name}/seed-0") for name in learners)
    assert plain.classes == lwf.classes and plain.fingerprint() != lwf.fingerprint()


def test_the_command_for_texts(topics, model_folder, tmp_path, capsys):
    out = tmp_path / "table"
    command = f"learners text {topics} --classes-per-task 2 --model {model_folder} --epochs 1"
    command = [*command.split(), "--out", str(out)]
    assert main([*command, "--learner", "nonsense"]) == 2 and not out.exists()
    assert main([*command, "--seeds", "1", "--no-bounds"]) == 0
    shown = capsys.readouterr()
    assert "frozen − finetune" in shown.out and "finetune, seed 0" in shown.err
    for asked in (["explain", "RUN", "a text"], ["evaluate", "RUN"]):
        assert main([str(out / "frozen/seed-0") if word == "RUN" else word for word in asked]) == 2
        [line] = capsys.readouterr().err.splitlines()
        assert "has no student" in line


def test_learning_with_no_teacher(reviews, model_folder, tmp_path, capsys):
    command = f"learn text {reviews} --teacher none --model {model_folder} --epochs 1"
    assert main([*command.split(), "--out", str(tmp_path / "run")]) == 0
    assert "faithfulness" not in capsys.readouterr().out


@pytest.fixture
def photos(tmp_path):
    rng = np.random.default_rng(0)
    for label in "abcd":
        (tmp_path / "photos" / label).mkdir(parents=True)
        for number in range(10):
            pixels = rng.integers(0, 256, (8, 8), dtype=np.uint8)
            Image.fromarray(pixels).save(tmp_path / "photos" / label / f"{number}.png")
    return tmp_path / "photos"


def test_image_learners_by_name_and_as_objects(photos, tmp_path):
    stream, own = xcl.vision.load_stream(photos), xcl.vision.EWC(strength=3)
    learners = {"replay": {"coreset": 4}, "own": {"learner": own, "attention": "saliency"}}
    table = compare_learners(stream, learners, 1, tmp_path / "t", epochs=1, hidden=(4,))
    assert len(table.tests) == 6 and table.summary.forgetting.notna().all() and not own.shape
    stored = {run.parent.name: Run(run).settings for run in (tmp_path / "t").glob("*/seed-0")}
    kinds = {"no-replay": "finetune", "replay": "replay", "own": "ewc", "joint-training": "joint"}
    assert {name: settings["learner"] for name, settings in stored.items()} == kinds
    assert all(settings["hidden"] == [4] for settings in stored.values())
    assert (stored["replay"]["summary_images"], stored["own"]["summary_images"]) == (1, 50)
    with pytest.raises(InputError, match="Learner 'vcl': VCL has no setting 'colour'"):
        compare_learners(stream, {"vcl": {"colour": 1}})


def test_the_command_for_images(photos, tmp_path):
    command = f"learners vision {photos} --learner finetune --epochs 1 --seeds 1 --seed 4"
    assert main([*command.split(), "--no-bounds", "--out", str(tmp_path / "t")]) == 0
    assert pd.read_csv(tmp_path / "t/runs.csv").seed.tolist() == [4]


@pytest.mark.parametrize("reading", [{}, {"scenario": "domain"}])
def test_the_seed_shuffles_the_classes_of_images(photos, reading):
    streams = [commands._shuffled_images(str(photos), seed, reading) for seed in range(3)]
    assert len({stream[0].name for stream in streams}) > 1
    ready_cut = commands._shuffled_images(str(photos.parent), 1, reading)
    assert [task.name for task in ready_cut] == ["photos"]
