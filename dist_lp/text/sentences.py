"""Running a sentence model with ONNX Runtime."""

import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from dist_lp.config.text import Embedder
from dist_lp.errors import OptionError
from dist_lp.kernels.arrays import Array
from dist_lp.solvers.linear import unit_rows
from dist_lp.text.models import TOKENIZER, local_folder, model_folder, require_extra
from dist_lp.text.settings import IN_GRAPH

BATCH_ROWS = 256  # fixed, so that neither the workers nor the budget change a text's batch
_BATCH_TOKENS = 512
_CHARACTERS_PER_TOKEN = 20  # no model reads further than this, so the rest is not tokenized

# Each takes texts by tokens by numbers. Sums do for means, as vectors are then given length 1.
_POOL: dict[str, Callable[[Array], Array]] = {
    "mean": lambda tokens: tokens.sum(axis=1),
    "weightedmean": lambda tokens: np.arange(1, tokens.shape[1] + 1) @ tokens,
    "max": lambda tokens: tokens.max(axis=1),
    "cls": lambda tokens: tokens[:, 0],
    "lasttoken": lambda tokens: tokens[:, -1],
}


class Encoder:
    """A loaded model. A call runs on the thread that makes it, and many threads may call at once.

    A batch holds texts of one length, so nothing is padded. An 8-bit model rounds by the range of
    its whole batch, so a text's vector depends slightly on the texts that come with it.
    """

    def __init__(self, model: Embedder, folder: Path | None = None) -> None:
        require_extra()
        folder = folder or local_folder(model) or model_folder(model)
        import onnxruntime
        from tokenizers import Tokenizer, Truncation

        self._model = model
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        try:
            tokenizer = Tokenizer.from_file(folder / TOKENIZER)
            tokenizer.padding, tokenizer.truncation = None, Truncation(model.max_tokens)
            self._tokenizer = tokenizer.compile()
            self._session = onnxruntime.InferenceSession(
                folder / model.weights, options, providers=["CPUExecutionProvider"]
            )
            self._inputs = [entry.name for entry in self._session.get_inputs()]
            outputs = [entry.name for entry in self._session.get_outputs()]
            if model.pooling == IN_GRAPH and "sentence_embedding" not in outputs:
                raise ValueError(
                    "its modules.json has steps other than pooling, such as Dense, and its ONNX "
                    "file has no output sentence_embedding that includes them"
                )
            self._output = "sentence_embedding" if "sentence_embedding" in outputs else outputs[0]
            self.width: int = self._run(np.array([self._tokenizer.encode("a").ids])).shape[1]
        except Exception as error:  # ONNX Runtime's errors have no narrower base class
            raise OptionError(
                f"The embedder {model.name} cannot be run: {error}. Give a sentence model in ONNX "
                "form, or --embedder tfidf."
            ) from error

    def encode(self, texts: Sequence[str]) -> tuple[Array, int]:
        """Return a vector of length 1 for each text, and how many texts reached the length limit.

        A blank text's vector is all zeros.
        """
        rows = np.flatnonzero([bool(text.strip()) for text in texts])
        limit = self._model.max_tokens
        tokens = [self._tokens(texts[int(row)]) for row in rows]
        lengths = np.array([len(ids) for ids in tokens], int)
        vectors = np.zeros((len(texts), self.width), np.float32)
        for batch in self._batches(lengths):
            vectors[rows[batch]] = self._run(np.array([tokens[index] for index in batch]))
        return unit_rows(vectors), int(np.count_nonzero(lengths == limit))

    def _tokens(self, text: str) -> list[int]:
        model = self._model
        text = model.prompt + text[: model.max_tokens * _CHARACTERS_PER_TOKEN]
        return list(self._tokenizer.encode(text.lower() if model.lowercase else text).ids)

    def _batches(self, lengths: Array) -> Iterator[Array]:
        for length in np.unique(lengths[lengths > 0]):
            alike, size = np.flatnonzero(lengths == length), max(1, _BATCH_TOKENS // length)
            for start in range(0, len(alike), size):
                yield alike[start : start + size]

    def _run(self, ids: Array) -> Array:
        known = {
            "input_ids": ids,
            "attention_mask": np.ones_like(ids),
            "token_type_ids": np.zeros_like(ids),
            "position_ids": np.indices(ids.shape)[1],
        }
        output: Array = self._session.run([self._output], {n: known[n] for n in self._inputs})[0]
        return output if output.ndim == 2 else _POOL[self._model.pooling](output)


_loading = threading.Lock()
_loaded: dict[Embedder, Encoder] = {}  # the last model that this process used


def encode_sentences(
    model: Embedder, files: Mapping[str, bytes], texts: Sequence[str]
) -> tuple[Array, int]:
    """Load the model once in each process: from `files` if there are any, or from this machine."""
    with _loading:
        if model not in _loaded:
            _loaded.clear()
            _loaded[model] = _from_files(model, files) if files else Encoder(model)
        encoder = _loaded[model]
    batches = (texts[start : start + BATCH_ROWS] for start in range(0, len(texts), BATCH_ROWS))
    vectors, cuts = zip(*map(encoder.encode, batches), strict=True)
    return np.vstack(vectors), sum(cuts)


def _from_files(model: Embedder, files: Mapping[str, bytes]) -> Encoder:
    with tempfile.TemporaryDirectory(prefix="dist-lp-") as folder:
        for name, content in files.items():
            Path(folder, name).parent.mkdir(exist_ok=True)
            Path(folder, name).write_bytes(content)
        return Encoder(model, Path(folder))
