"""Windows paths and environment variables, in the form in which the ops match paths."""

import os
import re
import tempfile

from toolveto_shell._bash.words import UNKNOWN, Word
from toolveto_shell._places import from_drive

_PREFIX = re.compile(r"^(?:(?:[\w.]+/)?filesystem::)?(?://[?.]/(?=[a-z]:))?", re.IGNORECASE)
_UNC = re.compile(r"^//[?.]/unc/", re.IGNORECASE)
_DISK = re.compile(r"^//\./physicaldrive", re.IGNORECASE)
# PowerShell has drives for more than files.
_OTHER_DRIVE = re.compile(r"^(hklm|hkcu|cert|wsman|env|alias|function|variable|registry):+/?", re.I)
_STARTS_AS_PATH = re.compile(r"(?:[A-Za-z]:|~|\.\.?|\0\0)?[\\/]|~$")
_PLAIN_PATH = re.compile(r"[\w.~*?@=+\0\\/-]+")
_FOLDERS = {
    "appdata": "~/AppData/Roaming",
    "localappdata": "~/AppData/Local",
    "onedrive": "~/OneDrive",
    "userprofile": "~",
    "home": "~",
    "homepath": "~",
    "homedrive": "C:",
    "systemdrive": "C:",
    "systemroot": "C:/Windows",
    "windir": "C:/Windows",
    "comspec": "C:/Windows/System32/cmd.exe",
    "programfiles": "C:/Program Files",
    "programw6432": "C:/Program Files",
    "programfiles(x86)": "C:/Program Files (x86)",
    "programdata": "C:/ProgramData",
    "allusersprofile": "C:/ProgramData",
    "public": "C:/Users/Public",
}


def environment(name: str) -> str:
    """The value of a variable that names one of the usual folders. Any other is unknown."""
    if name.lower() in ("temp", "tmp"):
        return tempfile.gettempdir()
    return _with_home(_FOLDERS.get(name.lower(), UNKNOWN))


def as_path(text: str, *, wildcards: bool = True) -> Word:
    """A word that is known to be a path."""
    text = _PREFIX.sub("", _with_home(text.replace("\\", "/")).replace("\\", "/"))
    text = _DISK.sub("/dev/disk", _UNC.sub("//", text))
    text = _OTHER_DRIVE.sub(lambda drive: f"/{drive[1].upper()}:/", text)
    # %HOMEDRIVE%%HOMEPATH% is the home folder, which already has its drive.
    home = _with_home("~").replace("\\", "/")
    text = from_drive(text[2:] if text.startswith(f"C:{home}") else text)
    if text.rpartition("/")[2] == "*.*":
        text = text.removesuffix(".*")
    is_pattern = wildcards and any(char in text for char in "*?[")
    return Word(text, glob=text if is_pattern else None)


def as_argument(word: Word) -> Word:
    """A word for a program whose arguments may be anything, as a path if it looks like one."""
    text = word.text
    is_path = _STARTS_AS_PATH.match(text) or _PLAIN_PATH.fullmatch(text)
    if not is_path or word.splits or "\n" in text or text.startswith("//"):
        return word
    return as_path(text)


def _with_home(path: str) -> str:
    return os.path.expanduser("~") + path[1:] if path == "~" or path.startswith("~/") else path
