"""What operating systems, storage devices and sync tools leave in a folder: neither an image nor a class."""

import fnmatch
import re

_PATTERNS = {
    "Unix": [".*", "lost+found", "__pycache__"],
    "macOS": ["__MACOSX", "Icon\r", "Network Trash Folder", "Temporary Items", "TheVolumeSettingsFolder"],
    "Windows": [
        *("Thumbs.db", "ehthumbs*.db", "desktop.ini", "$RECYCLE.BIN", "System Volume Information"),
        *("FOUND.[0-9][0-9][0-9]", "*Zone.Identifier", "~$*", "AlbumArtSmall.jpg", "AlbumArt_{*"),
    ],
    "Android": ["LOST.DIR"],
    "Synology": ["@eaDir", "@tmp", "@sharebin", "#recycle", "#snapshot", "*@Syno*", "SYNO*_THUMB_*"],
    "QNAP": ["@Recycle", "@Recently-Snapshot", "@__thumb", "@Transcode"],
    "NetApp": ["~snapshot"],
    "Dropbox and Nextcloud": ["*(*conflicted copy*)*", "*(Selective Sync Conflict*)*", "*(Case Conflict*)*"],
    "Syncthing": ["*.sync-conflict-*", "~syncthing~*"],
    "GoodSync": ["_gsdata_"],
    "Lightroom": ["*.lrdata"],
    "Capture One": ["CaptureOne", "*.cocatalog"],
    "Apple's libraries": ["*.photoslibrary", "*.photolibrary", "*.aplibrary"],
}
_CLUTTER = re.compile("|".join(fnmatch.translate(name) for names in _PATTERNS.values() for name in names), re.I)
_DOUBTFUL = re.compile(r"trashbox|recycler|_?thumb(nail)?s|cache|masks|ground_?truth|folder\.jpg", re.I)


def is_clutter(name: str) -> bool:
    """Says whether a file or folder of this name, in any case, is hidden or was left by a program."""
    return _CLUTTER.match(name) is not None or name == "RECYCLER"  # Windows XP's; in small letters it is a word.


def may_be_clutter(name: str) -> bool:
    """Says whether programs leave files or folders of this name, though a person might choose it too."""
    return _DOUBTFUL.fullmatch(name) is not None
