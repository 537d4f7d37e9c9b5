"""Reads a table as a spreadsheet or an LMS saved it."""

import csv
import io
import re
import unicodedata
import zipfile
from dataclasses import dataclass
from pathlib import Path

from charset_normalizer import from_bytes

from grader.errors import UserError
from grader.grading.intake.files import MB
from grader.grading.intake.notebook import decode

MAX_TABLE_BYTES = 20 * MB
_LEGACY_ENCODINGS = ["cp1252", "mac_roman", "cp1250", "cp1251", "cp932", "gb18030", "cp949"]


@dataclass(frozen=True)
class Table:
    """Rows of text, all of one width, without the empty ones."""

    rows: list[list[str]]
    delimiter: str = ","


def read_table(path: Path) -> Table:
    """A CSV file with any usual delimiter and encoding, or the first sheet of an .xlsx file."""
    try:
        if path.stat().st_size > MAX_TABLE_BYTES:
            raise UserError(f"{path} is larger than {MAX_TABLE_BYTES // MB} MB.")
        data = path.read_bytes()
    except OSError as error:
        raise UserError(f"{path} can't be read: {error.strerror}.") from error
    if data.startswith((b"\xd0\xcf\x11\xe0", b"%PDF")):
        raise UserError(f"{path} is neither CSV nor .xlsx. Save it as one of those.")
    table = Table(_sheet(path, data)) if data.startswith(b"PK\x03\x04") else _csv(path, data)
    rows = [row for row in table.rows if any(map(tidy, row))]
    if not rows:
        raise UserError(f"{path} is empty.")
    width = max(index + 1 for row in rows for index, cell in enumerate(row) if tidy(cell))
    return Table([(row + [""] * width)[:width] for row in rows], table.delimiter)


def tidy(cell: str) -> str:
    """A cell's value without stray spaces, or the wrapping that keeps a number as text."""
    cell = " ".join(
        re.sub(
            r"\x1b\[[\d;]*m|[\u200b\ufeff\x1a\0]", "", unicodedata.normalize("NFC", cell)
        ).split()
    )
    return re.sub(r"""^="(.*)"$|^'(\d+)$""", lambda match: match[1] or match[2] or "", cell)


def heading(cell: str) -> str:
    """A column's name without case, spaces or punctuation."""
    return re.sub(r"[\W_]", "", tidy(cell).casefold())


def plain_id(cell: str) -> str:
    """An id without the decimals or thousands separators that a spreadsheet gave it."""
    cell = tidy(cell)
    if re.fullmatch(r"[1-9]\d{0,2}([,.' ]\d{3})+", cell):
        return re.sub(r"\D", "", cell)
    return re.sub(r"^(\d+)[.,]00?$", r"\1", cell)


def _csv(path: Path, data: bytes) -> Table:
    text = _text(data)
    if hint := re.match(r'"?sep=(.)"?\s*?[\r\n]', text):
        text, delimiters = text[hint.end() :], hint[1]
    else:
        delimiters = ",;\t|"
    try:
        tables = [_split(text, delimiter) for delimiter in delimiters]
    except csv.Error as error:
        raise UserError(f"{path} is not a CSV file: {error}.") from error
    return max(tables, key=_regularity)


def _split(text: str, delimiter: str) -> Table:
    spaced = f'{delimiter} "' in text
    lines = io.StringIO(text, newline="")
    return Table(list(csv.reader(lines, delimiter=delimiter, skipinitialspace=spaced)), delimiter)


def _regularity(table: Table) -> tuple[int, int]:
    """The right delimiter splits the most rows into the same number of cells."""
    widths = [len(row) for row in table.rows[:200] if len(row) > 1]
    return max(((widths.count(width), width) for width in widths), default=(0, 0))


def _text(data: bytes) -> str:
    text = decode(data)
    try:
        data.decode("utf-8")
    except UnicodeDecodeError:
        # Short lists of names mislead a detector, so it is asked only if the default reads badly.
        odd = re.search(r"[^\x00-\x7f]{4}|[\ufffd\u2020-\u2030¹³]|[a-z][ŽŠŸ]", text)
        if (
            odd
            and 0 not in data
            and (match := from_bytes(data, cp_isolation=_LEGACY_ENCODINGS).best())
        ):
            return str(match)
    return text


def _sheet(path: Path, data: bytes) -> list[list[str]]:
    import openpyxl

    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            if sum(entry.file_size for entry in archive.infolist()) > 10 * MAX_TABLE_BYTES:
                raise UserError(f"{path} unpacks to more than {10 * MAX_TABLE_BYTES // MB} MB.")
        book = openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True)
        rows = book.worksheets[0].iter_rows(values_only=True)
        return [["" if cell is None else str(cell) for cell in row] for row in rows]
    except (zipfile.BadZipFile, KeyError, ValueError, OSError, SyntaxError) as error:
        raise UserError(f"{path} is neither CSV nor .xlsx. Save it as one of those.") from error
