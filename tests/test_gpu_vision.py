"""The image half on a second device: a real GPU if there is one, and a pretended one always."""

from copy import deepcopy
from types import SimpleNamespace
from unittest.mock import MagicMock

import numpy as np
import pytest
import torch
from pretend import FAR, GPU, HOST, needs_gpu, waits
from test_photo_audit import CORNER, MARKS, pictures, trained
from torch import nn

import xcl
from xcl import InputError
from xcl.experiments.papers import original_vcl
from xcl.experiments.papers.original_vcl import OriginalVCL
from xcl.experiments.papers.side_by_side import fit_together
from xcl.vision import (
    EWC,
    ICL,
    PDA,
    VCL,
    FineTune,
    Frozen,
    GradCAM,
    ImageClassifier,
    Joint,
    Replay,
    Student,
    fsm,
    load_stream,
    ssr,
)
from xcl.vision.data.images import batch_numbers
from xcl.vision.learners import learner as learners
from xcl.vision.learners.vcl import BayesianLinear, BayesianNet


def mlp():
    torch.manual_seed(0)
    return nn.Sequential(nn.Flatten(), nn.Linear(64, 8), nn.ReLU(), nn.Linear(8, 2))


def cnn():
    torch.manual_seed(0)
    return nn.Sequential(nn.Conv2d(1, 4, 3), nn.ReLU(), nn.Flatten(), nn.Linear(144, 2))


LABELS = torch.arange(80) % 4
IMAGES = 0.3 * torch.rand(80, 1, 8, 8, generator=torch.Generator().manual_seed(0))
IMAGES[range(80), 0, 2 * LABELS] = 1  # a bright row tells the class
QUICK = {"hidden": (24,), "epochs": 12, "lr": 0.02, "batch_size": 32}
FEW = {"summary_images": 2, "probe_images": 2}
LEARNERS = {
    "vcl": (VCL, {"coreset": 6, "coreset_method": "k-center", "test_samples": 4}),
    "ewc": (EWC, {"fisher_samples": 4}),
    "replay": (Replay, {"coreset": 10}),
    "finetune": (FineTune, {}),
    "joint": (Joint, {}),
}
each_learner = pytest.mark.parametrize(("kind", "options"), LEARNERS.values(), ids=LEARNERS)
each_model = pytest.mark.parametrize("make", [mlp, cnn])


@each_model
def test_maps_and_their_scores_equal_the_cpus(make, device):
    model, images = make(), IMAGES[:3]
    here, there = (PDA(model, IMAGES, 3, 5, device=where) for where in ("cpu", device))
    maps = here.explain(images).maps
    assert (there.layer is not None) == (make is mlp) and maps.any()
    np.testing.assert_allclose(there.explain(images.to(device)).maps, maps, atol=1e-4)
    for metric in (fsm, ssr):
        scores = (metric(model, images, maps, IMAGES, device=where) for where in ("cpu", device))
        np.testing.assert_allclose(*scores, atol=1e-4)
    assert model[-1].weight.device == torch.device("cpu")


def test_a_function_is_given_images_on_the_cpu(device):
    weights = np.random.default_rng(0).normal(size=(64, 2))
    maps = (
        PDA(lambda x: x.flatten(1).numpy() @ weights, IMAGES, 3, 5, **where).explain(IMAGES[:1])
        for where in ({}, {"device": "cpu"})
    )
    np.testing.assert_array_equal(*(found.maps for found in maps))


@each_learner
def test_a_run_answers_alike_on_another_device(kind, options, device, tmp_path):
    first, second = load_stream((IMAGES, LABELS))
    icl = ICL(kind(**QUICK, **options), "flat", **FEW).learn(first)
    assert icl.device.type == device.type
    icl.save(tmp_path)
    both, noise = (icl, xcl.load(tmp_path, device="cpu")), IMAGES.flip(2)[:20] * IMAGES[:20]
    np.testing.assert_allclose(*(one.predict_proba(noise) for one in both), atol=1e-4)
    np.testing.assert_allclose(*(one.explain(IMAGES[:2]).maps for one in both), atol=1e-3)
    back = xcl.load(tmp_path).learn(second)
    assert (back.predict(IMAGES[LABELS > 1], 1) == LABELS[LABELS > 1].numpy()).mean() > 0.7


@pytest.mark.skipif(not torch.cuda.is_available(), reason="graphs are CUDA's")
def test_recorded_steps_of_stacked_seeds_learn_what_plain_steps_do(monkeypatch):
    def learned():
        torch.manual_seed(0)
        layers = [[BayesianLinear(64, 8, 1e-12), BayesianLinear(8, 4, 1e-12)] for _ in range(2)]
        nets = [BayesianNet(own).cuda() for own in layers]
        pixels, labels = (torch.stack([x, x.flip(0)]).cuda() for x in (IMAGES.flatten(1), LABELS))
        fit_together(OriginalVCL(epochs=10, batch_size=32, lr=0.01), nets, pixels, labels)
        assert all((net(IMAGES.cuda()).argmax(1).cpu() == LABELS).all() for net in nets)
        return nets[1].gaussians[0].mean

    monkeypatch.setattr(torch, "randperm", lambda size, device: torch.arange(size, device=device))
    recorded = learned()
    monkeypatch.setattr(original_vcl, "Recorded", lambda step: step)
    torch.testing.assert_close(recorded, learned(), atol=2e-3, rtol=0)


@each_learner
def test_no_training_step_waits_for_the_device(kind, options):
    def learn(times):
        more = {
            key: times * n for key, n in options.items() if key in ("coreset", "fisher_samples")
        }
        learner = kind(**QUICK | options | more | {"epochs": times}, device=FAR)
        for head in range(2):
            learner.learn(IMAGES, LABELS % 2, head, classes=2)

    assert waits(lambda: learn(1)) == waits(lambda: learn(2))


@each_model
def test_no_window_and_no_fill_waits_for_the_device(make):
    def explain(stride):
        PDA(make(), IMAGES, 3, 5, stride=stride, batch_size=40, device=FAR).explain(IMAGES[:4])

    def score(count):
        fsm(make(), IMAGES[:count], IMAGES[:count, 0], IMAGES, device=FAR)

    assert waits(lambda: explain(1)) == waits(lambda: explain(3))
    assert waits(lambda: score(2)) == waits(lambda: score(20))


def cramped(model, most, error=torch.OutOfMemoryError):
    "Make `model` run out of memory above `most` rows. Returns the sizes that failed."
    failed = []

    def check(_, inputs):
        if len(inputs[0]) > most:
            failed.append(len(inputs[0]))
            raise error

    model[-1].register_forward_pre_hook(check)
    return failed


@each_model
def test_a_batch_that_does_not_fit_is_halved_and_stays_so(make):
    model, images = make(), IMAGES[:3]
    maps = PDA(model, IMAGES, 3, 5).explain(images).maps
    scores = fsm(model, images, maps, IMAGES)
    failed, pda = cramped(model, 25), PDA(model, IMAGES, 3, 5)
    np.testing.assert_allclose(pda.explain(images).maps, maps, atol=1e-5)
    count = len(failed)
    pda.explain(images)
    assert len(failed) == count > 0
    np.testing.assert_allclose(fsm(model, images, maps, IMAGES), scores, atol=1e-5)
    cramped(model, 0)
    with pytest.raises(InputError, match="out of memory on a single example"):
        pda.explain(images)


def test_predictions_are_halved_and_training_names_its_remedy():
    first, second = load_stream((IMAGES, LABELS))
    icl = ICL(Replay(cnn(), 10, **QUICK), None, **FEW).learn(first)
    on_a_mac = RuntimeError("MPS backend out of memory")
    expected, failed = icl.predict_proba(IMAGES), cramped(icl.learner.model, 7, on_a_mac)
    with pytest.raises(InputError, match="lower the learner's batch_size"):
        icl.learn(second)
    np.testing.assert_allclose(icl.predict_proba(IMAGES), expected, atol=1e-5)
    assert len(IMAGES) in failed


def test_batches_follow_a_gpus_memory(monkeypatch):
    card = SimpleNamespace(total_memory=8 * 2**30)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: card)
    assert 4 * batch_numbers(torch.device("cuda")) == 32 * 2**20


@pytest.mark.parametrize("kind", [EWC, Replay, Joint])
@pytest.mark.parametrize("where", ["cpu", pytest.param(GPU, marks=needs_gpu)])
def test_only_training_steps_run_in_bf16(kind, where, monkeypatch):
    if where == "cpu":
        monkeypatch.setattr(learners, "has_bf16", lambda _: True)
    elif not learners.has_bf16(torch.device(where)):
        pytest.skip("no bfloat16")
    model, seen = cnn(), set()
    model[0].register_forward_hook(lambda layer, _, out: seen.add((layer.training, out.dtype)))
    options = {"coreset": 10} if kind is Replay else {}
    learner = kind(model, **QUICK, **options, device=where)
    plain, (first, second) = deepcopy(learner), load_stream((IMAGES, LABELS))
    icl = ICL(learner, None, **FEW).learn(first).learn(second)
    assert icl.predict(second.test.inputs, 1).tolist() == second.test.labels.tolist()
    teacher = {(False, torch.bfloat16)} if kind is Replay else set()  # the old network, in a step
    assert seen == {(True, torch.bfloat16), (False, torch.float32)} | teacher

    seen.clear()
    with torch.autocast(where, torch.bfloat16):
        PDA(model, IMAGES, 3, 5, stride=3).explain(IMAGES[:1])
    plain.mixed_precision = False
    plain.learn(IMAGES[:20], LABELS[:20], head=0, classes=4)
    assert {dtype for _, dtype in seen} == {torch.float32}


def test_a_model_may_use_cudnns_flags():
    model = cnn()
    expected = PDA(model, IMAGES, 3, 5).explain(IMAGES[:1]).maps

    def flagged(images):
        with torch.backends.cudnn.flags(enabled=False):
            return model(images)

    found = PDA(flagged, IMAGES, 3, 5).explain(IMAGES[:1]).maps
    np.testing.assert_allclose(found, expected, atol=1e-6)


@each_model
def test_a_model_on_another_device_follows_its_training(make, device):
    model, images = make(), IMAGES[:3]
    there, pda = ImageClassifier(model, device=device), PDA(model, IMAGES, 3, 5, device=device)
    cam = GradCAM(model, device=device)
    for _ in range(2):
        np.testing.assert_allclose(there.logits(images), model(images).detach(), atol=1e-5)
        here = PDA(model, IMAGES, 3, 5).explain(images).maps
        np.testing.assert_allclose(pda.explain(images).maps, here, atol=1e-4)
        if make is cnn:
            here = GradCAM(model).explain(images).maps
            np.testing.assert_allclose(cam.explain(images).maps, here, atol=1e-5)
        with torch.no_grad():
            model[-1].weight[1, 1:3] += 5
    assert model[-1].weight.device == HOST


def test_a_repair_on_another_device_returns_what_it_trained(device):
    train = pictures(400, 1, CORNER)
    old, new = trained(*pictures(400, 0)), trained(*train)
    result = xcl.audit(old, new, *pictures(200, 2), train=train, device=device)
    fixed = xcl.repair(new, result, device=device, epochs=20, lr=3e-3)
    marked, labels = pictures(200, 4)
    MARKS[CORNER](marked)
    before, after = ((model(marked).argmax(1) == labels).float().mean() for model in (new, fixed))
    assert after > before + 0.1 and fixed[1].weight.device == new[1].weight.device == HOST


@pytest.mark.parametrize("kind", [FineTune, EWC, Replay, Joint, Frozen])
def test_a_learner_leaves_the_users_module_as_it_was(kind, device):
    model = cnn().insert(1, nn.BatchNorm2d(4)).train()
    before = deepcopy(model.state_dict())
    options = {"coreset": 4} if kind is Replay else {"fisher_samples": 2} if kind is EWC else {}
    learner = Frozen(model) if kind is Frozen else kind(model, epochs=1, **options)
    icl = ICL(learner, None, "gradcam", **FEW)
    for task in load_stream((IMAGES, LABELS), "class"):
        icl.learn(task)
    assert icl.device.type == device.type and icl.learner is learner and learner.head_count == 1
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert all(layer.training for layer in model) and model[0].weight.grad is None

    answers = icl.predict_proba(IMAGES)
    nn.init.zeros_(model[0].weight)  # nor does the run depend on it any longer
    np.testing.assert_array_equal(icl.predict_proba(IMAGES), answers)


@each_learner
def test_a_trained_learner_goes_on_on_another_device_and_stays_as_it_was(kind, options, device):
    first, second = load_stream((IMAGES, LABELS))
    live = ICL(kind(**QUICK | {"epochs": 2}, **options, device="cpu"), None, "none").learn(first)
    before = live.predict_proba(IMAGES)
    other = ICL(live.learner, None, "none", device=device).learn(second)
    assert other.learner.logits(IMAGES, 0).device.type == device.type
    np.testing.assert_array_equal(live.predict_proba(IMAGES), before)


def test_a_student_pools_a_map_of_any_size(device):
    layers = nn.Conv2d(1, 4, 1), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, 2)
    student = Student(nn.Sequential(*layers), device=device, student_epochs=1).fit(IMAGES[:8])
    assert student.explain(IMAGES[:2]).maps.shape == (2, 8, 8)  # from 8×8 to 7×7 cells


def test_steps_are_taken_on_the_gpu_of_the_weights(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_of", current := MagicMock())
    weight, inside = nn.Parameter(torch.ones(1)), []

    def loss(rows):
        inside.append(current().__enter__.called and not current().__exit__.called)
        return weight.sum()

    OriginalVCL(device="cpu").descend(loss, [weight], size=1, epochs=1)
    assert inside == [True] and current.call_args_list[0].args[0] is weight
