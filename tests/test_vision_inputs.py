"""Odd images, models, folders and downloads, each with its right outcome."""

import gzip
import hashlib
import io
import tarfile
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from matplotlib.figure import Figure
from PIL import ExifTags, Image
from torch import nn
from torch.utils.data import Subset
from torchvision.datasets import MNIST, FakeData, ImageFolder
from torchvision.transforms import ToTensor

from xcl import InputError, Notice
from xcl.vision import EWC, ICL, PDA, drift, fsm, load_stream, ssr
from xcl.vision.data import sources
from xcl.vision.data.images import as_pixels
from xcl.vision.data.photos import shape_in_header

rng = np.random.default_rng(0)


def noise(*shape):
    return rng.integers(0, 256, shape, dtype=np.uint8)


def linear(*shape):
    torch.manual_seed(0)
    return nn.Sequential(nn.Flatten(), nn.Linear(np.prod(shape), 8), nn.ReLU(), nn.Linear(8, 3))


def test_bytes_floats_and_pil_give_one_map_of_the_images_size():
    model, reference, picture = linear(3, 20, 32), noise(30, 3, 20, 32), noise(20, 32, 3)
    pda = PDA(model, reference, stride=3)
    forms = picture, picture / 255, Image.fromarray(picture), torch.tensor(picture).permute(2, 0, 1)
    maps = [pda.explain(form).maps for form in forms]
    assert maps[0].shape == (1, 20, 32) and maps[0].any()
    for other in [*maps[1:], PDA(model, reference, stride=3, shortcut=False).explain(picture).maps]:
        np.testing.assert_allclose(other, maps[0], atol=1e-5)


def test_pda_equals_a_loop_over_windows():
    model, reference, image = linear(2, 6, 7), noise(30, 2, 6, 7), torch.rand(1, 2, 6, 7)
    pda = PDA(model, reference, window=3, patch=5, samples=4, train_size=100)

    def bits(images):
        p = (model(images).softmax(1)[:, 1].mean().item() * 100 + 1) / 103
        return np.log2(p / (1 - p))

    total, cover = np.zeros((2, 6, 7))
    for number, (row, column) in enumerate(np.ndindex(4, 5)):
        copies, window = image.repeat(4, 1, 1, 1), np.s_[..., row : row + 3, column : column + 3]
        copies[window] = pda.windows(image, torch.tensor([number]))[1].reshape(4, 2, 3, 3)
        total[window] += bits(image) - bits(copies)
        cover[window] += 1
    np.testing.assert_allclose(pda.explain(image, labels=1).maps[0], total / cover, atol=1e-5)


def test_a_constant_model_plots_and_has_no_score():
    def constant(images):
        return np.tile([0.3, 1.7], (len(images), 1))

    images = noise(2, 1, 16, 16)
    saliency = PDA(constant, images).explain(images)
    assert not saliency.maps.any()
    assert len(saliency.plot(Figure().subplots(2, 2))[1, 1].images) == 1
    for metric in (fsm, ssr):
        with pytest.warns(Notice, match="undefined for 2 of 2"):
            assert np.isnan(metric(constant, images, saliency.maps, images)).all()


def test_dropout_batch_norm_and_softmax_change_nothing():
    layers = nn.Conv2d(1, 2, 3), nn.BatchNorm2d(2), nn.Dropout(), nn.Flatten(), nn.Linear(392, 3)
    model, images = nn.Sequential(*layers).train(), noise(2, 1, 16, 16)
    first = PDA(model, images).explain(images).maps
    np.testing.assert_array_equal(PDA(model, images).explain(images).maps, first)
    softmaxed = PDA(nn.Sequential(model, nn.Softmax(1)), images).explain(images).maps
    np.testing.assert_allclose(softmaxed, first, atol=1e-5)
    assert all(layer.training for layer in layers) and not layers[1].running_mean.any()


def test_calls_stay_within_the_batch_size():
    sizes, images = [], noise(3, 1, 16, 16)

    def model(batch):
        sizes.append(len(batch))
        return batch.flatten(1)[:, :2]

    maps = PDA(model, images, batch_size=7).explain(images).maps
    fsm(model, images, maps, noise(20, 1, 16, 16), batch_size=7)
    assert max(sizes) == 7


def test_large_images_get_an_estimate_first_and_small_ones_a_window_that_fits():
    pooled = nn.Sequential(nn.AdaptiveAvgPool2d((1, 2)), nn.Flatten())
    large, small = noise(1, 3, 224, 224), noise(5, 1, 8, 8)
    with pytest.warns(Notice, match="462,250 passes an image; raise stride="):
        PDA(pooled, large)
    assert PDA(pooled, large, stride=10, samples=1).explain(large).maps[0, -1, -1] != 0
    with pytest.warns(Notice, match="window=4 and patch=8"):
        assert PDA(pooled, small).explain(small).maps.shape == (5, 8, 8)


def test_the_largest_image_is_explained_and_scored_and_a_larger_one_refused():
    def corner(images):
        return 9 * images[:, 0, :8, :8].mean((1, 2))[:, None] * torch.tensor([0.0, 1.0])

    reference, image = noise(1, 1, 1024, 1024), np.ones((1024, 1024))
    maps = PDA(corner, reference, samples=1, stride=128).explain(image).maps
    assert (maps[0, :10, :10] > 0).all() and np.count_nonzero(maps) == 100
    assert np.isfinite(fsm(corner, image, rng.random(maps.shape), reference)).all()
    with pytest.raises(InputError, match="exceed 1024"):
        PDA(corner, noise(1, 1, 1025, 16))


def write_classes(folder, names, count=12, side=8):
    for name in names:
        (folder / name).mkdir(parents=True)
        for number in range(count):
            Image.fromarray(noise(side, side)).save(folder / name / f"{number}.png")


def test_a_folder_keeps_its_splits_and_counts_what_it_skips(tmp_path):
    write_classes(tmp_path / "Train", ["c10", "c2", "c1"])
    write_classes(tmp_path / "test", ["c1", "c2", "c10"], count=3)
    (tmp_path / "Train/c1/cut.png").write_bytes((tmp_path / "Train/c1/0.png").read_bytes()[:60])
    (tmp_path / "Train/c1/._0.png").write_text("litter")
    (tmp_path / "Train/c1/notes.txt").write_text("not an image")
    with pytest.warns(Notice, match=r"Skipped 1 unreadable image\(s\): 'cut.png'"):
        (task,) = load_stream(tmp_path)
    assert task.classes == ["c1", "c2", "c10"] and task.train.inputs.shape[1:] == (1, 8, 8)
    assert (len(task.train) + len(task.val), len(task.test)) == (36, 9)


def test_task_folders_and_a_new_class_that_sorts_first(tmp_path):
    write_classes(tmp_path / "week10", ["cat", "dog"])
    (before,) = load_stream(tmp_path)
    write_classes(tmp_path / "week2", ["ant", "dog"], side=12)
    with pytest.raises(InputError, match="give size="):
        load_stream(tmp_path)
    after = load_stream(tmp_path, size=8)
    assert [task.name for task in after] == ["week2", "week10"]
    assert after[1].fingerprint() == before.fingerprint()


def test_a_photograph_over_the_limit_needs_a_size(tmp_path):
    pictures = [(Image.new("RGB", (1100, 20)), label) for label in [0, 1] * 6]
    with pytest.raises(InputError, match="size="):
        ICL(EWC()).learn(load_stream(pictures)[0])
    assert load_stream(pictures, size=(4, 6))[0].train.inputs.shape[1:] == (3, 4, 6)
    with pytest.raises(InputError, match="one sub-folder a class"):
        load_stream(tmp_path)


def test_torchvision_data_sets():
    stream = load_stream(FakeData(120, (3, 10, 12), num_classes=8), classes_per_task=[3, 2, 3])
    assert [task.name for task in stream] == ["0 / 1 / 2", "3 / 4", "5 / 6 / 7"]


@pytest.mark.parametrize("transform", [None, ToTensor()], ids=["pictures", "tensors"])
def test_an_image_folder_keeps_its_class_names(tmp_path, transform):
    for name, shade in {"c10": 255, "c2": 0}.items():  # ImageFolder numbers them in this order
        (tmp_path / name).mkdir()
        for number in range(12):
            Image.new("L", (8, 8), shade).save(tmp_path / name / f"{number}.png")
    folder = ImageFolder(tmp_path, transform)
    for source in (folder, Subset(folder, range(0, 24, 2))):
        (task,) = load_stream(source)
        assert task.classes == ["c2", "c10"] and sum(map(len, task.splits)) == len(source)
        np.testing.assert_array_equal(task.train.labels, task.train.inputs[:, 0, 0, 0] > 0)
    relabelled = ImageFolder(tmp_path, transform, target_transform=lambda label: 1 - label)
    assert load_stream(relabelled).classes == [0, 1]


@pytest.fixture
def server(tmp_path, monkeypatch):
    "A folder that is served on the loopback interface, its address, and an empty cache."
    monkeypatch.delenv("XCL_DATA", raising=False)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)
    ) as http:
        threading.Thread(target=http.serve_forever, args=(0.01,), daemon=True).start()
        yield tmp_path, f"http://127.0.0.1:{http.server_port}/"
        http.shutdown()


def test_mnist_is_downloaded_verified_and_permuted(server, monkeypatch):
    folder, address = server
    resources = []
    for name, _ in MNIST.resources:
        array = noise(50, 4, 4) if "images" in name else np.arange(50, dtype=np.uint8) % 10
        header = bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes()
        (folder / name).write_bytes(content := gzip.compress(header + array.tobytes()))
        resources.append((name, hashlib.md5(content).hexdigest()))
    monkeypatch.setattr(MNIST, "mirrors", [address])
    with pytest.raises(InputError, match="wrong checksum"):
        load_stream("split-mnist")

    monkeypatch.setattr(MNIST, "resources", resources)
    first, second, *_ = stream = load_stream("permuted-mnist")
    assert (len(stream), first.scenario, stream.classes) == (10, "domain", list(range(10)))
    a, b = (task.test.inputs.reshape(50, -1).T.tolist() for task in (first, second))
    assert a != b and sorted(a) == sorted(b)  # the same pixels, moved alike in every image

    (folder / "cache/xcl/mnist" / name).write_bytes(content[:20])
    with pytest.raises(InputError, match="is damaged"):
        load_stream("split-mnist")


def test_notmnist_is_read_from_its_archive(server, monkeypatch):
    folder, address = server
    with tarfile.open(folder / "letters.tar.gz", "w:gz") as archive:
        for letter in "ABCDEFGHIJ":
            pictures = [noise(6, 6) for _ in range(10)]
            for number, pixels in enumerate([*pictures, pictures[0], None]):
                content = io.BytesIO()
                if pixels is not None:
                    Image.fromarray(pixels).save(content, "png")
                member = tarfile.TarInfo(f"notMNIST_small/{letter}/{number}.png")
                member.size = content.tell()
                archive.addfile(member, io.BytesIO(content.getvalue()))
    checksum = hashlib.md5((folder / "letters.tar.gz").read_bytes()).hexdigest()
    monkeypatch.setattr(sources, "NOTMNIST_URL", address + "letters.tar.gz")
    monkeypatch.setattr(sources, "NOTMNIST_MD5", checksum)
    with pytest.warns(Notice, match="Skipped 10 unreadable"):
        stream = load_stream("split-notmnist")
    assert [task.name for task in stream] == ["A / F", "B / G", "C / H", "D / I", "E / J"]
    assert sum(len(split) for task in stream for split in task.splits) == 100


SAVED_AS = {"PNG": ["1", "L", "LA", "P", "RGB", "RGBA", "I;16"], "WEBP": ["RGB", "RGBA"]}
SAVED_AS["TIFF"] = ["L", "LA", "P", "PA", "RGB", "RGBA", "CMYK", "YCbCr", "LAB", "I", "F", "I;16B"]
UNSAVED = [(None, mode) for mode in Image.MODES]


def in_mode(grey, mode):
    "A grey picture, as a program that writes `mode` would store it."
    if mode.startswith("I;16"):
        deep = (grey.astype(int) * 257).astype(">u2" if mode == "I;16B" else "<u2")
        return Image.frombytes(mode, grey.shape[::-1], deep.tobytes())
    through = {"La": "LA", "RGBa": "RGBA", "PA": "P", "P": "L", "I": "L", "F": "L"}
    return Image.fromarray(grey).convert(through.get(mode, "RGB")).convert(mode)


@pytest.mark.parametrize(
    ("kind", "mode"), [(k, m) for k in SAVED_AS for m in SAVED_AS[k]] + UNSAVED
)
@settings(max_examples=8, deadline=None)
@given(grey=arrays(np.uint8, array_shapes(min_dims=2, max_dims=2, max_side=6)), turn=st.booleans())
def test_every_mode_is_read_as_a_viewer_shows_it(kind, mode, grey, turn):
    if (kind, mode) == ("TIFF", "YCbCr"):
        pytest.importorskip("PIL", minversion="13")  # earlier ones cannot read what they wrote
    grey = grey // 51 * 51 if mode.startswith("P") else grey  # a palette has these greys
    grey = 255 * (grey > 127).astype(np.uint8) if mode == "1" else grey.copy()
    grey[0, 0] = 255  # so that floats are known to run to 255
    picture = in_mode(grey, mode)
    if kind:
        exif, file = Image.Exif(), io.BytesIO()
        exif[ExifTags.Base.Orientation] = 6 if turn else 1
        picture.save(file, kind, exif=exif, lossless=True)
        picture, grey = Image.open(file), np.rot90(grey, -1) if turn else grey
        assert shape_in_header(file)[1:] == grey.shape
    [pixels] = as_pixels(picture)
    assert pixels.shape[1:] == grey.shape and np.abs(pixels - grey.astype(int)).max() <= 3


def test_transparent_and_signed_pictures(tmp_path):
    for ink, expected in [(0, [0, 255]), (255, [255, 0])]:
        drawing = Image.fromarray(np.uint8([[[ink, ink, ink, 255], [0, 0, 0, 0]]]))
        assert as_pixels(drawing)[0, 0, 0].tolist() == expected
    ramp = np.linspace(-(2**15), 2**15 - 1, 256).astype("<i2")
    picture = Image.frombytes("I;16", (256, 1), ramp.tobytes())
    picture.save(tmp_path / "ramp.tif", tiffinfo={339: 2})  # the tag for signed samples
    np.testing.assert_allclose(as_pixels(tmp_path / "ramp.tif").ravel(), range(256), atol=1)


def test_split_folders_by_other_names_and_pictures_that_need_a_plugin(tmp_path):
    write_classes(tmp_path / "seg_train/seg_train", ["a", "b"])
    write_classes(tmp_path / "seg_test", ["a", "b"], count=2)
    (tmp_path / "seg_test/a/phone.HEIC").write_bytes(b"")
    with pytest.warns(Notice, match=r"Skipped 1 picture.*phone.HEIC"):
        (task,) = load_stream(tmp_path)
    assert (task.classes, len(task.train) + len(task.val), len(task.test)) == (["a", "b"], 24, 4)


def test_the_columns_of_a_hub_data_set_are_found_by_type_and_name():
    import datasets

    columns = {"image": [Image.fromarray(noise(8, 8))] * 20, "camera": [3, 4, 5, 6] * 5}
    data = datasets.Dataset.from_dict(columns | {"label": [0, 1] * 10})
    data = data.cast_column("label", datasets.ClassLabel(names=["cat", "dog"]))
    assert load_stream(data).classes == ["cat", "dog"]


class Odd(nn.Module):
    "A small network whose scores pass through `finish`."

    def __init__(self, finish=lambda scores: scores, **norm):
        super().__init__()
        self.body, self.finish = linear(1, 8, 8).insert(2, nn.BatchNorm1d(8, **norm)), finish

    def forward(self, images):
        return self.finish(self.body(images))


def small_task():
    return load_stream((noise(30, 1, 8, 8), np.arange(30) % 3), classes_per_task=3)[0]


FINISHES = [
    lambda scores: (scores, scores.sum()),
    lambda scores: SimpleNamespace(logits=scores),
    lambda scores: {"logits": scores},
    torch.squeeze,
]


@pytest.mark.parametrize("finish", FINISHES)
def test_learners_and_explainers_find_the_logits(finish):
    task, few = small_task(), {"summary_images": 1, "probe_images": 1}
    plain, odd = (ICL(EWC(m, steps=2), **few).learn(task) for m in (Odd(), Odd(finish)))
    image = task.test.inputs[:1]
    np.testing.assert_array_equal(odd.explain(image).maps, plain.explain(image).maps)
    maps = [PDA(icl.learner.model, task.train.inputs, 2, 4).explain(image) for icl in (plain, odd)]
    assert drift(*maps)["correlation"] == pytest.approx(1)


def test_frozen_batch_norm_keeps_its_statistics_and_other_batch_norm_learns():
    frozen, free = Odd(), Odd().eval()
    frozen.body[2].eval().requires_grad_(False)
    runs = (
        ICL(EWC(model, steps=2), saliency="none").learn(small_task()) for model in (frozen, free)
    )
    frozen, free = (icl.learner.model for icl in runs)
    assert not frozen.body[2].running_mean.any() and not frozen.body[2].training
    assert free.body[2].running_mean.all()


def test_batch_norm_without_statistics_is_named():
    icl = ICL(EWC(Odd(track_running_stats=False), steps=2))
    with pytest.raises(InputError, match=r"depend on their batch.*track_running"):
        icl.learn(small_task())
    with pytest.raises(InputError, match="depend on their batch"):
        PDA(Odd(track_running_stats=False), noise(9, 1, 8, 8), 2, 4)


def test_a_sigmoid_for_each_label_gives_the_models_own_value():
    model, images = Odd(lambda scores: (scores + 3).sigmoid()).eval(), torch.rand(9, 1, 8, 8)
    found = PDA(model, images, 2, 4).explain(images[:2], labels=1)
    np.testing.assert_allclose(found.probabilities, model(images)[:2, 1].detach(), atol=1e-6)


def test_a_class_that_cannot_be_read_is_refused(tmp_path):
    write_classes(tmp_path, ["a", "b"])
    (tmp_path / "c").mkdir()
    for name, words in {"1.heic": "Most of .*c is among", "1.png": "No picture of 'c'"}.items():
        (file := tmp_path / "c" / name).write_bytes(b"")
        with pytest.raises(InputError, match=words):
            load_stream(tmp_path)
        file.unlink()
    assert load_stream(tmp_path).classes == ["a", "b"]


def test_plain_pixels_are_refused_where_the_model_takes_standardised_ones():
    plain = noise(30, 1, 8, 8)
    images = np.float32(plain / 127.5 - 1)
    pda, bright = PDA(linear(1, 8, 8), images, 2, 4), abs(images[:1])
    [task] = load_stream((images, np.arange(30) % 2))
    task.test.inputs[:] = abs(task.test.inputs)  # bright probes do not stop the step
    icl = ICL(EWC(hidden=(4,), steps=2), summary_images=1, probe_images=1)
    icl.learn(task)
    for ask in pda.explain, icl.explain, icl.predict:
        for wrong in plain, plain / 255:
            with pytest.raises(InputError, match="alike"):
                ask(wrong)
        assert len(ask(np.concatenate([bright, images[:1]]))) == 2
