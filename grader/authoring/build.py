"""Write every generated file from its source, or list those that have drifted."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import nbformat
from nbformat import NotebookNode

from grader.authoring import colab, master, pages
from grader.authoring.cells import role
from grader.authoring.rehearsal import rehearse
from grader.errors import UserError


def build(root: Path, lessons: Sequence[str] = (), *, execute: bool = False) -> Iterator[Path]:
    """Yield each file written. A solution runs again if its code changed, or with `execute`."""
    address = colab.saved_address(root)
    for path in _masters(root, lessons):
        source = master.source_notebook(path, address)
        yield from _write(
            root / "notebooks" / f"{path.stem}.ipynb", _text(master.release_notebook(source))
        )
        if execute or not _reuse_outputs(source, _read(path.with_suffix(".ipynb"))):
            source, problems = rehearse(source, solved=True)
            if problems:
                raise UserError("\n".join([f"{path.name} doesn't run cleanly:", *problems]))
        yield from _write(path.with_suffix(".ipynb"), _text(source))
    if not lessons:
        for path, text in pages.generated(root, address).items():
            yield from _write(path, text)


def drifted(root: Path, lessons: Sequence[str] = ()) -> list[Path]:
    address = colab.saved_address(root)
    wanted = {} if lessons else pages.generated(root, address)
    stale = []
    for path in _masters(root, lessons):
        source = master.source_notebook(path, address)
        wanted[root / "notebooks" / f"{path.stem}.ipynb"] = _text(master.release_notebook(source))
        saved = _read(path.with_suffix(".ipynb"))
        if saved is None or master.without_outputs(saved) != source:
            stale.append(path.with_suffix(".ipynb"))
    return stale + [path for path, text in wanted.items() if _current(path) != text]


def _masters(root: Path, lessons: Sequence[str]) -> list[Path]:
    found = sorted((root / "solutions").glob("[0-9][0-9]_*.md"))
    chosen = []
    for name in lessons:
        matches = [path for path in found if name == path.stem or name.zfill(2) == path.stem[:2]]
        if not matches:
            raise UserError(f"There is no master for lesson {name!r} in {root / 'solutions'}.")
        chosen += matches
    return chosen or found


def _reuse_outputs(source: NotebookNode, saved: NotebookNode | None) -> bool:
    """Copy the saved outputs into `source`, if only prose or the Colab cell has changed."""
    if saved is None:
        return False
    new, old = ([c for c in book.cells if c.cell_type == "code"] for book in (source, saved))

    def code(cells: list[NotebookNode]) -> list[object]:
        return [(cell.source, cell.metadata) for cell in cells if role(cell) != "install"]

    if code(new) != code(old):
        return False
    for cell, executed in zip(new, old, strict=True):
        cell.outputs, cell.execution_count = executed.outputs, executed.execution_count
    return True


def _read(path: Path) -> NotebookNode | None:
    return nbformat.read(path, as_version=4) if path.exists() else None


def _text(notebook: NotebookNode) -> str:
    return nbformat.writes(notebook) + "\n"


def _current(path: Path) -> str | None:
    return path.read_text(encoding="utf-8") if path.exists() else None


def _write(path: Path, text: str) -> Iterator[Path]:
    if _current(path) != text:
        path.parent.mkdir(exist_ok=True)
        path.write_text(text, encoding="utf-8", newline="\n")
        yield path
