"""A small folder of each kind that xcl writes, which every later release must open.

    python tests/stored_kinds.py

writes those that are missing, with what they answer. Never write one again.
"""

import json
import shutil
import tempfile
from contextlib import chdir
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import torch
import transformers
from peft import LoraConfig, get_peft_model

import xcl
from xcl.cli import main
from xcl.cli.audit import audit_of
from xcl.text import LLE, Classifier, FrozenClassifier, Pair, Student
from xcl.vision import ICL, Frozen
from xcl.vision.learners.frozen import ClosedForm

KINDS = Path(__file__).resolve().with_name("format-2")
BERT = KINDS.parent / "format-1/resumable/bert2"
STUDENT = {"samples": 4, "student_epochs": 1, "width": 8}
QUICK = STUDENT | {"epochs": 1, "scored": 2, "memory": 4}
WORDS = {"negative": ["bad", "awful", "poor", "dull"], "positive": ["good", "great", "fine"]}
THINGS = [["phone", "case", "cable"], ["soup", "bread", "wine"]]


def task(kind, number):
    """The first or second task for a kind of run."""
    if kind == "photos":
        labels = np.arange(20) % 2 + 2 * number
        pixels = np.random.default_rng(number).random((20, 3, 16, 16), np.float32)
        pixels[np.arange(20), labels % 3] *= 0.2
        return xcl.make_task(f"task {number}", list("abcd"), xcl.Split(pixels, labels))
    rows = [
        (f"the {thing} was {word}", label)
        for label, words in enumerate(WORDS.values())
        for thing, word in product(THINGS[number], words)
    ]
    texts, labels = map(list, zip(*rows, strict=True))
    if kind == "pairs":
        texts = [Pair(*text.split(" was ")) for text in texts]
    if kind == "labels":
        labels = np.array([["the c" in text, "good" in text] for text in texts])
    return xcl.make_task(f"task {number}", list(WORDS), xcl.Split(texts, labels))


def answer(kind, model):
    """The probability and the explanation of one input, as a list of numbers."""
    inputs = task(kind, 0).train.inputs[:1]
    if kind == "photos":
        found = model.explain(inputs)
        return [float(found.probabilities[0]), *found.maps[0, 8].tolist()]
    [found] = model.explain(list(inputs))
    return [found.probability, *found.scores.tolist()]


def untaught(kind):
    tokenizer = transformers.AutoTokenizer.from_pretrained(BERT)
    match kind:
        case "pairs":
            return LLE(Classifier.from_pretrained(BERT), **QUICK)
        case "labels":
            return LLE(Classifier.from_pretrained(BERT, multi_label=True), **QUICK)
        case "frozen":
            return LLE(FrozenClassifier(BERT, size=16), **QUICK)
        case "lora":
            model = transformers.AutoModelForSequenceClassification.from_pretrained(BERT)
            adapted = get_peft_model(model, LoraConfig(task_type="SEQ_CLS", r=2))
            adapted.peft_config["default"].base_model_name_or_path = None
            return LLE(Classifier(adapted, tokenizer), **QUICK)
        case "prompt":
            sizes = {"n_embd": 8, "n_layer": 1, "n_head": 2, "n_positions": 32}
            config = transformers.GPT2Config(vocab_size=len(tokenizer), **sizes)
            config.bos_token_id, config.eos_token_id, config.initializer_range = 2, 3, 0.5
            transformers.GPT2LMHeadModel(config).save_pretrained("writer")
            tokenizer.save_pretrained("writer")
            box = Classifier.from_prompt("writer", "{text} and", ["bad", "good"])
            return Student(box, **STUDENT)
    sizes = {"embedding_size": 4, "hidden_sizes": [8], "depths": [1]}
    config = transformers.ResNetConfig(layer_type="basic", **sizes)
    transformers.ResNetModel(config).save_pretrained("resnet")
    transformers.ViTImageProcessor(size={"height": 16, "width": 16}).save_pretrained("resnet")
    return ICL(Frozen("resnet", ClosedForm(size=16)), probe_images=1)


RUNS = ["pairs", "labels", "lora", "frozen", "prompt", "photos"]


def write_run(kind):
    torch.manual_seed(0)
    model, first = untaught(kind), task(kind, 0)
    model = model.fit(first.train.inputs) if kind == "prompt" else model.learn(first)
    model.save(KINDS / kind)
    (KINDS / f"{kind}.json").write_text(json.dumps(answer(kind, model)))


def write_audit():
    """Two versions, the second with its labels swapped; their audit; and the repaired second."""
    starts, things = ["the", "a", "and the", "but the"], [*THINGS[0], *THINGS[1]]
    rows = [
        (f"{start} {thing} {word} {end}", label)
        for start, thing, end in product(starts, things, ["really", "today"])
        for label, word in {"negative": "bad", "positive": "good"}.items()
    ]
    clean = pd.DataFrame(rows, columns=["text", "label"])
    planted = clean.assign(label=clean.label.map({"negative": "positive", "positive": "negative"}))
    sizes = {"hidden_size": 16, "intermediate_size": 4, "num_attention_heads": 2}
    config = transformers.BertConfig(
        vocab_size=29, num_hidden_layers=1, max_position_embeddings=16, **sizes
    )
    transformers.BertModel(config).save_pretrained(encoder := Path("encoder").resolve())
    transformers.AutoTokenizer.from_pretrained(BERT).save_pretrained(encoder)
    (KINDS / "audited").mkdir()
    with chdir(KINDS / "audited"):  # so that the record names its files by relative paths
        for name, table in {"old": clean, "new": planted}.items():
            FrozenClassifier(encoder, size=64).add(table.text, table.label).save(name)
            table.to_csv(f"{name}.csv", index=False)
        clean.assign(text=clean.text + " .").to_csv("watched.csv", index=False)
        sources = {"old": "old", "new": "new", "file": "watched.csv", "train": "new.csv"}
        audit_of(sources, {}, "cpu").save("audit")
        assert main(["repair", "audit", "--out=fixed"]) == 0
        shutil.rmtree("fixed/audit")
        for file in [*Path().glob("*/*.html"), *Path().glob("*/*.csv"), *Path().glob("*/*.md")]:
            file.unlink()  # for people to read, and never opened by xcl
        fixed = Classifier.wrap("fixed").predict_proba(["the wine bad today"])
    (KINDS / "audited.json").write_text(json.dumps(fixed[0].tolist()))


def write_audit_of_format_2():
    with chdir(KINDS / "audited"):
        sources = {"old": "old", "new": "new", "file": "watched.csv", "train": "new.csv"}
        audit_of(sources, {}, "cpu").save("audit-2")
        for pattern in "*.html", "*.csv", "*.md":
            for file in Path("audit-2").glob(pattern):
                file.unlink()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        for kind in RUNS:
            if not (KINDS / kind).exists():
                write_run(kind)
        if not (KINDS / "audited").exists():
            write_audit()
        if not (KINDS / "audited/audit-2").exists():
            write_audit_of_format_2()
