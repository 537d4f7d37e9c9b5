"""Folders and archives as one flat list of files.

Nothing is unpacked under the name that an archive gives it, so no entry can leave its folder.
"""

import gzip
import io
import lzma
import os
import stat
import tarfile
import tempfile
import unicodedata
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO

MB = 2**20
MAX_FILE_BYTES = 100 * MB
CHECKPOINTS = ".ipynb_checkpoints"
_CLUTTER = {"__MACOSX", "__pycache__", "node_modules", "site-packages", "Thumbs.db", "desktop.ini"}
# Zip files inside, but never a wrapping for a notebook.
_NOT_ARCHIVES = {".docx", ".xlsx", ".pptx", ".odt", ".ods", ".pt", ".pth", ".bin", ".npz", ".whl"}
_READ_ERRORS = (
    OSError,
    EOFError,
    ValueError,
    RuntimeError,  # An encrypted entry, or an unknown compression.
    zipfile.BadZipFile,
    tarfile.TarError,
    zlib.error,
    lzma.LZMAError,
)


class Unreadable(Exception):
    """A file can't be used. The message completes a sentence that starts with its name."""


@dataclass(frozen=True)
class Quota:
    """The most that an archive may hold."""

    files: int
    size: int

    def check(self, files: int, size: int) -> None:
        if files > self.files:
            raise Unreadable(f"holds more than {self.files:,} files")
        if size > self.size:
            raise Unreadable(f"unpacks to more than {self.size // MB:,} MB")


CLASS_QUOTA = Quota(files=200_000, size=20_000 * MB)
STUDENT_QUOTA = Quota(files=5_000, size=500 * MB)


@dataclass(frozen=True, slots=True)
class File:
    """A file on disk or in an archive. `order` ranks attempts: the higher, the later."""

    parts: tuple[str, ...]
    size: int
    order: float
    open: Callable[[], IO[bytes]]

    @property
    def name(self) -> str:
        return "/".join(self.parts)

    @property
    def suffix(self) -> str:
        return PurePosixPath(self.parts[-1]).suffix.lower()

    def without(self, folders: int) -> "File":
        return replace(self, parts=self.parts[folders:])

    def head(self, size: int = 4096) -> bytes:
        try:
            with self.open() as stream:
                return stream.read(size)
        except _READ_ERRORS as error:
            raise Unreadable(f"can't be read ({_reason(error)})") from error

    def read(self) -> bytes:
        # The second test is for a compressed stream, whose size is known only once it is read.
        if (
            self.size > MAX_FILE_BYTES
            or len(data := self.head(MAX_FILE_BYTES + 1)) > MAX_FILE_BYTES
        ):
            raise Unreadable(f"is larger than {MAX_FILE_BYTES // MB} MB")
        return data

    def is_archive(self) -> bool:
        if self.suffix in _NOT_ARCHIVES:
            return False
        head = self.head(512)
        magic = (b"PK\x03\x04", b"PK\x05\x06", b"\x1f\x8b", b"BZh", b"\xfd7zXZ")
        return head.startswith(magic) or head[257:262] == b"ustar"


def disk_file(path: Path, parts: tuple[str, ...]) -> File:
    info = path.lstat()
    parts = tuple(clean_name(part) for part in parts)
    if not stat.S_ISREG(info.st_mode):
        return File(parts, 0, info.st_mtime, _refuse_link)
    return File(parts, info.st_size, info.st_mtime, partial(_open_path, str(path)))


def walk(folder: Path, skip: Path | None = None, parts: tuple[str, ...] = ()) -> Iterator[File]:
    """Every file under `folder`. Only the instructor's links, to top folders, are followed."""
    try:
        paths = sorted(folder.iterdir())
    except OSError:
        if not parts:
            raise
        yield File((*parts, "."), 0, 0, partial(_open_path, str(folder)))
        return
    for path in paths:
        if is_clutter(path.name):
            continue
        if path.is_dir() and not (parts and path.is_symlink()):
            if path.resolve() != skip and not os.path.exists(path / "pyvenv.cfg"):
                yield from walk(path, skip, (*parts, path.name))
        else:
            yield disk_file(path, (*parts, path.name))


def unpack(archive: File, quota: Quota, stack: ExitStack) -> list[File]:
    """The files in a zip, tar or gzip. They can be read until `stack` closes."""
    try:
        stream = stack.enter_context(archive.open())
        head = stream.read(2)
        stream.seek(0)
        if head == b"PK":
            files = _zip_files(stack.enter_context(zipfile.ZipFile(stream)), quota)
        elif head == b"\x1f\x8b" and not tarfile.is_tarfile(stream):
            name = archive.parts[-1].removesuffix(".gz")
            files = [File((name,), archive.size, archive.order, partial(_open_gzip, stream))]
        else:
            files = _tar_files(stream, quota, stack)
    except _READ_ERRORS as error:
        raise Unreadable(f"is a damaged archive ({_reason(error)})") from error
    return [file for file in files if file.parts and not any(map(is_clutter, file.parts))]


def in_memory(file: File) -> File:
    """A copy that is quick to seek in, which an entry of an archive is not."""
    return replace(file, open=partial(io.BytesIO, file.read()))


def is_clutter(name: str) -> bool:
    return name in _CLUTTER or (name.startswith((".", "~$")) and name != CHECKPOINTS)


def clean_name(name: str) -> str:
    """One spelling for a name, whichever system wrote it, and one that can be saved as UTF-8."""
    try:
        name.encode("utf-8")
    except UnicodeEncodeError:
        name = os.fsencode(name).decode("cp1252", "replace")
    return unicodedata.normalize("NFC", name)


def _zip_files(archive: zipfile.ZipFile, quota: Quota) -> list[File]:
    entries = [entry for entry in archive.infolist() if not entry.filename.endswith(("/", "\\"))]
    quota.check(len(entries), sum(entry.file_size for entry in entries))
    return [
        File(
            _split(_zip_name(entry)),
            entry.file_size,
            _zip_time(entry),
            _refuse_link
            if stat.S_ISLNK(entry.external_attr >> 16)
            else partial(archive.open, entry),
        )
        for entry in entries
    ]


def _zip_name(entry: zipfile.ZipInfo) -> str:
    """macOS writes UTF-8 names without setting the flag that says so."""
    if not entry.flag_bits & 0x800:
        try:
            return entry.filename.encode("cp437").decode("utf-8")
        except UnicodeError:
            pass
    return entry.filename


def _zip_time(entry: zipfile.ZipInfo) -> float:
    try:
        return datetime(*entry.date_time).timestamp()
    except (ValueError, OverflowError):
        return 0


def _tar_files(stream: IO[bytes], quota: Quota, stack: ExitStack) -> list[File]:
    """A compressed tar can only be read from its start, so its entries are copied out once."""
    stream.seek(0)
    scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="grader-intake-")))
    files, size = [], 0
    with tarfile.open(fileobj=stream, mode="r|*") as archive:
        for number, entry in enumerate(archive, 1):
            size += entry.size
            quota.check(number, size)
            parts, copy = _split(entry.name), scratch / str(number)
            if entry.isfile() and (content := archive.extractfile(entry)):
                copy.write_bytes(content.read(MAX_FILE_BYTES))
                files.append(File(parts, entry.size, entry.mtime, partial(_open_path, str(copy))))
            elif not entry.isdir():
                files.append(File(parts, 0, entry.mtime, _refuse_link))
    return files


def _split(name: str) -> tuple[str, ...]:
    parts = clean_name(name).replace("\\", "/").split("/")
    return tuple(part for part in parts if part not in ("", ".", ".."))


def _open_path(path: str) -> IO[bytes]:
    return open(path, "rb")


def _open_gzip(stream: IO[bytes]) -> IO[bytes]:
    stream.seek(0)
    with gzip.open(stream) as content:
        return io.BytesIO(content.read(MAX_FILE_BYTES + 1))


def _refuse_link() -> IO[bytes]:
    raise Unreadable("is a link or a special file, and those are not followed")


def _reason(error: Exception) -> str:
    if "password" in str(error):
        return "it has a password"
    return getattr(error, "strerror", None) or str(error) or type(error).__name__
