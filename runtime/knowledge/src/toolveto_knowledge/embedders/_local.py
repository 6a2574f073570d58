"""An embedder that runs on this machine, under ONNX Runtime."""

import functools
import hashlib
import os
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

from toolveto_knowledge._values import EmbedderUnavailable

#: Namespaces store this name, so it must change with anything that changes the vectors.
USUAL_NAME = "local:all-MiniLM-L6-v2"

_FOLDER_VARIABLE = "TOOLVETO_KNOWLEDGE_MODEL"
_REPOSITORY = "Xenova/all-MiniLM-L6-v2"
_REVISION = "751bff37182d3f1213fa05d7196b954e230abad9"
_USUAL_DIGEST = "07631b8d19978d1b"
#: The model's authors run it on 256 tokens, of which two mark the start and the end.
_WINDOW_TOKENS = 254
_MOST_THREADS = 8


class _Files(NamedTuple):
    tokenizer: Path
    network: Path


class LocalEmbedder:
    """all-MiniLM-L6-v2 from the model hub, or the mean-pooled model that is in `folder`."""

    def __init__(
        self, folder: str | os.PathLike[str] | None = None, *, threads: int | None = None
    ) -> None:
        folder = folder or os.environ.get(_FOLDER_VARIABLE, "").strip()
        self._files = _files_in(Path(folder).expanduser().absolute()) if folder else None
        self._threads = threads or min(os.cpu_count() or 1, _MOST_THREADS)
        self._lock = threading.Lock()
        self._model: _Model | None = None

    @functools.cached_property
    def name(self) -> str:
        """A name that follows the files' content, so a copy is the same model wherever it is."""
        digest = _digest_of(self._files) if self._files else _USUAL_DIGEST
        return USUAL_NAME if digest == _USUAL_DIGEST else f"local:{digest}"

    def embed(self, texts: Sequence[str], *, is_query: bool = False) -> Any:
        """An array with a row of unit length for each text. Raises EmbedderUnavailable."""
        import numpy as np

        model = self._loaded()
        try:
            if min(len(texts), self._threads) < 2:
                return np.array([model.vector_of(text) for text in texts])
            with ThreadPoolExecutor(self._threads) as pool:
                return np.array(list(pool.map(model.vector_of, texts)))
        except Exception as error:  # The runtime's errors have no base class of their own.
            raise _unusable(model.files, error) from error

    def _loaded(self) -> "_Model":
        with self._lock:
            if self._model is None:
                files = self._files or _fetched()
                try:
                    self._model = _Model(files)
                except Exception as error:
                    raise _unusable(files, error) from error
            return self._model


class _Model:
    """A loaded network and its tokenizer. Threads may share one."""

    def __init__(self, files: _Files) -> None:
        # The runtime reads this as it is imported.
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        import onnxruntime
        from tokenizers import Tokenizer

        onnxruntime.disable_telemetry_events()
        self.files = files
        self._tokenizer = Tokenizer.from_file(str(files.tokenizer)).compile()
        options = onnxruntime.SessionOptions()
        # The runtime's own threads would be gone in a forked child, which would then wait for ever.
        options.intra_op_num_threads = 1
        self._session = onnxruntime.InferenceSession(
            files.network, options, providers=["CPUExecutionProvider"]
        )
        self._inputs = [each.name for each in self._session.get_inputs()]

    def vector_of(self, text: str) -> Any:
        """The mean over windows of equal length, so that the end of a long text counts too."""
        import numpy as np

        text = text.encode(errors="replace").decode()  # The tokenizer refuses a lone surrogate.
        first, *tokens, last = self._tokenizer.encode(
            text, encode_special_tokens=True, padding=None, truncation=None
        ).ids
        windows = np.array_split(np.array(tokens, np.int64), -(-len(tokens) // _WINDOW_TOKENS) or 1)
        vector = sum(self._pooled(np.array([[first, *each, last]], np.int64)) for each in windows)
        return vector / np.linalg.norm(vector)

    def _pooled(self, ids: Any) -> Any:
        import numpy as np

        given = {
            "input_ids": ids,
            "attention_mask": np.ones_like(ids),
            "token_type_ids": np.zeros_like(ids),
        }
        inputs = {name: given[name] for name in self._inputs}
        [[states]] = self._session.run(["last_hidden_state"], inputs)
        mean = states.mean(axis=0)
        return mean / np.linalg.norm(mean)


def _files_in(folder: Path) -> _Files:
    files = _Files(folder / "tokenizer.json", folder / "onnx/model.onnx")
    if missing := [path for path in files if not os.path.isfile(path)]:  # noqa: PTH113 (never raises)
        raise EmbedderUnavailable(
            f"{missing[0]}: is not there, so the local embedder has no model. "
            f"Copy tokenizer.json and onnx/model.onnx from {_REPOSITORY} into {folder}."
        )
    return files


def _fetched() -> _Files:
    """The usual model's files. Once they are in the hub's cache, no request is made."""
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    from huggingface_hub import hf_hub_download

    def fetch(name: str) -> Path:
        return Path(hf_hub_download(_REPOSITORY, name, revision=_REVISION))

    try:
        return _Files(fetch("tokenizer.json"), fetch("onnx/model.onnx"))
    except Exception as error:
        raise EmbedderUnavailable(
            f"The model {_REPOSITORY} could not be fetched ({type(error).__name__}). "
            f"Try again with a network, or set {_FOLDER_VARIABLE} to a folder with a copy of it."
        ) from error


def _digest_of(files: _Files) -> str:
    digest = hashlib.sha256()
    try:
        for path in files:
            with path.open("rb") as file:
                hashlib.file_digest(file, lambda: digest)
    except OSError as error:
        raise _unusable(files, error) from error
    return digest.hexdigest()[:16]


def _unusable(files: _Files, error: Exception) -> EmbedderUnavailable:
    return EmbedderUnavailable(
        f"{files.tokenizer.parent}: the model there cannot be run ({type(error).__name__}: "
        f"{error}). Replace it with a new copy of {_REPOSITORY}."
    )
