"""What a store remembers of the embedder that turned its texts into vectors."""

from dataclasses import dataclass

DEFAULT_EMBEDDER = "Xenova/all-MiniLM-L6-v2"
TFIDF = "tfidf"


@dataclass(frozen=True)
class Embedder:
    """Equal embedders give equal vectors. A store without texts has one with no name.

    `name` is a name on the Hugging Face hub, whose `revision` is a commit. Or it is a folder's
    absolute path, or tfidf, and `revision` is a digest of the model's files or of the weights of
    the n-grams. The rest describe a sentence model: `weights` is its ONNX file.
    """

    name: str = ""
    revision: str = ""
    weights: str = ""
    pooling: str = ""
    max_tokens: int = 0
    lowercase: bool = False
    prompt: str = ""  # put before every text
    han_words: bool = False  # for tfidf: whether each Chinese character is a word
