"""Whatever the model, xcl's prediction is the model's own. The cases come from a fixed seed."""

from unittest.mock import Mock

import numpy as np
import pytest
import torch
from huggingface_hub.errors import GatedRepoError
from transformers import (
    AutoConfig,
    AutoModelForSequenceClassification,
    AutoTokenizer,
    Trainer,
    TrainingArguments,
)

import xcl
from xcl.text import LLE, Classifier, Lime, Pair, Student
from xcl.text.models import pretrained as models

pytestmark = pytest.mark.filterwarnings("ignore::xcl.Notice", "ignore:`torch.jit.script`")

SEQ2SEQ = {"decoder_start_token_id": 1, "decoder_layers": 1, "decoder_attention_heads": 2}
FAMILIES = {
    "albert": {"embedding_size": 8},
    "bart": SEQ2SEQ | {"encoder_ffn_dim": 32, "decoder_ffn_dim": 32, "init_std": 0.3},
    "bert": {},
    "convbert": {"embedding_size": 16},
    "deberta-v2": {"pooler_hidden_size": 16},
    "distilbert": {},
    "electra": {"embedding_size": 8},
    "fnet": {},
    "gpt2": {},
    "llama": {},
    "modernbert": {"cls_token_id": 2, "sep_token_id": 0},
    "mpnet": {},
    "nystromformer": {},
    "roberta": {},
    "t5": {"decoder_start_token_id": 1, "d_ff": 32},
    "xlnet": {"d_head": 8, "d_inner": 32, "max_position_embeddings": None},
}
PADDING_MATTERS = {"convbert", "fnet", "nystromformer", "xlnet"}
QUICK = {"samples": 3, "student_epochs": 1, "width": 16}


@torch.no_grad()
def own_logits(box, texts):
    given = ([text] if isinstance(text, str) else text for text in texts)
    inputs = (box.tokenizer(*text, return_tensors="pt").to(box.device) for text in given)
    return np.array([box.model(**one).logits[0].tolist() for one in inputs])


def assert_answers_as_the_model(box, sentences):
    rng, words = np.random.default_rng(0), " ".join(sentences[:20]).split()
    texts = [" ".join(rng.choice(words, size)) for size in rng.integers(1, 12, 16)]
    expected = own_logits(box, texts)
    assert expected.std(0).min() > 0.002  # or any answer would pass
    for box.batch_size in (1, 3, 256):
        chosen = rng.choice(len(texts), 12)
        found = box.logits([texts[i] for i in chosen])
        np.testing.assert_allclose(found, expected[chosen], atol=1e-4)
    sure = torch.tensor(expected).softmax(1).amax(1).tolist()
    for explainer in (Lime(box, 3), Student(box, **QUICK).fit(texts)):
        assert [e.probability for e in explainer.explain(texts)] == pytest.approx(sure, abs=1e-4)


@pytest.mark.parametrize("family", FAMILIES)
def test_any_batching_gives_the_models_own_logits(family, tiny, sentences):
    box = Classifier.from_pretrained(tiny(family, **FAMILIES[family]))
    assert_answers_as_the_model(box, sentences)
    assert box.ignores_padding == (family not in PADDING_MATTERS)


def test_a_model_whose_settings_lie_in_a_text_config(model_folder, sentences, stream, quick):
    tokenizer = AutoTokenizer.from_pretrained(model_folder)
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 2}
    sizes |= {"num_attention_heads": 2}
    text = sizes | {"vocab_size": len(tokenizer), "num_key_value_heads": 2, "head_dim": 8}
    text |= {"max_position_embeddings": 99, "pad_token_id": None}
    config = AutoConfig.for_model("gemma3", text_config=text, vision_config=sizes)
    torch.manual_seed(0)
    box = Classifier(AutoModelForSequenceClassification.from_config(config).eval(), tokenizer)
    assert box.max_length == 99
    assert_answers_as_the_model(box, sentences)
    before = box.fingerprint()
    assert LLE(box, **quick).learn(stream[0]).classifier.fingerprint() != before


def test_a_tokenizers_types_reach_the_model_for_single_texts_too(clf):
    from tokenizers.processors import TemplateProcessing

    # As XLNet's and Funnel's do, it gives the class token a type of its own.
    template = TemplateProcessing("<s>:1 $A:0", special_tokens=[("<s>", 2)])
    clf.tokenizer.backend_tokenizer.post_processor = template
    clf.tokenizer.model_input_names = ["input_ids", "token_type_ids", "attention_mask"]
    np.testing.assert_allclose(clf.logits(["good"]), own_logits(clf, ["good"]), atol=1e-4)


@pytest.mark.filterwarnings("error::xcl.Notice")
def test_an_added_token_is_that_token_and_a_marker_is_text(clf):
    clf.tokenizer.add_special_tokens({"additional_special_tokens": ["[URL]"]})
    clf.model.resize_token_embeddings(len(clf.tokenizer), mean_resizing=False)
    texts = ["see [URL] now", Pair("[URL]", "good")]
    with pytest.warns(xcl.Notice, match="holds '</s>'"):
        found, [window] = clf.logits([*texts, "a </s> b"]), clf.windows(["a </s> b"])
    np.testing.assert_allclose(found[:2], own_logits(clf, texts), atol=1e-4)
    assert window.ids.count(clf.tokenizer.eos_token_id) == 1
    assert Lime(clf, 20).explain(texts[0]).scores[1:4].all()


def test_a_model_in_bfloat16_learns_and_resumes(model_folder, stream, quick, tmp_path):
    def start():
        box = Classifier.from_pretrained(model_folder, dtype=torch.bfloat16)
        return LLE(box, lr=1e-5, **quick)

    layer = (lle := start()).classifier.model.bert.encoder.layer[0].output.dense
    before = layer.weight.detach().float()
    layer = lle.run(stream[:1], tmp_path).classifier.model.bert.encoder.layer[0].output.dense
    assert (layer.weight != before).float().mean() > 0.99
    resumed = start().run(stream[:2], tmp_path)
    assert resumed.classifier.fingerprint() == lle.learn(stream[1]).classifier.fingerprint()


def test_the_callback_explains_in_full_precision_and_by_windows(clf, sentences, quick, tmp_path):
    texts = [text for text in sentences if 30 < len(text) < 70][:12]
    rows = [{**clf.tokenizer(text), "label": i % 2} for i, text in enumerate(texts)]
    callback = xcl.ExplainCallback(texts, tmp_path / "run", max_length=8, long="windows", **quick)
    arguments = TrainingArguments(tmp_path / "saved", num_train_epochs=1, bf16=True, use_cpu=True)
    parts = {"train_dataset": rows, "processing_class": clf.tokenizer, "callbacks": [callback]}
    Trainer(clf.model, arguments, **parts).train()
    stored = xcl.load(tmp_path / "run", "cpu").classifier
    assert (stored.max_length, stored.long) == (8, "windows")
    np.testing.assert_allclose(callback.classifier.logits(texts), stored.logits(texts), atol=1e-5)


def test_an_observed_folder_is_read_as_the_run_says(model_folder, clf, sentences, quick):
    lle = LLE(model_folder, max_length=8, long="windows", **quick)
    box = lle.observe(model_folder, sentences[:12]).classifier
    assert (box.max_length, box.long) == (8, "windows")
    with pytest.raises(xcl.InputError, match="do not apply to a function"):
        LLE(Classifier.from_function(clf.predict_proba, clf.classes), max_length=8)


def test_a_model_that_does_not_load_gets_the_true_cause(model_folder, monkeypatch):
    refusal = GatedRepoError("401", response=Mock(headers={}))
    monkeypatch.setattr(models, "get_hf_file_metadata", Mock(side_effect=refusal))
    causes = {"someone/gated": "hf auth login", model_folder / "config.json": "it is a file"}
    causes |= {model_folder.parent: "must hold all the files", "./absent": "no such folder"}
    for name, cause in causes.items():
        with pytest.raises(xcl.InputError, match=cause):
            Classifier.wrap(name)
