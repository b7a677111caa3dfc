"""What the datasets that come as tar archives share: unpacking once, and checking what was unpacked."""

import gzip
import logging
import tarfile
import zlib
from pathlib import Path
from typing import NamedTuple

import filelock
import numpy as np
import numpy.typing as npt

from boostcl_jax.errors import UserError
from boostcl_jax.images.sets import ImageSet
from boostcl_jax.runtime.filesystems import draft_of

_log = logging.getLogger(__name__)


class Archive(NamedTuple):
    """A download, and the one folder that it unpacks to."""

    file: str
    folder: str

    def is_in(self, place: Path) -> bool:
        """Says whether the folder `place` has it, packed or unpacked."""
        return (place / self.folder).is_dir() or (place / self.file).is_file()

    def unpack(self, place: Path) -> Path:
        """Returns its folder in `place`, which is unpacked first if need be."""
        archive, folder = place / self.file, place / self.folder
        if folder.is_dir():
            return folder
        try:
            with filelock.FileLock(place / f".{self.folder}.lock"):  # the processes of one run all start at once
                if not folder.is_dir():
                    _unpack(archive, folder)
        except tarfile.FilterError as error:
            raise UserError(f"{archive} is not safe to unpack: {error}. Download it from its authors.") from error
        except (tarfile.TarError, EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise UserError(f"{archive} is damaged or incomplete. Download it again.") from error
        except OSError as error:
            raise UserError(f"Cannot unpack {archive} ({error}). Put it in a writable folder with room.") from error
        return folder


def require_images(paths: list[Path], labels: npt.ArrayLike, listing: Path) -> ImageSet:
    """Returns the images that `listing` names. A gap is reported now, not hours later in the task that meets it."""
    if missing := [path for path in paths if not path.is_file()]:
        raise UserError(
            f"{len(missing)} of the images that {listing} lists are missing, such as {missing[0]}. "
            "Unpack the whole archive again."
        )
    return ImageSet(paths, np.asarray(labels))


def _unpack(archive: Path, folder: Path) -> None:
    """`folder` appears whole or not at all."""
    _log.info("Unpacking %s", archive)
    with draft_of(folder) as draft, tarfile.open(archive) as tar:
        tar.extractall(draft.parent, filter=_require_plain_member)
        while tar.fileobj and tar.fileobj.read(2**20):  # gzip compares its checksum only at the very end
            pass
        if not draft.is_dir():
            raise UserError(f"{archive} does not hold the folder {folder.name}. Download it from its authors.")


def _require_plain_member(member: tarfile.TarInfo, destination: str) -> tarfile.TarInfo | None:
    """Stricter than tarfile's own filter: a link that stays inside could point elsewhere once its folder moves."""
    if not (member.isfile() or member.isdir()):
        raise tarfile.SpecialFileError(member)
    return tarfile.data_filter(member, destination)
