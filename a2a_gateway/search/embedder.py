"""The embedder runs a sentence model in ONNX. It needs the extra `embeddings`, so import it only if a model is set."""

import hashlib
import os
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer, Truncation

from a2a_gateway.config.outbound_proxy import OutboundProxy
from a2a_gateway.search.words import encodable

_MOST_TOKENS = 256  # Small sentence models are trained on no more, and the cost grows with the square.
_MOST_CHARACTERS = 16 * _MOST_TOKENS
_THREADS = 2  # The other cores serve calls.
_TOKENIZER_FILE = "tokenizer.json"
_HUB_MODEL_FILE = "onnx/model.onnx"


class TextEmbedder:
    """The embedder turns text into a vector. Threads may share it, and neither of its files can hold code."""

    def __init__(self, model_file: Path, tokenizer_file: Path, min_similarity: float) -> None:
        # Official builds report their use unless this is set before the import.
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = _THREADS
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        self._session = onnxruntime.InferenceSession(str(model_file), options, providers=["CPUExecutionProvider"])
        self._inputs = [wanted.name for wanted in self._session.get_inputs()]
        self._tokenizer = Tokenizer.from_file(tokenizer_file).compile()
        self.min_similarity = min_similarity
        self.identity = _sha256(model_file) + _sha256(tokenizer_file)
        self.dimensions = len(np.frombuffer(self.embed("a first try"), np.float16))

    def embed(self, text: str) -> bytes:
        """Return the mean of the tokens' vectors, scaled to length 1, as 16-bit floats."""
        text = encodable(text[:_MOST_CHARACTERS])
        tokens = self._tokenizer.encode(text, padding=None, truncation=Truncation(_MOST_TOKENS))
        known = {"input_ids": tokens.ids, "attention_mask": tokens.attention_mask, "token_type_ids": tokens.type_ids}
        states = self._session.run(None, {name: np.array([known[name]], np.int64) for name in self._inputs})[0]
        mean = states.reshape(len(tokens.ids), -1).mean(axis=0)
        return bytes((mean / (np.linalg.norm(mean) or 1)).astype(np.float16).tobytes())


def files_in(folder: Path) -> tuple[Path, Path]:
    """Return the paths of the model and the tokenizer, laid out as on the hub or side by side."""
    nested = folder / _HUB_MODEL_FILE
    return nested if nested.exists() else folder / "model.onnx", folder / _TOKENIZER_FILE


def files_from_hub(name: str, revision: str | None, proxy: OutboundProxy | None) -> tuple[Path, Path]:
    """Return the same paths from the hub. The cache comes first, so a restart needs no network and keeps the model."""
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    from huggingface_hub import hf_hub_download, is_offline_mode
    from huggingface_hub.errors import LocalEntryNotFoundError

    def fetch(*, is_local: bool) -> tuple[Path, Path]:
        model, tokenizer = (
            Path(hf_hub_download(name, file, revision=revision, local_files_only=is_local))
            for file in (_HUB_MODEL_FILE, _TOKENIZER_FILE)
        )
        return model, tokenizer

    try:
        return fetch(is_local=True)
    except LocalEntryNotFoundError:
        if proxy and not is_offline_mode():  # Only the hub's own client refuses to download in that mode.
            _download_through(proxy)
        return fetch(is_local=False)


def _download_through(proxy: OutboundProxy) -> None:
    import httpx2
    from huggingface_hub import constants, set_client_factory

    constants.HF_HUB_DISABLE_XET = True  # That downloader has an HTTP client of its own.
    url = proxy.url_for_library(constants.ENDPOINT)
    # With a transport of its own, the client reads no proxy from the environment.
    set_client_factory(lambda: httpx2.Client(transport=httpx2.HTTPTransport(proxy=url), follow_redirects=True))


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
