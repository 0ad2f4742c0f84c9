"""Published models, each through a quick explanation.

One of each half always runs. The others need `--slow`, and download 3 GB.
"""

import shutil

import pytest
import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from sklearn.datasets import load_sample_images
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

import xcl
from xcl.text import LRP, Classifier, Lime, Pair, Student
from xcl.text.models.pretrained import load_pretrained
from xcl.vision import PDA

pytestmark = pytest.mark.filterwarnings("ignore::xcl.Notice")

ENGLISH = {
    "My GPU 🤗 runs raisins": ["My", "GPU", "🤗", "runs", "raisins"],
    "isn't worth $19.99": ["isn't", "worth", "$", "19.99"],
    "good": ["good"],
    "": [],
}
OTHER_SCRIPTS = {
    "यह फिल्म अच्छी है": ["यह", "फिल्म", "अच्छी", "है"],
    "这部电影很好看": list("这部电影很好看"),
    "good": ["good"],
    "": [],
}
MODELS = {
    "google-bert/bert-base-uncased": ENGLISH,
    "FacebookAI/roberta-base": ENGLISH,
    "FacebookAI/xlm-roberta-base": OTHER_SCRIPTS,
    "distilbert/distilgpt2": ENGLISH,
}
LESSONS = ["very good", "so bad", "it broke", "love it"]
QUICK = {"samples": 4, "student_epochs": 1, "width": 16}


slow = pytest.mark.usefixtures("only_when_slow")


@pytest.fixture
def only_when_slow(request):
    if not request.config.getoption("--slow"):
        pytest.skip("needs --slow")


@slow
@pytest.mark.parametrize("name", MODELS)
def test_a_transformer_is_explained_in_the_users_words_and_stored(name, tmp_path):
    torch.manual_seed(0)  # for the new head; the rest is pretrained
    model, tokenizer, _ = load_pretrained(name)
    words = MODELS[name]
    with torch.no_grad():
        # GPT-2 has no token for an empty text, which xcl reads as the end-of-text token.
        spelled = {"": tokenizer.eos_token} if "gpt2" in name else {}
        inputs = {text: tokenizer(spelled.get(text, text), return_tensors="pt") for text in words}
        alone = {text: model(**one).logits.softmax(1).max().item() for text, one in inputs.items()}
    clf = Classifier(model, tokenizer)
    assert clf.max_length == (1024 if "gpt2" in name else 512)
    student = Student(clf, **QUICK).fit(LESSONS)
    for explainer in [Lime(clf, 8), student, *([] if "gpt2" in name else [LRP(clf)])]:
        for e in explainer.explain(list(words)):
            assert e.words == [e.text[start:end] for start, end in e.spans] == words[e.text]
            assert e.probability == pytest.approx(alone[e.text], abs=1e-4)
            assert e.scores.all() and not e.unread
    student.save(tmp_path / "student")
    text = next(iter(words))
    loaded = xcl.load(tmp_path / "student").explain(text)
    assert loaded.scores == pytest.approx(student.explain(text).scores, abs=1e-5)
    shutil.rmtree(tmp_path / "student")


def test_a_fine_tuned_distilbert_points_at_the_telling_word():
    clf = Classifier.from_pretrained("distilbert/distilbert-base-uncased-finetuned-sst-2-english")
    texts = ["the film was wonderful", "It is a case, no more and no less, and it came on Monday."]
    own = [clf.model(**clf.tokenizer(t, return_tensors="pt").to(clf.device)).logits for t in texts]
    assert clf.logits(texts) == pytest.approx(torch.cat(own).numpy(force=True), abs=1e-4)
    assert clf.ignores_padding
    for explainer in (Lime(clf, 100), LRP(clf)):
        found = explainer.explain(texts[0])
        assert (found.label, found.top(1)[0][0]) == ("POSITIVE", "wonderful")


@slow
def test_a_reranker_gives_its_own_scores_and_points_at_the_answer():
    box = Classifier.wrap("cross-encoder/ms-marco-MiniLM-L6-v2")
    passages = ["Paris is the capital of France.", "Cats sleep for most of the day, and hunt late."]
    pairs = [Pair("what is the capital of france", passage) for passage in passages]
    with torch.no_grad():
        inputs = [box.tokenizer(*pair, return_tensors="pt").to(box.device) for pair in pairs]
        own = [box.model(**one).logits.item() for one in inputs]
    assert box.predict(pairs) == pytest.approx(own, abs=1e-4) and own[0] > 0 > own[1]
    found = Lime(box, 100).explain(pairs[0])
    assert next(found.words[i] for i in found.ranking() if found.part[i]) in ("capital", "France")


@slow
@pytest.mark.parametrize("name", ["HuggingFaceTB/SmolLM2-135M-Instruct", "google/flan-t5-small"])
def test_a_prompted_model_gives_its_own_likelihoods(name):
    template, classes = "Review: {text}\nSentiment:", ["negative", "positive", "rather mixed"]
    box = Classifier.from_prompt(name, template, classes, device="cpu")
    texts = ["I love it.", "The zip broke on day one, and it isn't worth $19.99."]
    for text, logits in zip(texts, box.logits(texts), strict=True):
        prompt = template.format(text=text)
        for answer, found in zip(classes, logits, strict=True):
            given = [prompt, answer, f"{prompt} {answer}"]
            ids, labels, whole = (box.tokenizer(t, return_tensors="pt").input_ids for t in given)
            if not box.model.config.is_encoder_decoder:
                asked = torch.arange(whole.shape[1]) < ids.shape[1]
                ids, labels = whole, whole.masked_fill(asked, -100)
            with torch.no_grad():
                loss = box.model(input_ids=ids, labels=labels).loss.item()
            assert found == pytest.approx(-loss * (labels >= 0).sum().item(), abs=1e-3)


@slow
def test_a_student_learns_from_a_scikit_learn_pipeline():
    things = ["phone", "case", "film", "food", "plot", "cable", "room", "book"]
    forms = ["{} {}", "a {} {}", "what a {} {}"]
    rows = [(f.format(w, thing), w) for f in forms for thing in things for w in ("good", "bad")]
    texts, labels = zip(*rows, strict=True)
    model = make_pipeline(TfidfVectorizer(), LogisticRegression()).fit(texts, labels)
    clf = Classifier.from_function(model.predict_proba, model.classes_)
    found = Student(clf).fit(texts).explain("the bad phone")
    assert (found.label, found.top(1)[0][0]) == ("bad", "bad")
    assert found.probability == pytest.approx(model.predict_proba([found.text]).max())


def test_a_torchvision_resnet_needs_the_pixels_that_are_marked_as_evidence():
    from torchvision.models import resnet18
    from torchvision.transforms import v2

    resnet = resnet18()
    resnet.load_state_dict(load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")))
    normalise = v2.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
    model = torch.nn.Sequential(normalise, resnet)  # left in train mode
    prepare = v2.Compose([v2.ToImage(), v2.Resize(96), v2.CenterCrop(96)])
    photos = torch.stack([prepare(photo.copy()) for photo in load_sample_images().images]) / 255
    saliency = PDA(model, photos, stride=10, samples=1).explain(photos[1])
    assert model.training and saliency.maps.shape == (1, 96, 96)
    assert saliency.labels[0] == model.eval()(photos[1:]).argmax()
    evidence, blurred = torch.as_tensor(saliency.maps[0]), v2.GaussianBlur(15, 5)(photos[1:])
    hidden = [evidence >= evidence.quantile(0.8), evidence <= evidence.quantile(0.2)]
    without = model(torch.cat([blurred.where(mask, photos[1:]) for mask in hidden])).softmax(1)
    assert without[0, saliency.labels[0]] < without[1, saliency.labels[0]]
