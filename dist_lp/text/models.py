"""Finding a sentence model's files, in a folder or on the Hugging Face hub."""

import hashlib
from collections.abc import Sequence
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from dist_lp.config.text import DEFAULT_EMBEDDER, TFIDF, Embedder
from dist_lp.errors import OptionError
from dist_lp.execution.runtime import Runtime
from dist_lp.text.settings import FILES, original_of, read_settings, states_pooling

TOKENIZER = "tokenizer.json"
# The first of these that a model has is used. The quantized ones compute in 8 bits.
_WEIGHTS = ("onnx/model_quantized.onnx", "model_quantized.onnx", "onnx/model.onnx", "model.onnx")
_NOTES = ("tokenizer_config.json", "README.md", *FILES)
# The default's repository leaves its settings to that of its original, which may be out of reach.
_DEFAULT_ORIGINAL = "sentence-transformers/all-MiniLM-L6-v2"
_DEFAULT_TOKENS = 256  # and it pools by the mean
_DEFAULT_DIGEST = "cdac830411c9500aa45531edcdc32a268a30624c"  # of a copy of its files
_RUNTIME_BYTES = 60_000_000
_OR_TFIDF = "Or fit with --embedder tfidf, which needs no extra and no download."


def full_name(name: str) -> str:
    """Return a folder as its absolute path, and any other name as it is."""
    folder = Path(name).expanduser()
    return str(folder.resolve()) if name != TFIDF and folder.is_dir() else name


def find_model(name: str) -> Embedder:
    """Return the current revision of the model in the folder `name`, or of that name on the hub."""
    require_extra()
    if (folder := Path(name := full_name(name))).is_absolute():
        weights = _weights_in(folder, name)
        revision = _digest(folder, weights)
    else:
        notes = () if name == DEFAULT_EMBEDDER else _NOTES
        folder = _download(name, None, [TOKENIZER, *notes, *_WEIGHTS[:2]])
        revision = folder.name
        if not any((folder / file).exists() for file in _WEIGHTS[:2]):
            _download(name, revision, _WEIGHTS[2:])
        weights = _weights_in(folder, name)
    return Embedder(name, revision, weights, **_settings(folder, name, revision))


def _settings(folder: Path, name: str, revision: str) -> dict[str, Any]:
    """An ONNX copy of a model often leaves its settings to the original."""
    if states_pooling(folder):
        return read_settings(folder, folder, name)
    original = original_of(folder)
    if name == DEFAULT_EMBEDDER or revision == _DEFAULT_DIGEST or original == _DEFAULT_ORIGINAL:
        return read_settings(folder, folder, name, _DEFAULT_TOKENS)
    if original is None:
        return read_settings(folder, folder, name)
    try:
        return read_settings(folder, _snapshot(original, None, FILES), name)
    except _HubError as error:
        raise OptionError(
            f"The embedder {name} leaves its settings to {original}, which cannot be fetched from "
            f"the Hugging Face hub: {error} Give a folder that also holds that model's "
            f"modules.json, sentence_bert_config.json and 1_Pooling/config.json. {_OR_TFIDF}"
        ) from error


def model_folder(model: Embedder) -> Path:
    """Return the folder that holds this very revision, after downloading it if need be."""
    require_extra()
    if not Path(model.name).is_absolute():
        return _download(model.name, model.revision, [TOKENIZER, f"{model.weights}*"])
    if (folder := local_folder(model)) is None:
        raise OptionError(
            f"The folder {model.name} does not hold the model that embedded the store's texts, "
            "and two models' vectors cannot be mixed. Put that model there, or run `dist-lp fit` "
            "to embed all the texts again."
        )
    return folder


def local_folder(model: Embedder) -> Path | None:
    """Return the folder that holds this very revision on this machine, if one does."""
    if not (folder := Path(model.name)).is_absolute():
        from huggingface_hub import try_to_load_from_cache

        cached = try_to_load_from_cache(model.name, TOKENIZER, revision=model.revision)
        found = isinstance(cached, str) and (Path(cached).parent / model.weights).exists()
        return Path(str(cached)).parent if found else None
    present = all((folder / file).exists() for file in (TOKENIZER, model.weights))
    return folder if present and _digest(folder, model.weights) == model.revision else None


def files_for_workers(runtime: Runtime, model: Embedder) -> dict[str, bytes]:
    """Return the model's files by name, or none if every worker has them. No worker downloads."""
    if runtime.agrees(partial(_local_sizes, model)):
        return {}
    folder = model_folder(model)
    return {str(p.relative_to(folder)): p.read_bytes() for p in _files(folder, model.weights)}


def loaded_bytes(model: Embedder) -> int:
    """Return the memory of a process that runs the model, which holds two copies as it loads."""
    weights = model_folder(model).glob(f"{model.weights}*")
    return _RUNTIME_BYTES + 2 * sum(file.stat().st_size for file in weights)


def _local_sizes(model: Embedder) -> list[int] | None:
    if (folder := local_folder(model)) is None:
        return None
    return [path.stat().st_size for path in _files(folder, model.weights)]


def _files(folder: Path, weights: str) -> list[Path]:
    """A large model keeps its numbers in files beside the ONNX file."""
    return [folder / TOKENIZER, *sorted(folder.glob(f"{weights}*"))]


def require_extra() -> None:
    for package in ("onnxruntime", "tokenizers", "huggingface_hub"):
        if find_spec(package) is None:
            raise OptionError(
                f"A sentence model needs {package}. Run: pip install 'dist-lp[text]'. {_OR_TFIDF}"
            ) from ModuleNotFoundError(package, name=package)


class _HubError(Exception):
    pass


def _snapshot(name: str, revision: str | None, files: Sequence[str]) -> Path:
    """Return the hub's cached folder, which is named after its commit, with those of the files."""
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils.tqdm import disable_progress_bars

    try:
        with disable_progress_bars():
            return Path(snapshot_download(name, revision=revision, allow_patterns=list(files)))
    except Exception as error:  # the hub's client passes on its HTTP library's errors too
        raise _HubError(str(error).strip().partition("\n")[0]) from error


def _download(name: str, revision: str | None, files: Sequence[str]) -> Path:
    try:
        return _snapshot(name, revision, files)
    except _HubError as error:
        raise OptionError(
            f"The embedder {name} is no folder, and cannot be fetched from the Hugging Face hub: "
            f"{error} Check the name and the network, or give a folder that holds the model. "
            f"{_OR_TFIDF}"
        ) from error


def _weights_in(folder: Path, name: str) -> str:
    found = [file for file in _WEIGHTS if (folder / file).exists()]
    if not found or not (folder / TOKENIZER).exists():
        raise OptionError(
            f"The embedder {name} has no {TOKENIZER if found else 'onnx/model.onnx'}. Give a "
            f"sentence model in ONNX form. {_OR_TFIDF}"
        )
    return found[0]


def _digest(folder: Path, weights: str) -> str:
    digest = hashlib.sha256()
    for path in _files(folder, weights):
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()[:40]
