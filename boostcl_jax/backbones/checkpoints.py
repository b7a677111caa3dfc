"""The files that hold a PyTorch model's tensors: safetensors or pickles, whole or in shards."""

from collections.abc import Sequence
from pathlib import Path

from safetensors import SafetensorError, safe_open

from boostcl_jax.backbones import configs, pickles
from boostcl_jax.backbones.convert import Tensors
from boostcl_jax.backbones.wrappers import unwrap
from boostcl_jax.errors import UserError

STANDARD_NAMES = {"model.safetensors": "model-*.safetensors", "pytorch_model.bin": "pytorch_model-*.bin"}
"""What Transformers and timm call the weights in a folder, and their shards, in order of preference."""

SUFFIXES = (".safetensors", ".npz", *pickles.SUFFIXES)


def find_weights(path: Path) -> list[Path]:
    """Returns the files of the model that `path` names: a folder, an index of shards, or one file."""
    if not path.is_dir():
        return _list_shards(path)
    if files := _find_standard_files(path):
        return files
    listing = sorted(path.iterdir())
    if saved := [folder for folder in listing if folder.is_dir() and _find_standard_files(folder)]:
        latest = max(saved, key=lambda folder: (len(folder.name), folder.name))  # checkpoint-1000, not checkpoint-500
        mend = f"Give one of its folders, such as {latest}."
    elif others := [file for file in listing if file.name.endswith(SUFFIXES) and file.name != "training_args.bin"]:
        mend = f"Give the file itself, such as {others[0]}."
    else:
        mend = "Give a folder that holds a model's weights."
    raise UserError(f"{path} holds no {' or '.join(STANDARD_NAMES)}, whole or in shards. {mend}")


def has_weights(folder: Path) -> bool:
    """Returns whether a folder holds all of a model's weights, under their standard names."""
    files = _find_standard_files(folder)
    return bool(files) and all(file.exists() for file in files)


def read(files: Sequence[Path], legacy: bool = False) -> Tensors:
    """Returns the ViT's own tensors in the files of one model. `legacy` is that of `pickles.read_state`."""
    tensors: Tensors = {}
    for file in files:
        if not file.exists():
            raise UserError(f"The shard {file} is missing. Copy or fetch the whole folder again.")
        tensors |= _read_file(file, legacy)
    return unwrap(tensors, files[0])


def read_safetensors(file: Path, skip: tuple[str, ...] = ()) -> Tensors:
    """Returns the tensors in a safetensors file, but for those whose names begin with one of `skip`."""
    try:
        with safe_open(file, "np") as tensors:
            return {name: tensors.get_tensor(name) for name in list(tensors.keys()) if not name.startswith(skip)}
    except (OSError, SafetensorError) as error:
        raise UserError(f"Cannot read the tensors in {file}: it is missing or damaged ({error}).") from error


def _read_file(file: Path, legacy: bool) -> Tensors:
    if file.name.endswith(pickles.SUFFIXES):
        return pickles.read_state(file, legacy)
    try:
        return read_safetensors(file, skip=("text_model.",))
    except UserError as error:
        if file.name.endswith(SUFFIXES):
            raise
        raise UserError(
            f"The name of {file} does not tell its format. Rename it to end in one of {', '.join(SUFFIXES)}: "
            ".pth, if torch.save wrote it."
        ) from error


def _find_standard_files(folder: Path) -> list[Path]:
    candidates = (folder / f"{name}{suffix}" for name in STANDARD_NAMES for suffix in ("", ".index.json"))
    return next((_list_shards(file) for file in candidates if file.exists()), [])


def _list_shards(file: Path) -> list[Path]:
    if not file.name.endswith(".index.json"):
        return [file]
    shards = configs.read_json(file).get("weight_map")
    if not shards or not isinstance(shards, dict):
        raise UserError(f"{file} lists no shards: it is damaged. Copy or fetch it again.")
    return [file.parent / name for name in sorted(set(map(str, shards.values())))]
