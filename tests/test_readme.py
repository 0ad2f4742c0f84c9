"""README.md is the site's front page, with its links made to work from the root.

Run this file to write it.
"""

import json
import re
from pathlib import Path

import pandas as pd

from xcl.experiments.speed.tables import share_of_reference
from xcl.experiments.trials.trials import read_trials

ROOT = Path(__file__).parent.parent
RESULTS = ROOT / "nbs/experiments/results"
LINK = r"\]\((?!https?:|#)"


def front_page():
    cells = json.loads((ROOT / "nbs/index.ipynb").read_text("utf-8"))["cells"]
    return re.sub(LINK, "](nbs/", "\n\n".join("".join(cell["source"]) for cell in cells)) + "\n"


def test_the_readme_is_current():
    readme = (ROOT / "README.md").read_text("utf-8")
    assert readme == front_page(), "run: python tests/test_readme.py"


def stored(name):
    return pd.read_csv(RESULTS / f"{name}.csv")


def final_accuracy(name):
    return f"{100 * stored(name).groupby('step').value.mean().iloc[-1]:.1f}"


def test_every_figure_is_that_of_its_stored_result():
    trials = read_trials(RESULTS / "audit")
    verdicts = trials.groupby("truth").verdict
    worse, fine = map(verdicts.get_group, ["clearly worse", "no worse"])
    clear, news = trials[trials.clear], stored("audit/noisy-ag-news")
    right, wrong = clear.cause == clear.kind, trials.cause.notna() & (trials.cause != trials.kind)
    quality = stored("bench/minilm-median-quality")
    cost = stored("bench/minilm-median-costs").set_index("method").predictions
    served = stored("bench/minilm-served").set_index("method").singly

    def explainer(name, digits=0):
        share = [f"{figure:.0f}" for figure in share_of_reference(quality, name)]
        return [*share, f"{cost[name]:.{digits}f}"]

    expected = [
        [str(n) for n in (sum(worse == "passed"), len(worse), sum(fine == "failed"), len(fine))],
        [f"{100 * x.mean():.0f}" for x in (right, right[clear.late])]
        + [f"{100 * wrong.mean():.1f}"],
        [f"{100 * news[name].mean():.1f}" for name in ("new", "mended", "true")],
        explainer("student", 2),
        explainer("Gates") + explainer("shap Partition"),
        [f"{served[name]:.2f}" for name in ("export", "export, int8")],
        [final_accuracy("amazon/accuracy")],
        [final_accuracy(f"new_classes/accuracy-{name}") for name in ("frozen", "finetune")],
        [
            f"{100 * stored(f'photos/{name}-accuracy').frozen[0]:.1f}"
            for name in ("dinov2", "resnet18")
        ],
    ]
    section = front_page().partition("## Figures")[2].partition("\n## ")[0]
    cells = [line.split(" | ")[1] for line in section.splitlines() if line.startswith("| [")]
    assert [re.findall(r"(?<![\w.-])\d+(?:\.\d+)?", cell) for cell in cells] == expected


if __name__ == "__main__":
    (ROOT / "README.md").write_text(front_page(), "utf-8")
