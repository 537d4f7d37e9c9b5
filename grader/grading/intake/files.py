"""Folders and archives as one flat list of files.

Nothing is unpacked under the name that an archive gives it, so no entry can leave its folder.
"""

import gzip
import hashlib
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

from grader.grading.text import say_encoding, well_formed

MB = 2**20
MAX_FILE_BYTES = 100 * MB
# Zip files keep times to two seconds, and files that were copied together differ by less.
SAME_TIME = 2.0
CHECKPOINTS = ".ipynb_checkpoints"
_CLUTTER = {"__MACOSX", "__pycache__", "node_modules", "site-packages", "Thumbs.db", "desktop.ini"}
# Zip files inside, but never a wrapping for a notebook.
_NOT_ARCHIVES = {".docx", ".xlsx", ".pptx", ".odt", ".ods", ".pt", ".pth", ".bin", ".npz", ".whl"}
# What the zip format prescribes for a name that is not flagged as UTF-8.
_ZIP_ENCODING = "cp437"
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
    # What `order` counts: "file" for its own time, "lms" for the LMS's, or "canvas".
    clock: str = "file"
    # The instructor's word on any text or name in it that isn't Unicode.
    encoding: str | None = None
    # What an LMS says of it: whether it came late, and how the name of its feedback must begin.
    late: bool = False
    reply_to: str = ""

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

    def digest(self) -> str:
        """Of the content. A large data file is known by its size alone."""
        try:
            content = self.read() if self.size < 5 * MB or ".ipynb" in self.name else b""
        except Unreadable as problem:
            content = str(problem).encode()
        return f"{self.size} {hashlib.sha256(content).hexdigest()}"

    def is_archive(self) -> bool:
        if self.suffix in _NOT_ARCHIVES:
            return False
        head = self.head(512)
        magic = (b"PK\x03\x04", b"PK\x05\x06", b"\x1f\x8b", b"BZh", b"\xfd7zXZ")
        return head.startswith(magic) or head[257:262] == b"ustar"


def disk_file(path: Path, parts: tuple[str, ...], encoding: str | None) -> File:
    info = path.lstat()
    parts = tuple(clean_name(part, encoding) for part in parts)
    if not stat.S_ISREG(info.st_mode):
        return File(parts, 0, info.st_mtime, _refuse_link)
    return File(
        parts, info.st_size, info.st_mtime, partial(_open_path, str(path)), "file", encoding
    )


def walk(
    folder: Path, skip: Path | None, encoding: str | None, parts: tuple[str, ...] = ()
) -> Iterator[File]:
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
                yield from walk(path, skip, encoding, (*parts, path.name))
        else:
            yield disk_file(path, (*parts, path.name), encoding)


def unpack(archive: File, quota: Quota, stack: ExitStack) -> list[File]:
    """The files in a zip, tar or gzip. They can be read until `stack` closes."""
    try:
        stream = stack.enter_context(archive.open())
        head = stream.read(2)
        stream.seek(0)
        if head == b"PK":
            files = _zip_files(stack.enter_context(zipfile.ZipFile(stream)), quota, archive)
        elif head == b"\x1f\x8b" and not tarfile.is_tarfile(stream):
            name = archive.parts[-1].removesuffix(".gz")
            files = [File((name,), archive.size, archive.order, partial(_open_gzip, stream))]
        else:
            files = _tar_files(stream, quota, stack, archive.encoding)
    except _READ_ERRORS as error:
        raise Unreadable(f"is a damaged archive ({_reason(error)})") from error
    kept = [file for file in files if file.parts and not any(map(is_clutter, file.parts))]
    return [
        replace(file, clock=archive.clock, encoding=archive.encoding, late=archive.late)
        for file in kept
    ]


def in_memory(file: File) -> File:
    """A copy that is quick to seek in, which an entry of an archive is not."""
    return replace(file, open=partial(io.BytesIO, file.read()))


def is_clutter(name: str) -> bool:
    return name in _CLUTTER or (name.startswith((".", "~$")) and name != CHECKPOINTS)


def clean_name(name: str, encoding: str | None = None) -> str:
    """One spelling for a name, whichever system wrote it, and one that can be saved as UTF-8."""
    try:
        name.encode("utf-8")
    except UnicodeEncodeError:
        name = name.encode("utf-8", "surrogateescape").decode(encoding or "cp1252", "replace")
    return unicodedata.normalize("NFC", name)


def _zip_files(archive: zipfile.ZipFile, quota: Quota, origin: File) -> list[File]:
    entries = [entry for entry in archive.infolist() if not entry.filename.endswith(("/", "\\"))]
    quota.check(len(entries), sum(entry.file_size for entry in entries))
    encoding = origin.encoding or _ZIP_ENCODING
    names = [_zip_name(entry) for entry in entries]
    if quota is CLASS_QUOTA and (odd := next((n for n in names if n != well_formed(n)), "")):
        say_encoding(f"Names in {origin.name}, such as {clean_name(odd, encoding)}", encoding)
    return [
        File(
            _split(clean_name(name, encoding)),
            entry.file_size,
            _zip_time(entry),
            _refuse_link
            if stat.S_ISLNK(entry.external_attr >> 16)
            else partial(archive.open, entry),
        )
        for name, entry in zip(names, entries, strict=True)
    ]


def _zip_name(entry: zipfile.ZipInfo) -> str:
    """macOS writes UTF-8 names without setting the flag that says so."""
    if entry.flag_bits & 0x800 or entry.filename != entry.orig_filename.replace(os.sep, "/"):
        return entry.filename
    return entry.filename.encode(_ZIP_ENCODING).decode("utf-8", "surrogateescape")


def _zip_time(entry: zipfile.ZipInfo) -> float:
    """0 if it is unknown. Programs that keep no times write the format's earliest."""
    try:
        return datetime(*entry.date_time).timestamp() if entry.date_time[0] > 1980 else 0
    except (ValueError, OverflowError):
        return 0


def _tar_files(
    stream: IO[bytes], quota: Quota, stack: ExitStack, encoding: str | None
) -> list[File]:
    """A compressed tar can only be read from its start, so its entries are copied out once."""
    stream.seek(0)
    scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="grader-intake-")))
    files, size = [], 0
    with tarfile.open(fileobj=stream, mode="r|*") as archive:
        for number, entry in enumerate(archive, 1):
            size += entry.size
            quota.check(number, size)
            parts, copy = _split(clean_name(entry.name, encoding)), scratch / str(number)
            if entry.isfile() and (content := archive.extractfile(entry)):
                copy.write_bytes(content.read(MAX_FILE_BYTES))
                files.append(File(parts, entry.size, entry.mtime, partial(_open_path, str(copy))))
            elif not entry.isdir():
                files.append(File(parts, 0, entry.mtime, _refuse_link))
    return files


def _split(name: str) -> tuple[str, ...]:
    parts = unicodedata.normalize("NFC", name).replace("\\", "/").split("/")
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
