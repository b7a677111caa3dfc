"""What a gs:// path needs beyond a folder: fresh listings, a check that it can be reached, and a lock."""

import contextlib
import logging
import os
import re
import threading
import time
import uuid
from collections.abc import Iterator

import filelock
from etils import epath

from boostcl_jax.errors import UserError
from boostcl_jax.runtime.filesystems import configure_buckets

RENEWAL = 5.0  # seconds between a holder's heartbeats; Cloud Storage allows an object one write a second
MISSED_RENEWALS = 3  # after which its holder counts as dead

logger = logging.getLogger(__name__)


def open_path(url: str | os.PathLike[str]) -> epath.Path:
    """Returns a path in a bucket that is known to answer. Nothing need be there yet.

    Raises:
        UserError: The bucket does not exist or cannot be read, or the path cannot be told from a pattern.
    """
    scheme, _, place = os.fspath(url).partition("://")
    special = re.search(r"[*?\[\]#]", place)
    if special:  # gcsfs would delete whatever matches
        raise UserError(f"In a bucket, {special[0]} marks a pattern or a version. Choose a path other than {url}.")
    configure_buckets()
    path, bucket = epath.Path(url), place.partition("/")[0]
    try:
        found = bucket and (path.exists() or epath.Path(f"{scheme}://{bucket}").exists())
    except ImportError as error:
        raise UserError(f'{url} cannot be read: {error}. Install "boostcl_jax[gcs]" for gs:// paths.') from error
    except Exception as error:  # gcsfs, aiohttp and google-auth have no common error
        raise UserError(
            f"{url} cannot be read: {_describe_error(error)}. Check the bucket's name, the network and your "
            "credentials, which `gcloud auth application-default login` makes."
        ) from error
    if not found:
        raise UserError(f"There is no bucket {bucket!r} for {url}. Check the name, or create the bucket.")
    return path


@contextlib.contextmanager
def lock(file: epath.Path) -> Iterator[None]:
    """Holds a lock where no system frees one: the holder keeps rewriting `file`, and one that stops has died.

    No clocks are compared. Two writers that start within the time of one request can both get it.

    Raises:
        filelock.Timeout: Another process holds it.
        UserError: The bucket cannot be written.
    """
    if _is_renewed(file):
        raise filelock.Timeout(os.fspath(file))
    try:
        _renew(file)
    except Exception as error:
        raise UserError(
            f"Cannot write to {file.parent}: {_describe_error(error)}. The account needs the role Storage Object "
            "User on the bucket, and a VM needs an access scope that lets it write."
        ) from error
    released = threading.Event()

    def keep_renewing() -> None:
        while not released.wait(RENEWAL):
            with contextlib.suppress(Exception):  # an outage that lasts will stop the model's own writes
                _renew(file)

    keeper = threading.Thread(target=keep_renewing, name="boostcl-lock", daemon=True)
    keeper.start()
    try:
        yield
    finally:
        released.set()
        keeper.join()
        with contextlib.suppress(Exception):  # if it stays, it only delays the next writer
            file.unlink()


def _is_renewed(file: epath.Path) -> bool:
    first = _read_heartbeat(file)
    if not first:  # a folder's own lock, copied here, is empty
        return False
    patience = MISSED_RENEWALS * RENEWAL
    logger.info("%s is locked. Waiting up to %.0f s to see whether its writer is alive.", file.parent, patience)
    deadline = time.monotonic() + patience
    while time.monotonic() < deadline:
        time.sleep(RENEWAL / 5)
        latest = _read_heartbeat(file)
        if latest != first:
            return bool(latest)
    return False


def _renew(file: epath.Path) -> None:
    file.write_bytes(uuid.uuid4().hex.encode())


def _read_heartbeat(file: epath.Path) -> bytes:
    try:
        return file.read_bytes()
    except FileNotFoundError:
        return b""


def _describe_error(error: Exception) -> str:
    return " ".join(str(error).split()).rstrip(".") or type(error).__name__
