"""Find images on disk, and read a folder that holds one subfolder per class."""

import contextlib
import logging
import os
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from boostcl_jax.errors import UserError, abridge
from boostcl_jax.images.sets import ImageSet
from boostcl_jax.sources.clutter import is_clutter, may_be_clutter
from boostcl_jax.sources.masks import find_masks, find_namesakes
from boostcl_jax.sources.names import normalise_name, suggest_same
from boostcl_jax.sources.splits import find_splits, parse_split

IMAGE_EXTENSIONS = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".apng", ".webp", ".gif", ".bmp", ".tif", ".tiff"}
    | {".heic", ".heif", ".hif", ".avif", ".jp2", ".j2k", ".pbm", ".pgm", ".ppm", ".pnm"}
)
_CSV_EXTENSIONS = frozenset({".csv", ".tsv", ".tab"})
WORKBOOK_EXTENSIONS = frozenset({".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"})
TABLE_EXTENSIONS = _CSV_EXTENSIONS | WORKBOOK_EXTENSIONS | {".txt", ".parquet", ".jsonl", ".ndjson"}
MOST_DEPTH = 200  # folders in a path
MOST_WAYS = 20  # by which links may lead to one folder. Among folders that link to each other, they grow as a factorial
_GENERIC_NAMES = frozenset({"images", "image", "imgs", "img", "photos", "pictures", "files", "data"})
_LAYOUT = "Give each class a subfolder of its images: FOLDER/CLASS/IMAGE."

_log = logging.getLogger(__name__)


def find_images(paths: Iterable[str | os.PathLike]) -> Iterator[Path]:
    """Yields the images under each path in turn, sorted by name within a folder, and logs what it passed over.

    A path that is not a folder is yielded whatever it is, so that decoding it reports what is wrong.
    """
    skipped: list[Path] = []
    for path in map(Path, paths):
        if os.path.isdir(path):
            yield from walk_images(path, skipped)
        else:
            yield path
    _log_skipped(skipped)


def walk_images(top: Path, skipped: list[Path], enclosing: Path | None = None) -> Iterator[Path]:
    """Yields every image under a folder, and adds the rest to `skipped`.

    A link is followed unless it leads back to a folder on its own way, or above `top` or an `enclosing` folder.
    """
    ways = Counter[Path]()

    def walk(folder: Path, above: frozenset[Path]) -> Iterator[Path]:
        real = folder.resolve()
        if real in above:
            return
        ways[real] += 1
        if ways[real] > MOST_WAYS:
            raise UserError(
                f"Links under {top} lead to {real} in more than {MOST_WAYS} ways, such as {folder}. "
                "Remove the links between these folders."
            )
        _check_depth(folder)
        try:
            listing = _list_folder(folder)
        except UserError:
            yield folder  # It is then reported as unreadable, with the files that are, and the rest goes on.
            return
        for path in listing:
            if os.path.isdir(path) and not is_clutter(path.name):
                yield from walk(path, above | {real})
            elif _is_image(path):
                yield path
            else:
                skipped.append(path)

    outside = top.resolve().parents if enclosing is None else (enclosing.resolve(), *enclosing.resolve().parents)
    return walk(top, frozenset(outside))


def read_class_folder(
    folder: str | os.PathLike, *, meant: Collection[str] = (), allow_empty: bool = False
) -> tuple[list[str], ImageSet]:
    """Lists FOLDER/CLASS/**/IMAGE, and logs what it passed over. No image is opened.

    Args:
        folder: The folder that holds the class folders.
        meant: Names that are certainly classes, though their folders may look like splits or like an enclosing folder.
        allow_empty: Leave out a class without images, instead of refusing it.

    Returns:
        The sorted class names, and the images' paths with labels that index the names.

    Raises:
        UserError: The layout is another one. The message names the folder to pass, if there is one.
    """
    root = Path(folder)
    class_folders, skipped = _list_top_level(root, meant)
    images: dict[str, list[Path]] = {}
    masks: list[Path] = []
    for class_folder in class_folders:
        found = list(walk_images(class_folder, skipped, root))
        own_masks = set(find_masks(class_folder, found))
        masks += sorted(own_masks)
        images.setdefault(_class_of(class_folder), []).extend(path for path in found if path not in own_masks)
    _log_skipped(skipped)

    names = sorted(name for name in images if images[name])
    empty = [path for path in class_folders if not images[_class_of(path)]]
    if empty and not (allow_empty and names):
        hint = _suggest_table(skipped)
        raise UserError(f"No images in {abridge(empty)}. Add images to each class folder, or remove it.{hint}")
    if len(class_folders) == 1 and names[0] not in meant:
        _check_not_enclosing(class_folders[0], images[names[0]])
        generic = names[0].lower() in _GENERIC_NAMES or parse_split(names[0])
        hint = _suggest_table(path for path in skipped if path.parent == root)
        if generic and hint:
            raise UserError(
                f"{root} holds one folder of images and a table.{hint} "
                f"If the folder is one class, add {suggest_same([(names[0], names[0])])}."
            )
    paths = [path for name in names for path in images[name]]
    _warn_of_doubtful(root, paths, meant)
    _warn_of_masks(masks, sorted({*find_namesakes(paths), *find_masks(root, paths)}))
    labels = np.repeat(np.arange(len(names)), [len(images[name]) for name in names])
    return names, ImageSet(paths, labels)


def find_subfolder(folder: Path, name: str) -> Path | None:
    """Returns the subfolder of this lower-case name, in whatever case it is spelled."""
    return next((path for path in list_entries(folder) if path.name.lower() == name and path.is_dir()), None)


def is_table(path: Path) -> bool:
    """Says whether this is a file with the extension of a table."""
    return path.suffix.lower() in TABLE_EXTENSIONS and os.path.isfile(path)


def find_tables(paths: Iterable[Path]) -> list[Path]:
    """Returns the files that seem to be tables: those of CSV, or else any others. Most `.txt` files are notes."""
    tables = [path for path in paths if is_table(path) and not is_clutter(path.name)]
    others = [path for path in tables if path.suffix.lower() != ".txt" or parse_split(path.stem)]
    return [path for path in tables if path.suffix.lower() in _CSV_EXTENSIONS] or others


def list_entries(folder: Path) -> list[Path]:
    """Returns a folder's files and subfolders, sorted by name and without clutter."""
    return [path for path in _list_folder(folder) if not is_clutter(path.name)]


def list_class_folders(folder: Path) -> list[Path]:
    """Returns the subfolders of a folder that holds no image directly, and none for any other folder."""
    with contextlib.suppress(UserError):  # Reading its images reports a folder that cannot be listed.
        listing = list_entries(folder)
        if not any(map(_is_image, listing)):
            return list(filter(os.path.isdir, listing))
    return []


def _list_top_level(root: Path, meant: Collection[str]) -> tuple[list[Path], list[Path]]:
    """The class folders and whatever lies beside them, once the layout is known to be right."""
    listing = _list_folder(root)
    folders = [path for path in listing if os.path.isdir(path) and not is_clutter(path.name)]
    others = sorted(set(listing) - set(folders))
    _check_not_splits(root, folders, meant)
    if len(folders) > 1:
        _check_not_batches(root, folders, meant)
    advice = _LAYOUT + _suggest_table(others)
    if loose := list(filter(_is_image, others)):
        raise UserError(f"Images lie directly in {root}, so they have no class: {abridge(loose)}. {advice}")
    if not folders:
        raise UserError(f"{root} holds no classes. {advice}")
    return folders, others


def _check_not_splits(root: Path, folders: Sequence[Path], meant: Collection[str]) -> None:
    """Refuses folders that are named as splits. Without a training split or subfolders, such names are just words."""
    found = find_splits(path.name for path in folders)
    splits = [names[0] for names in found.values()]
    if len(splits) < 2 or all(normalise_name(name) in meant for name in splits):
        return
    if "train" in found or any(list_class_folders(root / name) for name in splits):
        raise UserError(
            f"{root} holds the splits {splits[0]}/ and {splits[1]}/, not classes. "
            f"Pass {root / splits[0]} to learn, or {root / splits[1]} to evaluate. "
            f"If they are classes, add {suggest_same([(name, name) for name in splits])}."
        )


def _check_not_batches(root: Path, folders: Sequence[Path], meant: Collection[str]) -> None:
    """Refuses folders whose subfolders are the classes: known ones, or ones that a split shares with another folder."""
    inner = {path: set(map(_class_of, list_class_folders(path))) for path in folders if _class_of(path) not in meant}
    counts = Counter(name for names in inner.values() for name in names)
    splits = [path for path in inner if parse_split(path.name)]
    shared = {name for path in splits for name in inner[path] if counts[name] > 1}
    if len(shared) == len(splits) == 1:  # train/images/ beside bus/images/ are two vehicles.
        shared = set()
    if classes := shared | (counts.keys() & meant):
        batches = [path for path in inner if inner[path] & classes]
        first = min(batches, key=lambda path: "train" not in path.name.lower())
        raise UserError(
            f"{root} holds splits or batches ({abridge([path.name for path in batches])}), whose subfolders seem to "
            f"be the classes ({abridge(sorted(classes))}). Pass {first} or another of them, one at a time. "
            f"If they are classes, add {suggest_same([(_class_of(path), _class_of(path)) for path in batches])}."
        )


def _check_not_enclosing(only: Path, images: Sequence[Path]) -> None:
    """Refuses a lone class whose images are sorted into subfolders, as unpacking an archive leaves a dataset."""
    inner = Path(os.path.commonpath([path.parent for path in images]))
    nested = [path.relative_to(inner).parts[0] for path in images if path.parent != inner]
    if len(set(nested)) < 2 or 2 * len(nested) <= len(images):
        if inner == only:
            return
        inner, nested = inner.parent, [inner.name]
    raise UserError(
        f"{only.parent} holds only {only.name}/, which seems to enclose the classes ({abridge(sorted(set(nested)))}). "
        f"Pass {inner} instead. If it is one class, add {suggest_same([(_class_of(only), _class_of(only))])}."
    )


def _check_depth(folder: Path) -> None:
    if len(folder.parts) > MOST_DEPTH:
        raise UserError(f"{folder!s:.100}... lies more than {MOST_DEPTH} folders deep. Move its images up.")


def _list_folder(folder: Path) -> list[Path]:
    _check_depth(folder)
    try:
        names = os.listdir(folder)
    except FileNotFoundError:
        raise UserError(f"The folder {folder} does not exist. Check the path. {_LAYOUT}") from None
    except NotADirectoryError:
        raise UserError(f"{folder} is not a folder. {_LAYOUT}") from None
    except OSError as error:
        raise UserError(f"Cannot list {folder}: {error.strerror}.") from None
    return [folder / name for name in sorted(names, key=lambda name: (normalise_name(name), name))]


def _log_skipped(skipped: Sequence[Path]) -> None:
    if others := [path for path in skipped if not is_clutter(path.name)]:
        _log.warning("Skipped %d file(s) without an image extension: %s", len(others), abridge(others))
    if clutter := [path for path in skipped if is_clutter(path.name)]:
        # What might have been taken for images comes first. A `.DS_Store` alone is not worth a warning.
        notable = {path.name for path in clutter if path.suffix.lower() in IMAGE_EXTENSIONS or os.path.isdir(path)}
        counts = sorted(Counter(path.name for path in clutter).most_common(), key=lambda item: item[0] not in notable)
        listed = abridge([f"{name!r} ({count})" for name, count in counts], shown=6)
        level = logging.WARNING if notable else logging.INFO
        _log.log(level, "Passed over %d hidden or system file(s) and folder(s): %s", len(clutter), listed)


def _warn_of_doubtful(root: Path, images: Iterable[Path], meant: Collection[str]) -> None:
    names = {name for path in images for name in path.parts[len(root.parts) :]}
    if doubtful := sorted(name for name in names if may_be_clutter(name) and name not in meant):
        listed = abridge(doubtful)
        _log.warning("The images of %s include %s, which a program may have left. If so, move that away.", root, listed)


def _warn_of_masks(masks: Sequence[Path], doubtful: Sequence[Path]) -> None:
    if masks:
        advice = "To learn them too, list them in a table."
        _log.warning("Left out %d mask(s) of the photos beside them: %s. %s", len(masks), abridge(masks), advice)
    if doubtful:
        advice = "They are read as photos. If they are masks, move them away."
        _log.warning("%d file(s) are named after another photo: %s. %s", len(doubtful), abridge(doubtful), advice)


def _suggest_table(files: Iterable[Path]) -> str:
    return next((f" If {table} holds the labels, pass that instead." for table in find_tables(files)), "")


def _class_of(path: Path) -> str:
    return normalise_name(path.name)


def _is_image(path: Path) -> bool:
    return path.suffix.lower() in IMAGE_EXTENSIONS and not is_clutter(path.name)
