"""Programs whose answers are stored as release 0.1.0 gave them. Each runs in a copy of `FOLDERS`.

Run under that release, this file wrote those folders and the answers. Never write them again.
"""

import json
import shutil
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np
import pandas as pd
import torch
from tokenizers import Tokenizer, models, pre_tokenizers, processors
from transformers import BertConfig, BertForSequenceClassification, PreTrainedTokenizerFast

import xcl
from xcl.cli import main
from xcl.text import LLE, LRP, Classifier, Lime, SmoothLime, Student
from xcl.text.lime import PackageLime
from xcl.vision import EWC, ICL, VCL, Replay

FOLDERS = Path(__file__).with_name("format-1") / "resumable"
STORED = Path(__file__).with_name("release") / "answers.json"

THINGS = {"week1": "phone case cable", "week2": "film plot cast", "week3": "soup bread wine"}
OPINIONS = {"negative": "bad awful poor dull", "positive": "good great fine nice"}
TEXTS = ["the phone was really good today", "a dull plot but great cast", "bad soup and poor wine"]
STUDENT = {"student_epochs": 4, "samples": 6, "width": 8, "device": "cpu"}
QUICK = STUDENT | {"epochs": 1, "lr": 0.01, "scored": 3, "memory": 6}
LEARN_TEXT = ["learn", "text", "weeks", "--model", "bert2", "--out", "text-command"]
LEARN_TEXT += [f"--{name.replace('_', '-')}={value}" for name, value in QUICK.items()]
LEARN_VISION = "learn vision sample --learner replay --coreset 4 --classes-per-task 4 --epochs 2"
LEARN_VISION = f"{LEARN_VISION} --size 6 --limit 24 --device cpu --out vision-command".split()


def week(number):
    return xcl.text.load_stream(f"week{number}.csv")[0]


def reviews(number):
    return pd.read_csv(f"week{number}.csv").text.tolist()


def bert(classes=2):
    return Classifier.from_pretrained(f"bert{classes}", device="cpu")


def word_counter():
    def logits(texts):
        return [[sum(map(t.split().count, o.split())) for o in OPINIONS.values()] for t in texts]

    return Classifier.from_function(logits, list(OPINIONS), output="logits", device="cpu")


def explained(explainer, **options):
    found = explainer.explain(TEXTS, **options)
    return {
        f"{label} in '{e.text}'": [probability, *scores]
        for e in found
        for label, (probability, scores) in e.by_class.items()
    }


def results(history):
    rows = history[history.metric != "seconds"].itertuples()
    return {f"step {r.step}, {r.task}, {r.method}, {r.metric}": [r.value, r.n] for r in rows}


def text_run(lle):
    return explained(lle) | results(lle.history)


def image_run(icl, size):
    images = xcl.vision.load_stream("sample", limit=24, size=size)[0].test.inputs[:2]
    found = icl.explain(images, task=1)
    answers = {"maps": found.maps[:, size // 2], "masks": found.masks[:, size // 2]}
    return answers | {"probabilities": icl.predict_proba(images, 1)} | results(icl.history)


def resume_text():
    shutil.copy("week3.csv", "weeks")
    assert main(LEARN_TEXT) == 0
    return text_run(xcl.load("text-command", device="cpu"))


def resume_vision():
    assert main(LEARN_VISION) == 0
    return image_run(xcl.load("vision-command", device="cpu"), 6)


def go_on(folder, **own_code):
    lle = xcl.load(folder, device="cpu", **own_code)
    before = {f"stored {key}": value for key, value in explained(lle).items()}
    if own_code:
        lle.observe(word_counter(), reviews(3))
    else:
        lle.learn(week(3))
    lle.save(folder)
    return before | text_run(xcl.load(folder, device="cpu", **own_code))


def stored_student(folder, **own_code):
    student = xcl.load(folder, device="cpu", **own_code)
    before = {f"stored {key}": value for key, value in explained(student).items()}
    return before | explained(student.fit(reviews(2)))


def metrics():
    found = Lime(bert(3), 30).explain(reviews(1)[:8])
    answers = {
        f"{side}, {removal}": xcl.text.faithfulness(bert(3), found, side=side, removal=removal)
        for side in ("positive", "negative", "keep")
        for removal in ("delete", "mask")
    }
    return answers | {"stability": xcl.text.stability(found)}


def compare():
    before, after = (Lime(model, 30).explain(reviews(1)) for model in (bert(), word_counter()))
    drift = xcl.text.compare(before, after)
    words = drift.words.set_index(["label", "word"])[["n", "before", "after", "change", "flagged"]]
    answers = {" ".join(key): row.tolist() for key, row in words.iterrows()}
    return answers | {"flips": len(drift.flips), "confidence": drift.confidence}


def observe():
    lle = LLE(bert(), **QUICK)
    for number in (1, 2):
        lle.observe(bert(), reviews(number), pd.read_csv(f"week{number}.csv").label)
    return text_run(lle)


def three_image_tasks(learner, scenario="task", attention="saliency"):
    few = {"patch": 6, "summary_images": 4, "probe_images": 2}
    icl = ICL(learner, attention, device="cpu", masking="gate", **few)  # the default of that time
    for task in xcl.vision.load_stream("sample", scenario, limit=24, size=8)[:3]:
        icl.learn(task)
    return image_run(icl, 8)


def student(classes=2, **options):
    return Student(bert(classes), **STUDENT | options).fit(reviews(1))


SMALL = {"hidden": (8,), "epochs": 3, "device": "cpu"}
PROGRAMS = {
    "learn text resumes": resume_text,
    "learn vision resumes": resume_vision,
    "a stored student": lambda: stored_student("student"),
    "a stored run with old lessons": lambda: go_on("old-lessons"),
    "a stored run with the tagger": lambda: go_on("tagger"),
    "a stored run on a function": lambda: go_on("function", classifier=word_counter()),
    "lime": lambda: explained(Lime(bert(), 50)),
    "lime, masking": lambda: explained(Lime(bert(), 50, removal="mask")),
    "lime, three classes": lambda: explained(Lime(bert(3), 50, seed=1)),
    "lime, three classes, masking": lambda: explained(Lime(bert(3), 50, removal="mask")),
    "smooth lime": lambda: explained(SmoothLime(bert(3), 40)),
    "the lime package": lambda: explained(PackageLime(bert(3), 40)),
    "lrp": lambda: explained(LRP(bert(3))),
    "a student": lambda: explained(student()),
    "a student, three classes, masking": lambda: explained(student(3, removal="mask")),
    "a student with effort": lambda: explained(student(), effort=16),
    "a student of lrp": lambda: explained(student(teacher="lrp")),
    "faithfulness and stability": metrics,
    "compare": compare,
    "learn": lambda: text_run(LLE("bert2", **QUICK).learn(week(1)).learn(week(2))),
    "observe": observe,
    "vcl": lambda: three_image_tasks(VCL(coreset=4, coreset_epochs=2, **SMALL)),
    "ewc, domains": lambda: three_image_tasks(EWC(**SMALL), "domain", "circles"),
    "replay, classes": lambda: three_image_tasks(Replay(coreset=4, **SMALL), "class", "shuffled"),
}


def answers_of(name, scratch):
    with chdir(shutil.copytree(FOLDERS, Path(scratch, "copy"))):
        found = PROGRAMS[name]()
    return {key: np.ravel(value).astype(float).round(5).tolist() for key, value in found.items()}


def write_inputs():
    rng, fillers = np.random.default_rng(0), ["a", "the", "was", "really", "today", "but", "and"]
    for name, things in THINGS.items():
        rows = []
        for label in list(OPINIONS) * 15:
            words = [rng.choice(things.split()), rng.choice(OPINIONS[label].split())]
            words += list(rng.choice(fillers, rng.integers(2, 6), replace=False))
            rows.append({"text": " ".join(rng.permutation(words)), "label": label})
        pd.DataFrame(rows).to_csv(f"{name}.csv", index=False)
    special = {
        f"{role}_token": f"[{role.upper()}]" for role in ["pad", "unk", "cls", "sep", "mask"]
    }
    words = " ".join([*special.values(), *fillers, *THINGS.values(), *OPINIONS.values()]).split()
    core = Tokenizer(models.WordLevel({word: i for i, word in enumerate(words)}, "[UNK]"))
    core.pre_tokenizer = pre_tokenizers.Whitespace()
    core.post_processor = processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    sizes = {"hidden_size": 8, "num_hidden_layers": 2, "num_attention_heads": 2}
    sizes |= {"intermediate_size": 16, "max_position_embeddings": 32, "initializer_range": 0.5}
    for count in (2, 3):
        names = dict(enumerate([*OPINIONS, "neutral"][:count]))
        torch.manual_seed(count)
        config = BertConfig(vocab_size=len(words), id2label=names, **sizes)
        BertForSequenceClassification(config).save_pretrained(f"bert{count}")
        PreTrainedTokenizerFast(tokenizer_object=core, **special).save_pretrained(f"bert{count}")


def write_runs():
    def interrupt_after_two(message):
        if message.startswith("step 2"):
            raise KeyboardInterrupt

    Path("weeks").mkdir()
    for number in (1, 2):
        shutil.copy(f"week{number}.csv", "weeks")
    assert main(LEARN_TEXT) == 0
    with patch("xcl.api.commands.say", interrupt_after_two):
        assert main(LEARN_VISION) == 130
    student().save("student")
    LLE("bert2", replay="old", **QUICK).learn(week(1)).learn(week(2)).save("old-lessons")
    tagger = QUICK | {"width": 4, "layers": 1, "student_lr": 0.05}
    LLE("bert2", preset="paper", **tagger).learn(week(1)).save("tagger")
    on_function = LLE(word_counter(), encoder="bert3", **QUICK)
    on_function.observe(word_counter(), reviews(1)).save("function")
    for litter in [*Path().glob("*/report.html"), *Path().glob("*/.lock")]:
        litter.unlink()


if __name__ == "__main__":
    FOLDERS.mkdir()
    with chdir(FOLDERS):
        write_inputs()
        write_runs()
    lines = []
    for name in PROGRAMS:
        with TemporaryDirectory() as scratch:
            lines.append(f'"{name}": {json.dumps(answers_of(name, scratch))}')
    STORED.write_text("{\n" + ",\n".join(lines) + "\n}\n")
