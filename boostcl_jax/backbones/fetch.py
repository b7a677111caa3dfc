"""Bringing published weights to this machine. The network is used only for what is not in a cache yet."""

import http.client
import logging
import shutil
import urllib.request
from collections.abc import Callable, Iterable
from pathlib import Path

import filelock

from boostcl_jax.backbones import checkpoints, configs
from boostcl_jax.errors import UserError
from boostcl_jax.runtime.filesystems import cache_folder, draft_of

_TIMEOUT = 60  # seconds of silence from a server

_log = logging.getLogger(__name__)


def from_hub(repository: str, revision: str | None = None, check: Callable[[Path], object] | None = None) -> Path:
    """Returns the model's folder in Hugging Face's cache, whose name is its commit.

    Args:
        repository: A Hugging Face id.
        revision: A branch, a tag or a commit. By default it is the main branch, as it was when last fetched.
        check: Gets the folder when only its configs have come, and may raise to spare the download of the weights.
    """
    import huggingface_hub

    def download(revision: str | None, patterns: Iterable[str]) -> Path:
        try:
            return Path(huggingface_hub.snapshot_download(repository, revision=revision, allow_patterns=list(patterns)))
        except Exception as error:  # the hub's client raises its HTTP library's errors as well as its own
            raise UserError(_explain_failure(repository, revision, error)) from error

    cached = huggingface_hub.try_to_load_from_cache(repository, configs.MODEL, revision=revision)
    if isinstance(cached, str) and _is_whole(Path(cached).parent):
        return Path(cached).parent
    folder = download(revision, [configs.MODEL, *configs.PREPROCESSORS])
    if check:
        check(folder)
    for name, shards in checkpoints.STANDARD_NAMES.items():  # a repository may hold its weights in several forms
        if checkpoints.has_weights(download(folder.name, [name, f"{name}.index.json", shards])):
            break
    return folder


def _is_whole(folder: Path) -> bool:
    """Transformers may have cached a model without its normalisation. timm keeps that in config.json."""
    normalised = "model_type" not in configs.read_model(folder) or bool(configs.read_preprocessor(folder))
    return normalised and checkpoints.has_weights(folder)


def _explain_failure(repository: str, revision: str | None, error: Exception) -> str:
    from huggingface_hub.errors import GatedRepoError

    if isinstance(error, GatedRepoError):
        return f"The backbone {repository!r} is gated. Accept its licence on Hugging Face, and run `hf auth login`."
    what, causes = (f"its revision {revision!r}", "the name, the revision") if revision else ("it", "the name")
    return (
        f"The backbone {repository!r} is no local path, and Hugging Face did not deliver {what} "
        f"({type(error).__name__}). Check {causes} and the network, or give a local folder."
    )


def from_url(url: str, name: str) -> Path:
    """Returns the file in our own cache, in a folder for the backbone `name`: makers reuse the names of files."""
    cache = cache_folder("backbones")
    file = cache / name / url.rpartition("/")[2]
    if file.exists():
        return file
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(cache / f".{name}.lock"):  # the processes of one run all start at once
            if not file.exists():
                _download(url, file)
    except (OSError, http.client.HTTPException) as error:
        raise UserError(
            f"Cannot download the backbone {name} ({error}). Fetch {url} by hand and save it as {file}."
        ) from error
    return file


def _download(url: str, file: Path) -> None:
    """`file` appears whole or not at all."""
    _log.info("Downloading %s to %s", url, file)
    with draft_of(file) as draft, urllib.request.urlopen(url, timeout=_TIMEOUT) as response, draft.open("wb") as stream:
        shutil.copyfileobj(response, stream)
        if response.length:  # bytes promised and not sent; urllib takes a dropped connection for the end
            raise ConnectionError(f"the transfer ended {response.length} bytes early")
