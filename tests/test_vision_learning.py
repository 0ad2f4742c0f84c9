"""What every learner must do inside ICL: odd tasks, saving, resuming and being interrupted."""

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn
from torchvision.models.resnet import BasicBlock, ResNet

import xcl
from xcl import InputError, Notice
from xcl.learn.runs import Run
from xcl.show.vision_report import galleries
from xcl.vision import EWC, ICL, PDA, VCL, FineTune, Joint, Replay, load_stream
from xcl.vision.icl.explaining import ViewExplainer
from xcl.vision.learners.vcl import BayesianNet

QUICK = {"hidden": (24,), "epochs": 12, "lr": 0.02, "batch_size": 32}
FEW = {"summary_images": 3, "probe_images": 2}
LEARNERS = {
    "vcl": lambda: VCL(coreset=6, coreset_method="k-center", coreset_epochs=3, **QUICK),
    "ewc": lambda: EWC(fisher_samples=10, **QUICK),
    "replay": lambda: Replay(coreset=10, **QUICK),
    "finetune": lambda: FineTune(**QUICK),
    "joint": lambda: Joint(**QUICK),
}
each_learner = pytest.mark.parametrize("make", LEARNERS.values(), ids=LEARNERS)


def stripes(labels, count=20, channels=1):
    "8×8 images whose bright row is the place of their class in `labels`."
    places = np.arange(count * len(labels)) % len(labels)
    images = 0.3 * np.random.default_rng(0).random((len(places), channels, 8, 8))
    images[np.arange(len(places)), :, places % 8] = 1
    return images, np.array(labels)[places]


def three_tasks(scenario="task"):
    return load_stream(stripes([3, 7, 8, 10, 42, 50, 51, 52]), scenario, classes_per_task=[3, 2, 3])


@each_learner
def test_tasks_of_unequal_size_are_learned_in_the_users_labels(make):
    icl = ICL(make(), attention="flat", **FEW)
    for number, task in enumerate(three_tasks()):
        truth = np.array(task.classes)[task.test.labels]
        np.testing.assert_array_equal(icl.learn(task).predict(task.test.inputs, number), truth)
        assert ("forgetting" in set(icl.evaluate().metric)) == (number > 0)
    assert icl.classes_of(1) == [10, 42]


@each_learner
@pytest.mark.parametrize("scenario", ["task", "class"])
def test_a_resumed_run_equals_an_unbroken_one(make, scenario, tmp_path):
    stream = three_tasks(scenario)
    unbroken = ICL(make(), "shuffled", **FEW).run(stream, tmp_path / "unbroken")
    first = ICL(make(), "shuffled", **FEW).learn(stream[0]).learn(stream[1])
    first.save(tmp_path / "broken")
    resumed = ICL.from_run(Run(tmp_path / "broken")).run(stream, tmp_path / "broken")
    pd.testing.assert_frame_equal(resumed.history, unbroken.history, check_exact=True)
    images = stream[0].test.inputs
    np.testing.assert_array_equal(resumed.explain(images, 0).maps, unbroken.explain(images, 0).maps)


@pytest.mark.parametrize(
    "make",
    [*LEARNERS.values(), lambda: EWC(nn.Sequential(nn.Flatten(), nn.Linear(64, 2)), epochs=2)],
    ids=[*LEARNERS, "own model"],
)
def test_an_interrupted_step_leaves_no_trace(make, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    with torch.random.fork_rng():
        torch.manual_seed(0)
        clean = ICL(make(), **FEW)
    torch.manual_seed(0)
    troubled = ICL(make(), **FEW)
    for task in three_tasks("class")[:2]:
        with monkeypatch.context() as patched, pytest.raises(KeyboardInterrupt):
            patched.setattr(ViewExplainer, "probe", interrupt)
            troubled.learn(task)
        pd.testing.assert_frame_equal(troubled.learn(task).history, clean.learn(task).history)


def test_a_plain_task_is_answered_in_its_own_numbers():
    icl = ICL(LEARNERS["replay"](), None, overlap="keep", **FEW)
    for name, labels in {"a": [3, 7], "b": [10, 42]}.items():
        images, labels = stripes(labels)
        split = xcl.Split(torch.tensor(images), labels)
        icl.learn(xcl.Task(name, split, split.take([]), split))
        np.testing.assert_array_equal(icl.predict(images, name), labels)


@pytest.mark.parametrize(("learner", "kept"), [(VCL, 12), (Replay, 24)])
def test_a_coreset_larger_than_the_task_shrinks(learner, kept):
    (task,) = load_stream(stripes(["a", "b"], count=15))
    with pytest.warns(Notice, match=f"{kept}.*not 200"):
        ICL(learner(coreset=200, **QUICK), **FEW).learn(task)


def test_vcl_divides_its_kl_by_the_training_set_without_the_coreset(monkeypatch):
    calls, loss = [], BayesianNet.loss
    monkeypatch.setattr(BayesianNet, "loss", lambda *given: calls.append(given) or loss(*given))
    images, labels = stripes([0, 1], count=50)
    vcl = VCL(hidden=(4,), coreset=10, epochs=1, batch_size=30)
    vcl.learn(torch.tensor(images).float(), torch.tensor(labels), head=0, classes=2)
    assert [(len(batch), size) for _, batch, _, size, _ in calls] == [(30, 90)] * 3
    trained = torch.cat([batch for _, batch, *_ in calls])
    assert len(torch.cat([trained, vcl.coresets[0]["images"]]).unique(dim=0)) == 100


def test_the_shortcut_applies_to_vcl_and_changes_nothing():
    task = three_tasks()[0]
    model = ICL(LEARNERS["vcl"](), **FEW).learn(task).learner.predictor(0)
    quick, plain = (PDA(model, task.train.inputs, 3, 5, shortcut=on) for on in (True, False))
    assert quick.layer is model.first
    maps = [pda.explain(task.test.inputs).maps for pda in (quick, plain)]
    np.testing.assert_allclose(*maps, atol=1e-4)


def test_replay_takes_as_many_steps_as_the_new_task_needs():
    model, steps = nn.Sequential(nn.Flatten(), nn.Linear(64, 4)), []
    replay = Replay(model, coreset=3000, epochs=2)
    replay.learn(torch.rand(3000, 1, 8, 8), torch.arange(3000) % 2, head=0, classes=2)
    replay.model[1].weight.register_hook(steps.append)
    with pytest.warns(Notice):
        replay.learn(torch.rand(12, 1, 8, 8), torch.arange(12) % 2, head=1, classes=2)
    assert len(steps) == 2


def test_an_unknown_task_never_picks_the_mask():
    stream, icl = three_tasks("domain"), ICL(LEARNERS["replay"](), **FEW)
    images = icl.learn(stream[0]).learn(stream[1]).steps[0].test.inputs
    np.testing.assert_array_equal(icl.predict_proba(images, 0), icl.predict_proba(images, 1))
    assert "accuracy_own_mask" in set(icl.evaluate().metric)


def test_test_images_do_not_steer_the_mask():
    task, masks = three_tasks()[0], []
    for _ in range(2):
        masks.append(ICL(LEARNERS["finetune"](), **FEW).learn(task).learning.tasks[0].evidence)
        task.test.inputs = 1 - task.test.inputs
    np.testing.assert_array_equal(*masks)


def test_a_torchvision_cnn_learns_and_is_handed_back(tmp_path):
    def learner():
        return Replay(ResNet(BasicBlock, [1] * 4, num_classes=2), coreset=4, epochs=1, batch_size=8)

    stream = load_stream(stripes([0, 1, 2, 3], count=8, channels=3))
    sparse = lambda model, reference: PDA(model, reference, 4, 6, samples=1, stride=4)  # noqa: E731
    icl = ICL(learner(), saliency=sparse, **FEW).run(stream, tmp_path)
    with pytest.raises(InputError, match="pass learner= and saliency="):
        ICL.from_run(Run(tmp_path))
    loaded = ICL.from_run(Run(tmp_path), learner=learner(), saliency=sparse)
    images = stream[1].test.inputs
    np.testing.assert_array_equal(loaded.explain(images, 1).maps, icl.explain(images, 1).maps)


class NearestMean:
    "A learner that has nothing but the protocol."

    def __init__(self):
        self.means = []

    def learn(self, images, labels, head, classes):
        self.means.append(torch.stack([images[labels == c].mean(0) for c in range(classes)]))

    def logits(self, images, head):
        return -torch.cdist(images.flatten(1), self.means[head].flatten(1))

    def state_dict(self):
        return {"means": self.means}

    def load_state_dict(self, state):
        self.means = list(state["means"])


def test_the_cost_of_explaining_and_the_report_do_not_grow_with_the_tasks(tmp_path):
    counts = []

    class Brightness:
        def explain(self, images):
            counts[-1] += len(images)
            return images[:, 0]

    icl = ICL(NearestMean(), None, lambda *_: Brightness(), tracked_tasks=2, **FEW)
    for task in load_stream(stripes(range(200), count=15)):
        counts.append(0)
        icl.learn(task)
    assert counts == [3 + 2] + [3 + 2 * 2] * 99
    assert xcl.accuracy_matrix(icl.history).iloc[-1].tolist() == [1] * 100
    icl.save(tmp_path)
    shown = galleries(Run(tmp_path), icl.steps)
    assert [sum(len(panels) for _, panels in one.cards) for one in shown] == [4, 12, 6]
    assert "At most 6 tasks" in shown[1].about


def test_mistakes_are_named_and_cost_nothing():
    stream, icl = three_tasks(), ICL(LEARNERS["vcl"](), **FEW)
    with pytest.raises(InputError, match="Nothing has been learned"):
        icl.predict(stream[0].test.inputs)
    images, before = stream[0].test.inputs, icl.learn(stream[0]).history
    mistakes = {
        "has not been learned": lambda: icl.explain(images, task=1),
        "N×1×8×8": lambda: icl.learn(load_stream(stripes([0, 1], channels=3))[0]),
        "scale them": lambda: icl.predict(images * 255),
        "3, 7, 8": lambda: icl.explain(images, labels=42),
        "is no learner": lambda: ICL(nn.Linear(2, 2)),
        "'circles'": lambda: ICL(attention="rings"),
        "first layer": lambda: ICL(Replay(nn.Conv2d(3, 2, 1))).learn(stream[0]),
        "size=": lambda: VCL().learn(torch.zeros(2, 1, 1024, 1024), torch.arange(2), 0, 2),
        "diverged": lambda: ICL(FineTune(epochs=5, lr=1e30)).learn(stream[0]),
    }
    for message, mistake in mistakes.items():
        with pytest.raises(InputError, match=message):
            mistake()
    pd.testing.assert_frame_equal(icl.history, before)
    assert icl.predict(images[:0]).shape == (0,) and len(icl.explain(images[:0])) == 0


def test_several_labels_an_image_are_refused():
    split = xcl.Split(np.zeros((4, 1, 8, 8), np.float32), np.ones((4, 3), bool))
    icl = ICL()
    with pytest.raises(xcl.InputError, match=r"^Task 'tags' has several labels an image.*class\.$"):
        icl.learn(xcl.Task("tags", split, split, split))
    assert (icl.steps, icl.learning.catalogue.heads) == ([], [])


def test_a_run_with_a_head_for_each_task_asks_which():
    stream, make = three_tasks(), LEARNERS["replay"]
    icl, images = ICL(make(), None, **FEW).learn(stream[0]).learn(stream[1]), stream[0].test.inputs
    for ask in icl.predict, icl.predict_proba, icl.explain, lambda _: xcl.vision.GradCAM(icl):
        with pytest.raises(InputError, match=r"give task=.*'3 / 7 / 8', '10 / 42'"):
            ask(images)
    with pytest.raises(InputError, match=r"predictor\(head\)"):
        xcl.vision.ImageClassifier.wrap(icl.learner)
    truth, whole = stream[0].test.named(stream.classes), ICL(make(), None, **FEW)
    for task in three_tasks("class")[:2]:
        whole.learn(task)
    assert icl.predict(images, "3 / 7 / 8").tolist() == whole.predict(images).tolist() == truth


@pytest.mark.parametrize("make", [LEARNERS["finetune"], NearestMean])
def test_two_runs_never_train_one_learner(make, tmp_path):
    learner, (first, second, _) = make(), three_tasks()
    one, other = (ICL(learner, None, "none") for _ in range(2))
    before = one.learn(first).predict_proba(first.test.inputs)
    other.learn(second).save(tmp_path)
    xcl.load(tmp_path, learner=learner)
    assert one.learner is learner
    np.testing.assert_array_equal(one.predict_proba(first.test.inputs), before)


class Remembering(NearestMean):
    def learn(self, images, labels, head, classes):
        self.seen = [*getattr(self, "seen", []), *images]
        super().learn(images, labels, head, classes)


def test_no_test_image_is_trained_on_though_weeks_are_cumulative_and_splits_overlap(tmp_path):
    images, labels = stripes(["a", "b"], count=150)
    weeks = {f"week {n}": (images[: 100 * n], labels[: 100 * n]) for n in (1, 2)}
    weeks["given"] = {"train": (images[:280], labels[:280]), "test": (images[250:], labels[250:])}
    stream = load_stream(weeks)

    def leaked(**settings):
        out, seen = tmp_path / str(len(settings)), []
        for count in (1, 2, 3):  # resumed at each week
            icl = ICL(Remembering(), None, "none", **settings).run(stream[:count], out)
            seen += [image.numpy().tobytes() for image in icl.learner.seen]
        return sum(image.tobytes() in seen for step in icl.steps for image in step.test.inputs)

    with pytest.warns(Notice, match="left out as copies"):
        assert leaked() == 0
    assert leaked(overlap="keep") > 30


def test_a_benchmark_keeps_its_rows():
    task = load_stream("sample", limit=40)[0]
    task.train.inputs[0] = task.test.inputs[0]
    assert ICL(NearestMean(), None, "none").learn(task).learning.tasks[0].size == len(task.train)


class Hooked(nn.Module):
    "Returns what a hook has caught, which lies in it from its last pass."

    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Flatten(), nn.BatchNorm1d(64), nn.Linear(64, 8))
        self.caught = {}
        self.body.register_forward_hook(lambda _, __, output: self.caught.update(last=output))
        self(torch.rand(2, 1, 8, 8))

    def forward(self, images):
        self.body(images)
        return self.caught["last"]


def patched():
    model = Hooked().body
    forward, model._forward_hooks = model.forward, {}
    model.forward = lambda images: forward(2 * images)
    return model


def scripted():
    return torch.jit.script(nn.Sequential(nn.Flatten(), nn.Linear(64, 8)))


@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.parametrize("make", [Hooked, patched, scripted])
def test_the_copy_that_learns_has_no_tie_to_the_users_module(make):
    model, stream = make(), three_tasks()
    before = {name: value.clone() for name, value in model.state_dict().items()}
    learner = Replay(model, 10, **QUICK)
    for icl in ICL(learner, None, "none"), ICL(learner, None, "none"):  # the second, a copy's copy
        icl.learn(stream[0]).learn(stream[1])
        for number, task in enumerate(stream[:2]):
            assert icl.predict(task.test.inputs, number).tolist() == task.test.named(stream.classes)
    torch.testing.assert_close(dict(model.state_dict()), before, rtol=0, atol=0)
    assert all(weight.grad is None for weight in model.parameters())


def test_the_first_step_is_undone_though_a_failed_second_had_widened_the_model(monkeypatch):
    model, stream = nn.Sequential(nn.Flatten(), nn.Linear(64, 2)), three_tasks()
    icl = ICL(FineTune(model, **QUICK), None, "none").learn(stream[0])
    with monkeypatch.context() as patch, pytest.raises(TypeError):
        patch.setattr(icl.evaluating, "measure", None)
        icl.learn(stream[1])
    torch.testing.assert_close(icl.undo().learner.model.state_dict(), model.state_dict())


def test_the_default_learner_takes_nested_lists():
    images, labels = stripes([0, 1], count=10)
    task = xcl.make_task("lists", ["a", "b"], xcl.Split(images.tolist(), labels))
    assert ICL(None, None, "none").learn(task).learning.catalogue.shape == (1, 8, 8)


def test_python_chooses_the_commands_learner_and_a_run_keeps_its_own(tmp_path):
    assert ICL().describe() == xcl.vision.configure(tmp_path).describe()
    tasks = load_stream("sample", limit=30)[:2]
    ICL(VCL(), saliency="none").run(tasks[:1], tmp_path)
    resumed = ICL(saliency="none").run(tasks, tmp_path)
    assert (len(resumed.steps), resumed.learner.coreset) == (2, 0)
