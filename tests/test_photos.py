"""Photos on a frozen backbone, from files to maps, with tiny random networks."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
import timm
import torch
import transformers
from captum import attr
from PIL import Image
from torch import nn

import xcl
from xcl import InputError, Notice
from xcl.cli import main
from xcl.experiments.speed.photo_bench import PhotoBench
from xcl.learn.runs import Run, differences
from xcl.vision import ICL, VCL, Frozen, GradCAM, ImageClassifier, Replay, load_stream
from xcl.vision.data import photos
from xcl.vision.icl import learning
from xcl.vision.models.backbones import Backbone, Framing, Standardised

COLOURS = ["blue", "green", "red", "yellow"]


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


def write_photos(folder, colours=COLOURS, count=12):
    "Grey noise of many sizes, with a square of the class's colour near the middle."
    for colour in colours:
        (folder / colour).mkdir(parents=True)
        rng = np.random.default_rng(list(colour.encode()))
        for number in range(count):
            height, width = rng.integers(100, 140, 2)
            photo = Image.fromarray(rng.integers(90, 150, (height, width, 3), dtype=np.uint8))
            left, top = rng.integers(25, 45, 2).tolist()
            photo.paste(colour, (left, top, left + 40, top + 40))
            photo.save(folder / colour / f"{number}.jpg")
    return folder


@pytest.fixture
def folder(tmp_path):
    return write_photos(tmp_path / "photos")


def tiny_pretrained(folder, family, head=False):
    if family == "vit":
        sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
        config = transformers.ViTConfig(image_size=32, patch_size=8, num_hidden_layers=2, **sizes)
    else:
        sizes = {"embedding_size": 8, "hidden_sizes": [16], "depths": [1]}
        config = transformers.ResNetConfig(layer_type="basic", **sizes)
    config.id2label = dict(enumerate(COLOURS))
    torch.manual_seed(0)
    kind = transformers.AutoModelForImageClassification if head else transformers.AutoModel
    kind.from_config(config).save_pretrained(folder)
    transformers.ViTImageProcessor(size={"height": 32, "width": 32}).save_pretrained(folder)
    return folder


def cnn(outputs=None):
    torch.manual_seed(0)
    body = [nn.Conv2d(3, 12, 4, 4), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten()]
    return nn.Sequential(*body, *([nn.Linear(12, outputs)] if outputs else []))


def command(*words):
    return main(list(map(str, words)))


@pytest.mark.parametrize("family", ["vit", "resnet"])
def test_the_commands_learn_explain_and_take_a_new_class(family, folder, tmp_path, capsys):
    model, run = tiny_pretrained(tmp_path / "model", family), tmp_path / "run"
    learn = ["learn", "vision", folder, "--model", model, "--out", run]
    assert command(*learn) == 0
    write_photos(folder, ["black"])  # it sorts first
    assert command(*learn) == 0
    shutil.rmtree(model)

    icl = xcl.load(run)
    tested = sum(len(step.test) for step in icl.steps)
    assert f"black: mean accuracy 100.0% on {tested} held out" in capsys.readouterr().err
    assert [step.name for step in icl.steps] == ["blue / green", "red / yellow", "black"]
    assert (icl.learning.attention, icl.learning.catalogue.scenario) == (None, "class")
    assert icl.evaluate().query("metric == 'accuracy'").value.min() == 1
    capsys.readouterr()
    assert command("explain", run, folder / "blue/3.jpg", "--json") == 0
    said = capsys.readouterr()
    assert (json.loads(said.out)["label"], said.err) == ("blue", "")
    assert command("explain", run, folder / "red/3.jpg", "--out", tmp_path / "maps") == 0


@pytest.fixture
def default_backbone(tmp_path, monkeypatch):
    model = str(tiny_pretrained(tmp_path / "default", "resnet"))
    monkeypatch.setattr(learning, "PHOTO_MODEL", model)
    return model


def test_photos_take_a_backbone_in_python_as_on_the_command_line(
    default_backbone, folder, tmp_path
):
    for _ in range(2):
        assert command("learn", "vision", folder, "--out", tmp_path / "run") == 0
    stored, files = xcl.load(tmp_path / "run"), sorted(folder.glob("*/0.jpg"))
    assert stored.describe()["model"] == default_backbone
    first, second = load_stream(folder)
    for icl in ICL(), xcl.vision.configure(folder):
        assert not differences(
            Run(tmp_path / "run").settings, icl.learn(first).learn(second).describe()
        )
        assert icl.predict(files).tolist() == stored.predict(files).tolist() == COLOURS

    write_photos(folder, ["black"])
    assert len(ICL().run(load_stream(folder), tmp_path / "run").steps) == 3
    arrays = load_stream(folder, size=100)[0]
    for icl in ICL(saliency="none"), xcl.vision.configure(folder, learner="ewc", epochs=1):
        assert isinstance(icl.learn(arrays).learner, Frozen)
    assert icl.describe()["head"]["learner"] == "ewc"


def test_pixels_are_learned_where_asked_and_a_run_on_them_resumes(
    folder, tmp_path, capsys, monkeypatch
):
    monkeypatch.setattr(learning, "PHOTO_MODEL", str(tmp_path))  # no model is there
    learn = [
        "learn",
        "vision",
        folder,
        "--learner",
        "finetune",
        "--epochs",
        1,
        "--saliency",
        "none",
    ]
    assert command(*learn, "--out", tmp_path / "none") == 2
    assert "--model none" in capsys.readouterr().err
    assert command(*learn, "--model", "none", "--out", tmp_path / "none") == 0
    assert command(*learn, "--out", tmp_path / "none") == 0
    assert command(*learn, "--size", 8, "--out", tmp_path / "small") == 0
    explain = ["explain", tmp_path / "small", folder / "red/0.jpg", "--json"]
    assert command(*explain, "--task", 1) == command(*explain, "--saliency", "pda") == 2
    assert "--task" in capsys.readouterr().err
    assert command(*explain, "--saliency", "pda", "--task", "red / yellow") == 0


def test_the_table_of_learners_takes_a_backbone(default_backbone, folder, tmp_path):
    quick = ["--learner", "finetune", "--epochs", 1, "--seeds", 1, "--no-bounds"]
    out = ["--model", default_backbone, "--out", tmp_path / "table"]
    assert command("learners", "vision", folder, *quick, *out) == 0
    assert Run(tmp_path / "table/finetune/seed-0").settings["model"] == default_backbone


def test_cumulative_folders_leak_no_test_photo_and_read_none_more(folder, tmp_path, monkeypatch):
    weeks, real, reads = tmp_path / "weeks", photos._content, []
    write_photos(weeks / "1", COLOURS[:2], 20), write_photos(weeks / "2", COLOURS[:2], 40)
    monkeypatch.setattr(photos, "_content", lambda file: reads.append(file) or real(file))
    with pytest.warns(Notice, match="left out as copies"):
        icl = ICL(Frozen(cnn(), size=16), saliency="none").run(load_stream(weeks), tmp_path / "run")
    assert len(reads) == len(set(reads)) == 120
    first, second = (
        [{(f.parent.name, f.name) for f in split.inputs.sources} for split in (t.train, t.test)]
        for t in load_stream(weeks)
    )
    tested = second[1] - first[0]
    assert len(icl.steps[1].test) == len(tested) < len(second[1])
    assert icl.learning.tasks[1].size == len(second[0] - first[1]) < len(second[0])


def noise_photo():
    return Image.fromarray(np.random.default_rng(0).integers(0, 256, (90, 130, 3), np.uint8))


@pytest.mark.parametrize("backend", ["", "Pil"])
@pytest.mark.parametrize(
    ("family", "settings"),
    [
        ("EfficientNet", {}),
        ("EfficientNet", {"rescale_offset": True, "rescale_factor": 1 / 127.5}),
        ("PPLCNet", {}),
        ("MobileViT", {}),
        ("DINOv3ViT", {}),
        ("ConvNext", {}),
        ("ViT", {"do_rescale": False, "do_normalize": False}),
    ],
)
def test_a_model_gets_what_its_processor_gives(family, settings, backend):
    name = f"{family}ImageProcessor"
    processor = getattr(transformers, name + backend, getattr(transformers, name))(**settings)
    framing, expected = Framing(processor), processor(noise_photo())["pixel_values"][0]
    model = Standardised(nn.Identity(), framing)
    np.testing.assert_allclose(model(framing(noise_photo()))[0], expected, atol=1e-4)
    orange = framing(Image.new("RGB", (50, 50), (255, 102, 0)))  # maps have true colours
    np.testing.assert_allclose(orange[0, :, 20, 20], [1, 0.4, 0], atol=1e-3)


def test_a_processor_that_cannot_be_followed_is_refused():
    def equalised(picture):
        pixels = torch.tensor(np.array(picture.resize((8, 8)))).permute(2, 0, 1).float()
        return pixels - pixels.mean()

    for processor in equalised, transformers.Siglip2ImageProcessor():
        with pytest.raises(InputError, match="cannot be followed"):
            Framing(processor)


def test_a_module_at_another_size_is_still_standardised(tmp_path):
    model = transformers.AutoModel.from_pretrained(tiny_pretrained(tmp_path, "resnet"))
    expected = model(-torch.ones(1, 3, 48, 48)).pooler_output.flatten(1).detach()
    found = Frozen(model, size=48).features(Image.new("RGB", (60, 60)))
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_a_run_from_before_timms_crop_was_followed_answers_as_it_did(folder):
    model, picture = timm.create_model("test_resnet").eval(), noise_photo()
    frozen, config = Frozen(model), model.pretrained_cfg
    frozen.load_state_dict({key: frozen.state_dict()[key] for key in ("learner", "backbone")})
    then = Frozen(
        nn.Sequential(*list(model.children())[:-1]),
        size=160,
        mean=config["mean"],
        std=config["std"],
    )
    np.testing.assert_allclose(frozen.features(picture), then.features(picture), atol=1e-5)


def test_captum_may_name_a_layer_of_the_module_that_was_copied(folder):
    model, task = cnn(2).insert(1, nn.BatchNorm2d(12)), load_stream(folder, size=16)[0]
    choices = attr.LayerGradCam(model, model[2]), partial(attr.LayerGradCam, layer=model[2])
    for saliency in choices:
        icl = ICL(Replay(model, 2, steps=2), None, saliency, summary_images=1).learn(task)
        own = attr.LayerGradCam(icl.learner.model.eval(), icl.learner.model[2])
        images = torch.tensor(task.test.inputs[:1] / 255).float()
        expected = nn.functional.interpolate(own.attribute(images, 1), 16, mode="bilinear")
        found = icl.explain(images, labels="green").maps
        np.testing.assert_allclose(found, expected[:, 0].detach(), atol=1e-6)
    xcl.vision.Captum(attr.InputXGradient(model), images).explain(images, 0)
    assert model.training and model[1].num_batches_tracked == 0


def test_a_pretrained_model_is_fed_as_its_processor_would(folder, tmp_path):
    saved, file = tiny_pretrained(tmp_path / "model", "vit", head=True), folder / "red/0.jpg"
    model = transformers.AutoModelForImageClassification.from_pretrained(saved)
    given = transformers.AutoImageProcessor.from_pretrained(saved)(
        Image.open(file), return_tensors="pt"
    )
    pipeline = transformers.pipeline("image-classification", str(saved))
    expected = model(**given).logits.detach()
    for thing, picture in [
        (saved, file),
        (model, file),
        (pipeline, file),
        (model, given.pixel_values),
    ]:
        classifier = ImageClassifier.wrap(thing)
        np.testing.assert_allclose(classifier.logits(picture), expected, atol=1e-4)
        assert classifier.classes == COLOURS
    tokens = model.vit(**given).last_hidden_state.detach()
    np.testing.assert_allclose(Frozen(saved).features(file)[:, :16], tokens[:, 0], atol=1e-4)


def test_a_timm_module_loses_its_classifier_and_keeps_its_preprocessing(folder):
    model = timm.create_model("test_resnet", num_classes=3).eval()
    config = timm.data.resolve_model_data_config(model)
    picture = noise_photo()
    given = timm.data.create_transform(**config)(picture)[None]
    expected = model.forward_features(given).mean((2, 3)).detach()
    np.testing.assert_allclose(Frozen(model).features(picture), expected, atol=1e-4)


def test_each_photo_passes_once_and_a_second_run_makes_no_pass(folder, tmp_path, monkeypatch):
    model, passes, forward = tiny_pretrained(tmp_path / "model", "resnet"), [], Backbone.forward
    monkeypatch.setattr(Backbone, "forward", lambda b, x: passes.append(len(x)) or forward(b, x))
    stream = load_stream(folder)
    for number, wanted in enumerate([sum(len(t.train) + len(t.test) for t in stream), 0]):
        passes.clear()
        ICL(Frozen(model), saliency="none").run(stream, tmp_path / str(number))
        assert sum(passes) == wanted


def test_a_limit_reads_only_what_it_keeps(folder, monkeypatch):
    files, real = set(), photos.opened
    monkeypatch.setattr(photos, "opened", lambda file: files.add(file) or real(file))
    load_stream(folder, limit=10, size=8)
    assert len(files) == 20
    monkeypatch.setattr(photos, "decode", None)
    assert len(load_stream(folder)) == 2  # and without a size, none is decoded


def test_a_photo_that_is_cut_short_is_skipped(folder):
    file = folder / "blue/0.jpg"
    file.write_bytes(file.read_bytes()[:900])
    task = load_stream({"train": [(f, f.parent.name) for f in folder.glob("[bg]*/*")]})[0]
    task.train.inputs.sources[0] = file
    for icl in (
        ICL(Frozen(cnn(), size=16), saliency="none"),
        ICL(Replay(cnn(2), steps=1), saliency="none"),
    ):
        with pytest.warns(Notice, match="unreadable image.*0.jpg"):
            assert icl.learn(task).learning.tasks[0].size < len(task.train)


@pytest.mark.parametrize("attention", [None, "circles"])
def test_vcl_sits_on_the_features_and_is_stored(attention, folder, tmp_path):
    model = tiny_pretrained(tmp_path / "model", "resnet")
    vcl = VCL((16,), coreset=8, epochs=40, lr=0.01, coreset_epochs=60)
    icl = ICL(Frozen(model, vcl), attention, "gradcam").run(load_stream(folder), tmp_path / "run")
    files = sorted(folder.glob("*/0.jpg"))
    assert (icl.predict(files) == COLOURS).sum() >= (3 if attention else 4)
    np.testing.assert_allclose(
        xcl.load(tmp_path / "run").explain(files).maps, icl.explain(files).maps
    )
    with pytest.warns(Notice, match="differs from the stored one"):
        xcl.load(tmp_path / "run", learner=Frozen(model, VCL((16,), coreset=3)))
    with pytest.raises(InputError, match="backbone's weights differ"), pytest.warns(Notice):
        xcl.load(tmp_path / "run", learner=Frozen(cnn(), VCL((16,))))


@pytest.mark.parametrize("frozen", [False, True])
def test_a_normalised_data_set_is_learned(frozen, folder):
    from torchvision import datasets, transforms

    steps = transforms.Resize((16, 16)), transforms.ToTensor(), transforms.Normalize(0.5, 0.2)
    data = datasets.ImageFolder(folder, transforms.Compose(steps))
    learner = Frozen(cnn()) if frozen else Replay(cnn(2), coreset=10, steps=100, lr=0.03)
    icl = ICL(learner, saliency="gradcam")
    for task in load_stream(data, "class"):
        icl.learn(task)
    assert icl.explain([data[row][0] for row in (0, 12, 24, 36)]).labels.tolist() == COLOURS


CAPTUM = [
    attr.Saliency,
    attr.GradientShap,
    attr.DeepLift,
    attr.GuidedGradCam,
    attr.FeatureAblation,
    partial(attr.IntegratedGradients, multiply_by_inputs=False),
    lambda model: attr.NoiseTunnel(attr.InputXGradient(model)),
]


@pytest.mark.filterwarnings("ignore:Setting")
@pytest.mark.parametrize("saliency", CAPTUM)
def test_a_method_of_captum_is_taken_as_it_is(saliency, folder):
    icl = ICL(Frozen(cnn(), size=16), saliency=saliency, probe_images=1).learn(
        load_stream(folder)[0]
    )
    found = icl.explain(folder / "green/0.jpg")
    assert found.labels.tolist() == ["green"] and found.maps.shape == (1, 16, 16)
    assert found.maps.std() > 0


def test_gradcam_equals_captums():
    model, images = cnn(2), torch.rand(3, 3, 16, 16)
    theirs = attr.LayerGradCam(lambda x: model(x).diff(), model[1]).attribute(images, target=0)
    theirs = nn.functional.interpolate(theirs, 16, mode="bilinear")[:, 0].detach()
    np.testing.assert_allclose(GradCAM(model).explain(images, 1).maps, theirs, atol=1e-6)


def test_swins_pooled_features_are_not_taken_for_a_map(folder):
    # Its 64 features could be laid out as 8×8 patches, as the 1,024 of Swin-B could as 32×32.
    sizes = {"embed_dim": 32, "depths": [1, 1], "num_heads": [1, 2], "window_size": 2}
    torch.manual_seed(0)
    config = transformers.SwinConfig(image_size=32, patch_size=4, **sizes)
    model, images = transformers.SwinForImageClassification(config).eval(), torch.rand(2, 3, 32, 32)
    method = GradCAM(model)
    method.explain(images)
    assert method.layers[-1].module is model.swin.layernorm
    icl = ICL(Frozen(model.swin, size=32)).learn(load_stream(folder)[0])
    assert icl.explain(folder / "green/0.jpg").maps.std() > 0


def test_a_frozen_run_is_a_model_for_any_method(folder):
    icl, file = ICL(Frozen(cnn(), size=16), saliency="gradcam"), folder / "green/0.jpg"
    icl.learn(load_stream(folder)[0])
    np.testing.assert_allclose(GradCAM(icl).explain(file).maps, icl.explain(file).maps, atol=1e-6)


def test_a_method_is_built_once_for_each_state_of_the_learner(folder):
    built, stream = [], load_stream(folder)
    icl = ICL(Frozen(cnn(), size=16), saliency=lambda *given: built.append(1) or GradCAM(*given))
    icl.learn(stream[0])
    for _ in range(3):
        icl.explain(folder / "red/0.jpg")
    assert len(built) == 1
    assert icl.learn(stream[1]).explain(folder / "red/0.jpg").labels.tolist() == ["red"]


def test_a_student_follows_the_tasks_and_is_stored(folder, tmp_path):
    model = tiny_pretrained(tmp_path / "model", "vit")
    icl = ICL(Frozen(model), saliency="student", student_images=8, probe_images=2)
    icl.run(load_stream(folder), tmp_path / "run")
    assert icl.explaining.taught["rounds"] == 2
    file = folder / "blue/0.jpg"
    maps = xcl.load(tmp_path / "run").explain(file).maps
    np.testing.assert_allclose(maps, icl.explain(file).maps, atol=1e-6)
    assert maps.std() > 0


@pytest.mark.parametrize("saliency", ["pda", "gradcam", attr.GradientShap])
def test_four_threads_explain_as_one_does(saliency, folder):
    learner = Replay(nn.Sequential(cnn(), nn.Dropout(), nn.Linear(12, 2)), steps=5, coreset=4)
    learner = VCL((8,), epochs=2) if saliency == "pda" else learner
    icl = ICL(learner, None, saliency, summary_images=2).learn(load_stream(folder, size=12)[0])
    files, state = sorted(folder.glob("blue/*")), torch.get_rng_state()
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(lambda file: icl.explain(file).maps, files))
    np.testing.assert_array_equal(together, [icl.explain(file).maps for file in files])
    assert torch.equal(state, torch.get_rng_state())


def test_the_benchmark_ranks_true_maps_above_random_ones(folder, tmp_path):
    model = tiny_pretrained(tmp_path / "model", "resnet")
    bench = PhotoBench(model, folder, taught=8, tested=4, few=4, masks=200)
    assert bench.accuracy()[["frozen", "joint_probe"]].values.tolist() == [[1, 1]]
    deletion = bench.maps().groupby("method").deletion.mean()
    assert len(deletion) == 5 and deletion["reference"] > 2 * deletion["random"]
    assert bench.costs().method.tolist() == ["prediction", "student", "Grad-CAM"]


def test_a_refused_folder_does_not_keep_photos_from_their_backbone(
    default_backbone, folder, tmp_path
):
    ICL(VCL(epochs=1), None, "none").run(load_stream(folder, size=8)[:1], tmp_path / "taken")
    icl = ICL(saliency="none")
    with pytest.raises(InputError, match="choose a new folder"):
        icl.run(load_stream(folder), tmp_path / "taken")
    assert icl.run(load_stream(folder), tmp_path / "new").describe()["model"] == default_backbone
