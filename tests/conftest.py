"""Tiny random models and small files, for tests of the plumbing."""

import os
from functools import cache

import pandas as pd
import pytest
import torch
from pretend import FAR, GPU, Pretend, needs_gpu
from tokenizers import Tokenizer, models, pre_tokenizers, processors, trainers
from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForSeq2SeqLM,
    AutoModelForSequenceClassification,
    AutoTokenizer,
    PreTrainedTokenizerFast,
)

from xcl.text import Classifier, load_stream


@pytest.fixture(scope="session")
def sentences():
    return [text for task in load_stream("sample", limit=100) for text in task.train.inputs]


@pytest.fixture(scope="session")
def tiny(sentences, tmp_path_factory):
    """tiny(family, **config) is the folder of a new random model with a byte-level tokenizer."""

    @cache
    def tokenizer_with(markers):
        special = {"eos_token": "</s>"}
        if markers:
            special |= {"pad_token": "<pad>", "cls_token": "<s>", "mask_token": "<mask>"}
        core = Tokenizer(models.BPE())
        core.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        trainer = trainers.BpeTrainer(
            vocab_size=900,
            special_tokens=list(special.values()),
            initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
            show_progress=False,
        )
        core.train_from_iterator(sentences, trainer)
        if markers:
            core.post_processor = processors.RobertaProcessing(("</s>", 0), ("<s>", 2))
        return PreTrainedTokenizerFast(tokenizer_object=core, **special)

    def make(family="bert", **options):
        tokenizer = tokenizer_with(markers=family != "gpt2")
        sizes = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
        sizes |= {"intermediate_size": 32, "hidden_dim": 32, "max_position_embeddings": 130}
        sizes |= {"initializer_range": 0.3}
        ids = {"pad_token_id": tokenizer.pad_token_id, "bos_token_id": 0, "eos_token_id": 0}
        sizes = {key: size for key, size in (sizes | options).items() if size is not None}
        config = AutoConfig.for_model(family, vocab_size=len(tokenizer), **ids | sizes)
        torch.manual_seed(0)
        folder = tmp_path_factory.mktemp(family) / "tiny"
        AutoModelForSequenceClassification.from_config(config).save_pretrained(folder)
        tokenizer.save_pretrained(folder)
        return folder

    return make


@pytest.fixture(scope="session")
def writer(tiny, tmp_path_factory):
    """writer(family) is the folder of a random language model."""

    def make(family):
        tokenizer = AutoTokenizer.from_pretrained(tiny("roberta" if family == "t5" else "gpt2"))
        sizes = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
        sizes |= {"intermediate_size": 32, "d_ff": 32, "initializer_range": 0.3}
        ids = {"bos_token_id": 0, "eos_token_id": 0, "decoder_start_token_id": 1}
        config = AutoConfig.for_model(family, vocab_size=len(tokenizer), **sizes | ids)
        torch.manual_seed(0)
        kind = AutoModelForSeq2SeqLM if family == "t5" else AutoModelForCausalLM
        kind.from_config(config).save_pretrained(folder := tmp_path_factory.mktemp(family))
        tokenizer.save_pretrained(folder)
        return folder

    return make


@pytest.fixture(scope="session")
def model_folder(tiny):
    return tiny(id2label={0: "negative", 1: "positive"})


@pytest.fixture
def clf(model_folder):
    return Classifier.from_pretrained(model_folder)


@pytest.fixture(scope="session")
def stream():
    return load_stream("sample", limit=30, max_words=12)


@pytest.fixture(scope="session")
def quick():
    """Settings under which a step takes a moment."""
    return {"epochs": 1, "student_epochs": 1, "samples": 4, "scored": 6, "width": 16, "memory": 8}


@pytest.fixture
def reviews(tmp_path, stream):
    """A folder with two tasks, week2.csv and week10.csv."""
    os.mkdir(folder := tmp_path / "reviews")
    for name, task in zip(["week2", "week10"], stream, strict=False):
        labels = [stream.classes[label] for label in task.train.labels]
        table = pd.DataFrame({"text": task.train.inputs, "label": labels})
        table.to_csv(folder / f"{name}.csv", index=False)
    return folder


@pytest.fixture(params=["pretended", pytest.param("gpu", marks=needs_gpu)])
def device(request):
    """A second device, which xcl takes by default: a stand-in, and a GPU if there is one."""
    if request.param == "gpu":
        yield torch.device(GPU)
        return
    with Pretend():
        yield FAR
