"""Where the model's files are: in a folder that the user names, or else from the model hub."""

import os
import shutil
import tempfile
from pathlib import Path

import platformdirs

from toolveto import PluginError

FOLDER_VARIABLE = "TOOLVETO_NAMES_MODEL"
NETWORK, TOKENIZER, CONFIG = "model.onnx", "tokenizer.json", "config.json"
_WEIGHTS = "model.safetensors"

_REPOSITORY = "dslim/distilbert-NER"
_REVISION = "dfa2838a127384aabb82ed7719e16dab84c42a2a"
#: This changes with the conversion, so that no folder made by an earlier one is used.
_FORMAT = 1


def model_folder() -> Path:
    """A folder with the network, its tokenizer and its labels. Raises PluginError."""
    if named := os.environ.get(FOLDER_VARIABLE):
        folder = Path(named).expanduser()
        if missing := [n for n in (NETWORK, TOKENIZER, CONFIG) if not (folder / n).is_file()]:
            raise PluginError(
                f"{folder}, which {FOLDER_VARIABLE} names, has no {missing[0]}. "
                "Copy there the folder that `python -m toolveto_names` prints"
            )
        return folder
    folder = platformdirs.user_cache_path("toolveto") / f"names-{_FORMAT}-{_REVISION[:12]}"
    if not folder.is_dir():
        try:
            _fetch_into(folder)
        except Exception as error:
            raise PluginError(
                f"the model {_REPOSITORY} could not be fetched into {folder} "
                f"({type(error).__name__}). Run `python -m toolveto_names` with a network, "
                f"or set {FOLDER_VARIABLE} to a copy of its folder"
            ) from error
    return folder


def _fetch_into(folder: Path) -> None:
    """Make the folder in one step, so that no other process sees half of it."""
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    from huggingface_hub import hf_hub_download

    from toolveto_names._conversion import write_network

    names = (CONFIG, TOKENIZER, _WEIGHTS)
    files = {name: Path(hf_hub_download(_REPOSITORY, name, revision=_REVISION)) for name in names}
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        draft = Path(scratch, "model")
        draft.mkdir()
        write_network(files[_WEIGHTS], files[CONFIG], draft / NETWORK)
        for name in (CONFIG, TOKENIZER):
            shutil.copyfile(files[name], draft / name)
        if not folder.is_dir():  # Another process may have been quicker.
            draft.rename(folder)
