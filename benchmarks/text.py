"""Texts: accuracy from few labels, the labelling loop, and the speed of embedding.

    python -m benchmarks.text [speed] [accuracy] [tfidf] [loop] [first] [names] [--draws 3]

Each draw labels five texts of each class. Accuracy is measured on the texts without a label.
Logistic regression is given the best of several settings, as judged by that same accuracy.
"""

import argparse
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

import dist_lp
from benchmarks.common import choose_parts, data_folder, print_table, save_figures, work_folder
from dist_lp.config.text import DEFAULT_EMBEDDER
from dist_lp.execution.machine import core_count
from dist_lp.model.nodes import input_order
from dist_lp.model.version import Version
from dist_lp.storage.store import Store
from dist_lp.text.models import TOKENIZER, find_model, model_folder

LABELS_A_CLASS = 5
ROUNDS, ROUND_LABELS = 5, 100
FIRST_SHEETS, LABELS_WITH_NAMES = (100, 200), (100, 400)
STRENGTHS = (10, 100)  # logistic regression's C
OUT_OF_SCOPE = "oos"
NEWS_ROWS = 3000
SPEED_ROWS = 3000
Row = tuple[str, str, float]


class Corpus:
    """A table of texts and its store. Every fit after the first finds the vectors there."""

    def __init__(self, name: str, folder: Path, rows: int | None = None) -> None:
        path = data_folder() / "text" / f"{name}.csv.gz"
        table = pd.read_csv(path, keep_default_na=False, nrows=rows)
        self.texts, self.truth = table[["text"]], table.label.to_numpy(str)
        self.store = folder / name

    def draw(self, seed: int) -> Any:
        random, classes = np.random.default_rng(seed), np.setdiff1d(self.truth, [OUT_OF_SCOPE])
        members = (np.flatnonzero(self.truth == name) for name in classes)
        return np.concatenate([random.choice(m, LABELS_A_CLASS, replace=False) for m in members])

    def labels(self, rows: Any) -> dict[int, str]:
        return {int(row): str(self.truth[row]) for row in rows}

    def fit(self, known: Any, **options: Any) -> Any:
        options |= {"labels": self.labels(known) or None, "text_column": "text", "force": True}
        return dist_lp.fit(self.store, features=self.texts, **options)

    def vectors(self) -> Any:
        version = Version.open(Store(str(self.store)))
        return version.column("features").whole()[input_order(version)]

    def accuracy(self, guesses: Any, known: Any) -> float:
        scored = self.truth != OUT_OF_SCOPE
        scored[known] = False
        return 100 * float(np.mean(guesses[scored] == self.truth[scored]))

    def score(self, model: Any, known: Any) -> float:
        return self.accuracy(
            model.predictions().compute().label.to_numpy(object, na_value=""), known
        )

    def regression(self, rows: Any, known: Any, strength: float) -> Any:
        return LogisticRegression(C=strength, max_iter=300).fit(rows[known], self.truth[known])

    def best_regression(self, matrices: list[Any], draws: list[Any]) -> float:
        def mean_accuracy(rows: Any, strength: float) -> float:
            guesses = (self.regression(rows, known, strength).predict(rows) for known in draws)
            return float(np.mean(list(map(self.accuracy, guesses, draws))))

        return max(mean_accuracy(rows, strength) for rows in matrices for strength in STRENGTHS)


def accuracy(folder: Path, seeds: range) -> list[Row]:
    found: list[Row] = []
    for name, rows in (("banking77", None), ("clinc150", None), ("agnews", NEWS_ROWS)):
        corpus, scores, areas = Corpus(name, folder, rows), [], []
        draws, outside = list(map(corpus.draw, seeds)), corpus.truth == OUT_OF_SCOPE
        for known in draws:
            answers = corpus.fit(known).predictions().compute()
            scores.append(corpus.accuracy(answers.label.to_numpy(object, na_value=""), known))
            if outside.any():
                free = (answers.status != "given").to_numpy()
                areas.append(100 * roc_auc_score(~outside[free], answers.confidence[free]))
        found.append((name, "dist-lp", np.mean(scores)))
        found += [(name, "dist-lp, AUC for oos", np.mean(areas))] if areas else []
        found.append(
            (name, "logistic regression", corpus.best_regression([corpus.vectors()], draws))
        )
    return found


def tfidf(folder: Path, seeds: range) -> list[Row]:
    found: list[Row] = []
    for name, rows in (("banking77", None), ("agnews", NEWS_ROWS)):
        corpus = Corpus(name, folder / "tfidf", rows)
        draws = list(map(corpus.draw, seeds))
        scores = [corpus.score(corpus.fit(known, embedder="tfidf"), known) for known in draws]
        found.append((f"{name}, tf-idf", "dist-lp", np.mean(scores)))
        for kind, grams in (("word", (1, 1)), ("char_wb", (2, 5))):
            counting = TfidfVectorizer(
                analyzer=kind, ngram_range=grams, sublinear_tf=True, min_df=2
            )
            best = corpus.best_regression([counting.fit_transform(corpus.texts.text)], draws)
            found.append((f"{name}, tf-idf", f"logistic regression, {kind} n-grams", best))
    return found


def loop(folder: Path, seeds: range) -> list[Row]:
    corpus, runs = Corpus("banking77", folder), []
    for seed in seeds:
        start = known = corpus.draw(seed)
        model = corpus.fit(known)
        for _ in range(ROUNDS):
            asked = model.suggest(ROUND_LABELS)["ids"]
            model.update(add_labels=corpus.labels(asked))
            known = np.append(known, asked)
        run = {"dist-lp, suggest": corpus.score(model, known)}
        free = np.delete(np.arange(len(corpus.truth)), start)
        picked = np.random.default_rng(seed).choice(free, ROUNDS * ROUND_LABELS, replace=False)
        known = np.append(start, picked)
        run["dist-lp, random picks"] = corpus.score(corpus.fit(known), known)
        for strength in STRENGTHS:
            name = f"margin sampling, logistic regression with C = {strength}"
            run[name] = margin_sampling(corpus, start, strength)
        runs.append(run)
    work = f"banking77, {ROUNDS} rounds of {ROUND_LABELS}"
    return [(work, name, mean) for name, mean in pd.DataFrame(runs).mean().items()]


def first(folder: Path, seeds: range) -> list[Row]:
    """Compare the first sheet of a store without labels with as many random labels."""
    found: list[Row] = []
    for name in ("banking77", "clinc150"):
        corpus = Corpus(name, folder)
        for count in FIRST_SHEETS:
            runs = []
            for seed in seeds:
                model = corpus.fit([], seed=seed)
                asked = model.suggest(count)["ids"]
                model.update(add_labels=corpus.labels(asked))
                drawn = np.random.default_rng(seed).choice(len(corpus.truth), count, replace=False)
                runs.append([corpus.score(model, asked), corpus.score(corpus.fit(drawn), drawn)])
            suggested, random = np.mean(runs, axis=0)
            work = f"{name}, {count} labels"
            found += [(work, "first sheet", suggested), (work, "random", random)]
    return found


def names(folder: Path, seeds: range) -> list[Row]:
    """The names of the classes alone, and beside random labels."""
    found: list[Row] = []
    for name, rows in (("banking77", None), ("clinc150", None), ("agnews", NEWS_ROWS)):
        corpus = Corpus(name, folder, rows)
        classes = np.setdiff1d(corpus.truth, [OUT_OF_SCOPE]).tolist()
        found.append((name, "names", corpus.score(corpus.fit([], class_names=classes), [])))
        draws = [np.random.default_rng(seed).permutation(len(corpus.truth)) for seed in seeds]
        for count in LABELS_WITH_NAMES:
            for method, given in (("names", classes), ("no names", None)):
                known = [draw[:count] for draw in draws]
                scores = [corpus.score(corpus.fit(own, class_names=given), own) for own in known]
                found.append((f"{name}, {count} labels", method, np.mean(scores)))
    return found


def margin_sampling(corpus: Corpus, known: Any, strength: float) -> float:
    rows = corpus.vectors()
    for _ in range(ROUNDS):
        chances = np.sort(corpus.regression(rows, known, strength).predict_proba(rows))
        margins = chances[:, -1] - chances[:, -2]
        margins[known] = np.inf
        known = np.append(known, np.argsort(margins)[:ROUND_LABELS])
    return corpus.accuracy(corpus.regression(rows, known, strength).predict(rows), known)


def speed(folder: Path, _: range) -> list[Row]:
    """Compare the phase `embed` of a fit, which also stores the vectors, with a bare loop."""
    found: list[Row] = []
    for name, rows in (("banking77", SPEED_ROWS), ("agnews", SPEED_ROWS // 4)):
        corpus = Corpus(name, folder / "speed", rows)
        texts = corpus.texts.text.tolist()
        bare = rows / min(bare_seconds(texts, batch) for batch in (8, 32))
        ours = rows / corpus.fit([0, rows - 1], method="poisson").info()["seconds"]["embed"]
        work = f"{name}, texts a second"
        found += [(work, "dist-lp", ours), (work, "bare loop", bare), (work, "ratio", ours / bare)]
    return found


def bare_seconds(texts: list[str], batch: int) -> float:
    """Load the same model, and run it on all cores, on padded batches of similar lengths."""
    import onnxruntime
    from tokenizers import Tokenizer, Truncation

    model = find_model(DEFAULT_EMBEDDER)
    files, options, start = model_folder(model), onnxruntime.SessionOptions(), time.perf_counter()
    options.intra_op_num_threads = core_count()
    session = onnxruntime.InferenceSession(files / model.weights, options)
    tokenizer = Tokenizer.from_file(files / TOKENIZER)
    tokenizer.padding, tokenizer.truncation = None, Truncation(model.max_tokens)
    tokens = sorted((found.ids for found in tokenizer.compile().encode_batch(texts)), key=len)
    for first in range(0, len(tokens), batch):
        some = tokens[first : first + batch]
        ids = np.array([[*own, *[0] * (len(some[-1]) - len(own))] for own in some])
        mask = (ids > 0).astype(np.int64)
        feed = {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids}
        np.einsum("itd,it->id", session.run(None, feed)[0], mask.astype(np.float32))
    return time.perf_counter() - start


PARTS: dict[str, Callable[[Path, range], list[Row]]] = {
    part.__name__: part for part in (speed, accuracy, tfidf, loop, first, names)
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=3)
    given, figures = choose_parts(parser, list(PARTS), len(PARTS)), {}
    with work_folder() as folder:
        for part in given.parts:
            figures[part] = PARTS[part](Path(folder), range(given.draws))
            rows = [(work, method, f"{figure:.2f}") for work, method, figure in figures[part]]
            print_table(("Work", "Method", "Figure"), rows)
    save_figures("text", figures)


if __name__ == "__main__":
    main()
