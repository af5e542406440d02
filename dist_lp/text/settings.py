"""How a sentence model wants to be run, from the files that sentence-transformers saves with it."""

import json
from pathlib import Path
from typing import Any

from dist_lp.errors import OptionError

FILES = ("modules.json", "config*.json", "*/config.json", "*sentence_*_config.json")
IN_GRAPH = "graph"  # the pooling of a model whose ONNX file must give whole sentences' vectors
_POOLING_FLAGS = {
    "pooling_mode_cls_token": "cls",
    "pooling_mode_max_tokens": "max",
    "pooling_mode_mean_tokens": "mean",
    "pooling_mode_mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "pooling_mode_weightedmean_tokens": "weightedmean",
    "pooling_mode_lasttoken": "lasttoken",
}
_NO_EFFECT = {"Normalize", "Dropout"}  # after the pooling, on a vector that then gets length 1
_OFFSET_POSITIONS = {"roberta", "xlm-roberta", "camembert", "mpnet"}  # these count from 2
_DEFAULT_TOKENS = 512
_MOST_TOKENS = 2048  # attention takes memory by the square of the length
_UNSTATED = 1e9  # transformers saves 1e30 for no limit


def states_pooling(folder: Path) -> bool:
    return (folder / "modules.json").exists() or (folder / "1_Pooling/config.json").exists()


def original_of(folder: Path) -> str | None:
    """Return the name on the hub of the model that an ONNX copy was made from, if it says."""
    from huggingface_hub import metadata_load

    card = metadata_load(folder / "README.md") if (folder / "README.md").exists() else None
    name = (card or {}).get("base_model") or _read(folder / "config.json").get("_name_or_path")
    name = name[0] if isinstance(name, list) else name
    is_on_hub = isinstance(name, str) and name.count("/") == 1 and all(name.split("/"))
    return name if is_on_hub and not str(name).startswith(".") else None


def read_settings(
    folder: Path, original: Path, name: str, tokens: int | None = None
) -> dict[str, Any]:
    """Return the fields of an `Embedder`. What `folder` leaves unsaid, `original` may say.

    `tokens` is the limit if neither states one for whole sentences.
    """
    transformer = _transformer_settings(original) | _transformer_settings(folder)
    pooling = _pooling_settings(original, name)
    general = _read(original / "config_sentence_transformers.json")
    prompt = (general.get("prompts") or {}).get(general.get("default_prompt_name")) or ""
    if prompt and not pooling.get("include_prompt", True):
        raise _unsupported(name, "leaves its prompt out of the pooling")
    return {
        "pooling": _pooling_mode(pooling, name),
        "max_tokens": min(
            _limit(transformer.get("max_seq_length") or tokens, folder), _MOST_TOKENS
        ),
        "lowercase": bool(transformer.get("do_lower_case")),
        "prompt": prompt,
    }


def _transformer_settings(folder: Path) -> dict[str, Any]:
    """Old models have a file such as sentence_roberta_config.json, or keep it in a subfolder."""
    paths = sorted(folder.glob("sentence_*_config.json")) or sorted(
        folder.glob("0_*/sentence_*_config.json")
    )
    return _read(paths[0]) if paths else {}


def _pooling_settings(folder: Path, name: str) -> dict[str, Any]:
    if not (folder / "modules.json").exists():
        return dict(_read(folder / "1_Pooling/config.json"))
    modules = _read(folder / "modules.json", list)
    kinds = [str(module.get("type")).rpartition(".")[2] for module in modules]
    if kinds[1:2] != ["Pooling"] or not _NO_EFFECT.issuperset(kinds[2:]):
        return {"pooling_mode": IN_GRAPH}
    path = folder / modules[1].get("path", "") / "config.json"
    if not path.exists():
        raise OptionError(f"The embedder {name} lacks {path}, which has its pooling. Copy it too.")
    return dict(_read(path))


def _pooling_mode(stated: dict[str, Any], name: str) -> str:
    flagged = [mode for flag, mode in _POOLING_FLAGS.items() if stated.get(flag)]
    modes = stated.get("pooling_mode") or flagged or "mean"
    mode = "+".join(modes) if isinstance(modes, list) else str(modes)
    if mode not in (*_POOLING_FLAGS.values(), IN_GRAPH):
        raise _unsupported(name, f"pools its tokens by {mode}")
    return "mean" if mode == "mean_sqrt_len_tokens" else mode  # the same, at length 1


def _limit(stated: Any, folder: Path) -> int:
    """Return the stated number of tokens, or else what both the tokenizer and the model take."""
    if _is_limit(stated):
        return int(stated)
    config = _read(folder / "config.json")
    positions = config.get("max_position_embeddings")
    if _is_limit(positions) and config.get("model_type") in _OFFSET_POSITIONS:
        positions -= 2
    limits = _read(folder / "tokenizer_config.json").get("model_max_length"), positions
    return int(min(filter(_is_limit, limits), default=_DEFAULT_TOKENS))


def _is_limit(value: Any) -> bool:
    return isinstance(value, int | float) and 0 < value < _UNSTATED


def _unsupported(name: str, what: str) -> OptionError:
    return OptionError(
        f"The embedder {name} {what}, which is not supported. Give a model that pools all its "
        "tokens by one of mean, cls, max, weightedmean and lasttoken."
    )


def _read(path: Path, kind: type = dict) -> Any:
    try:
        content = json.loads(path.read_bytes()) if path.exists() else kind()
    except ValueError as error:
        raise OptionError(f"{path} is not valid JSON: {error}. Copy the model again.") from None
    entries = content if kind is list and isinstance(content, list) else [content]
    if not isinstance(content, kind) or not all(isinstance(own, dict) for own in entries):
        raise OptionError(f"{path} does not hold a model's settings. Copy the model again.")
    return content
