"""Finding a model's `config.json`: a file, a folder, or a name on the Hugging Face hub."""

import difflib
import os
import re
from contextlib import suppress
from pathlib import Path

from ...errors import BuildError, UsageError, describe

CONFIG_NAME = "config.json"
QUANTIZATION_NAME = "hf_quant_config.json"  # where older versions of ModelOpt put their settings
_LOG_IN = "run `hf auth login`, or set HF_TOKEN"
_HUB_NAME = re.compile(
    r"(?:https://huggingface\.co/)?((?:\w[\w.-]*/)?\w[\w.-]*)/?(?:@(\w[\w./-]*))?"
)


def find_config(model: str, folder: Path) -> Path:
    """What is on disk wins, as it does in transformers. A relative path starts at `folder`."""
    path = folder / os.path.expanduser(model)
    if model and os.path.isdir(path):
        if not os.path.exists(path / CONFIG_NAME):
            raise BuildError(f"the folder {path} has no {CONFIG_NAME}")
        return path / CONFIG_NAME
    if model and os.path.exists(path):
        return path
    name = _HUB_NAME.fullmatch(model.strip())
    guess = _nearest_path(path)
    if not name or difflib.get_close_matches(path.suffix.lower(), [".json"], cutoff=0.75):
        raise UsageError(f"{model!r} is not a file, a folder or a name on the hub{guess}")
    absent = f"{name[1]} is no file or folder here{guess}"
    return _download(name[1], name[2], absent, may_be_path=bool(guess))


def portable_name(model: str, folder: Path) -> str:
    """For a catalog's record, which holds no folder of this machine: a path's telling part."""
    if not os.path.exists(folder / os.path.expanduser(model)):
        return model
    path = Path(model)
    return (path.parent if path.name == CONFIG_NAME else path).name or CONFIG_NAME


def _nearest_path(path: Path) -> str:
    with suppress(OSError, ValueError):
        for name in difflib.get_close_matches(path.name, os.listdir(path.parent), 1, 0.8):
            return f" (did you mean {path.parent / name}?)"
    return ""


def _download(name: str, revision: str | None, absent: str, *, may_be_path: bool) -> Path:
    try:
        from huggingface_hub import hf_hub_download
        from huggingface_hub.errors import EntryNotFoundError
    except ImportError:
        raise BuildError(f"{absent}. A name on the hub needs: pip install 'cubinet[hub]'") from None
    try:
        path = Path(hf_hub_download(name, CONFIG_NAME, revision=revision))
        with suppress(EntryNotFoundError):  # few checkpoints have it; it lands beside the config
            hf_hub_download(name, QUANTIZATION_NAME, revision=revision)
    except Exception as error:  # its own, and those of whichever HTTP library it uses
        cause = _why_not_given(error, may_be_path)
        raise BuildError(f"{absent}, and the hub did not give its {CONFIG_NAME}: {cause}") from None
    return path


def _why_not_given(error: Exception, may_be_path: bool) -> str:
    from huggingface_hub import constants, errors

    if constants.HF_HUB_OFFLINE:
        return "HF_HUB_OFFLINE is set, and it is not in the hub's cache on this machine"
    if isinstance(error, errors.GatedRepoError):
        return f"the model is gated. Ask for access on its page, and then {_LOG_IN}"
    if isinstance(error, errors.RepositoryNotFoundError):
        return "it shows no such model" + ("" if may_be_path else f". If it is private, {_LOG_IN}")
    if isinstance(error, errors.RevisionNotFoundError):
        return "the model has no such revision"
    if isinstance(error, errors.LocalEntryNotFoundError):  # which wraps what the network said
        return describe(error.__cause__ or error)
    if isinstance(error, errors.EntryNotFoundError):
        return "the model has none"
    return describe(error)
