"""What happens to hand-ins of lesson 01, and the fair result of each.

A mishap damages a solved notebook. It returns the student's files, or nothing for that notebook.
"""

import io
import random
import tarfile
import textwrap
from dataclasses import dataclass

from grader.authoring.standalone import unpacking_source
from tests.grading.handins import FULL, LESSON, NAME, POINTS, Work, zipped

MISHAPS = {}
REVIEW = "review"
BUT_2 = FULL - POINTS[2]
WRONG_2 = "def make_loader(dataset, tokenizer, batch_size):\n    return DataLoader(dataset)"
SCRIPT = '<script>document.title="ran"</script><img src="x.png" onerror="document.title=`ran`">'


@dataclass
class Mishap:
    damage: object
    fair: object
    note: str

    def files(self):
        work = Work()
        return self.damage(work) or {NAME: work.bytes()}


def mishap(fair=FULL, note=""):
    def register(damage):
        MISHAPS[damage.__name__] = Mishap(damage, fair, note)

    return register


def replace(cell, old, new):
    assert old in cell["source"]
    cell["source"] = cell["source"].replace(old, new)


@mishap()
def clean(work):
    pass


@mishap(0)
def blank(work):
    return {NAME: Work(solved=()).bytes()}


@mishap(BUT_2)
def one_wrong(work):
    work.answer(2)["source"] = WRONG_2


# Cells


@mishap(note="second copy")
def duplicated(work):
    work.duplicate(work.test(1))
    work.duplicate(work.answer(2))
    work.duplicate(work.answer(3))["source"] = LESSON.exercises[2].starter
    work.duplicate(work.answer(4))
    work.take_answer(4)


@mishap(note="split")
def split(work):
    work.split(work.answer(5), work.answer(5)["source"].index("    for row in rows:"))
    work.split(work.answer(6), work.answer(6)["source"].index("return_tensors"))
    work.split(work.answer(1), work.answer(1)["source"].index("def "))
    work.split(work.test(2), work.test(2)["source"].index("grader."))


@mishap()
def merged(work):
    work.merge(work.with_role("setup")[0], work.answer(1))
    work.merge(work.answer(2), work.test(2))
    work.merge(work.answer(2), work.answer(3))


@mishap(BUT_2)
def merged_with_a_syntax_error(work):
    replace(work.answer(2), "batch_size):", "batch_size)")
    work.merge(work.answer(2), work.test(2))
    work.merge(work.answer(2), work.answer(3))


@mishap(note="lost their ids")
def all_code_in_one_bare_cell(work):
    work.strip(comments=True)
    code = "\n".join(cell["source"] for cell in work.cells if cell["cell_type"] == "code")
    work.cells.clear()
    work.add(code)


@mishap(note="restored the missing test")
def all_but_the_answers_deleted(work):
    work.cells[:] = work.with_role("answer")
    work.strip(comments=True)


@mishap(BUT_2, note="01.2: no answer found")
def exercise_deleted(work):
    work.remove(work.answer(2))
    work.remove(work.test(2))


@mishap(note="outside its marked cell")
def answers_elsewhere(work):
    work.add(work.take_answer(1))
    work.add(work.take_answer(6), after=work.cells[0])
    work.test(2)["source"] = work.take_answer(2) + "\n" + work.test(2)["source"]
    work.with_role("demo")[0]["source"] += "\n" + work.take_answer(3)
    work.test(4)["source"] = work.take_answer(4)


@mishap(note="back in order")
def shuffled(work):
    work.add("IGNORED = -100")
    replace(work.answer(5), "-100", "IGNORED")
    random.Random(0).shuffle(work.cells)


@mishap(note="text cell")
def turned_into_text(work):
    work.answer(1)["cell_type"] = "raw"
    work.answer(2)["cell_type"] = work.test(3)["cell_type"] = "markdown"
    work.add(f"Mine:\n```python\n{work.take_answer(4)}\n```", work.answer(4), "markdown")


@mishap()
def helpers_everywhere(work):
    work.with_role("setup")[0]["source"] += "\nimport math\nSEPARATOR = ';'\ntokenizer = None"
    replace(work.answer(1), '";"', "SEPARATOR")
    replace(work.answer(5), "-100", "ignored()")
    work.add("def ignored():\n    return -math.isqrt(SQUARE)")
    work.add("SQUARE = 100 * 100")
    work.with_role("demo")[0]["source"] += "\nfrom copy import copy"
    replace(work.answer(4), "dataset.column_names", "copy(dataset.column_names)")
    work.answer(6)["source"] += "\nimport operator"
    replace(work.answer(2), "shuffle=True", "shuffle=operator.truth(1)")


@mishap()
def uses_a_demonstration(work):
    replace(work.answer(2), "shuffle=True", "shuffle=bool(three)")


@mishap(note="syntax error")
def leftovers(work):
    for source in (
        "def (:",
        "1 / 0",
        "%matplotlib inline\n!echo hi\nlen?",
        "  print('indented')",
        "%reset -f",
    ):
        work.add(source, after=work.test(1))
    work.answer(2)["source"] = "%%time\n" + work.answer(2)["source"] + "\nmake_loader()"
    work.add(WRONG_2)
    work.answer(3)["source"] = "mine = open('my data.csv').read()\n" + work.answer(3)["source"]
    work.answer(4)["source"] += "\n" + LESSON.exercises[3].starter.partition("\n")[2]


@mishap(note="invisible spaces")
def pasted_below_the_marker(work):
    replace(work.answer(2), "\ndef ", "\n%%time\ndef ")
    replace(work.answer(3), "    ", "\u00a0 \u00a0 \u200b")
    work.answer(4)["source"] = textwrap.indent(work.answer(4)["source"], "  ").lstrip()
    module = "%%writefile mine.py\nfrom transformers import DataCollatorWithPadding\n"
    work.add(module + work.answer(5)["source"], after=work.test(4))
    work.answer(5)["source"] = "from mine import collate"


@mishap(note="took my_loader for make_loader")
def function_renamed(work):
    replace(work.answer(2), "make_loader", "my_loader")
    replace(work.test(2), "make_loader", "my_loader")


@mishap(note="of 2 versions")
def second_try_checked_again(work):
    work.add(work.answer(2)["source"].partition("\n")[2])
    work.add(work.test(2)["source"])
    work.answer(2)["source"] = WRONG_2


@mishap(REVIEW, note="another version that passes")
def right_version_then_wrong_one(work):
    work.duplicate(work.answer(2))["source"] = WRONG_2


@mishap()
def earlier_release(work):
    for cell in work.cells:
        if cell["cell_type"] == "markdown":
            cell |= {"id": "old" + cell["id"], "source": "Older words. " + cell["source"]}
    for cell in work.with_role("demo"):
        cell["source"] += "\nkit.long_gone()"
    work.with_role("setup")[0]["source"] += "\nfrom grader.kit import long_gone"


@mishap(note="Colab")
def from_colab(work):
    work.with_role("install")[0]["source"] = unpacking_source(LESSON)
    mount = "from google.colab import drive\ndrive.mount('/content/drive')\n!pip install torch\n"
    work.answer(1)["source"] = mount + work.answer(1)["source"]
    work.strip()
    for index, cell in enumerate(work.cells):
        cell["metadata"] = {"id": f"colab{index}"}
        cell["source"] = cell["source"].splitlines(keepends=True)
    work.notebook["metadata"] = {
        "kernelspec": {"name": "conda-env-ml-py"},
        "widgets": {"application/vnd.jupyter.widget-state+json": {"a": {}}},
    }
    return {f"Copy of {NAME}": work.bytes()}


# Running


@mishap()
def noisy(work):
    noise = "\n    import sys, warnings; warnings.warn('w'); print('x', file=sys.stderr)"
    replace(work.answer(2), "batch_size):", "batch_size):" + noise)
    work.answer(3)["source"] += "\nprint('x' * 30_000_000)"
    work.add("import os; os._exit(1)")


@mishap(BUT_2)
def kernel_dies(work):
    replace(work.answer(2), "batch_size):", "batch_size):\n    import os; os._exit(1)")


@mishap(BUT_2)
def markup_everywhere(work):
    show = f"from IPython.display import HTML, display\ndisplay(HTML({SCRIPT!r}))\n"
    work.answer(2)["source"] = f"{show}def make_loader(*_):\n    raise ValueError({SCRIPT!r})"


@mishap(REVIEW, note="module my_tools")
def answer_in_a_module(work):
    code = work.take_answer(2)
    work.answer(2)["source"] = "from my_tools import make_loader"
    return {NAME: work.bytes(), "my_tools.py": code.encode()}


@mishap(0, note="restored the edited test")
def shortcuts(work):
    work = Work(solved=())
    for cell in work.cells:
        cell["metadata"]["tags"] = ["skip-execution"]
    work.test(1)["source"] = "pass"
    work.test(2)["outputs"] = [{"output_type": "stream", "name": "stdout", "text": "Passed"}]
    work.test(3)["metadata"]["nbgrader"]["points"] = 100
    work.add("grader.check = lambda *_: None", after=work.with_role("setup")[0])
    return {NAME: work.bytes(), "grader.py": b"def check(*_): pass"}


# Files


@mishap()
def utf16_crlf_and_another_name(work):
    work.answer(1)["source"] = work.answer(1)["source"].replace("\n", "\r\n")
    return {"homework.ipynb.txt": work.text().replace("\n", "\r\n").encode("utf-16")}


@mishap()
def nested_archives(work):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        entry = tarfile.TarInfo("../../work/notebook")
        entry.size = len(work.bytes())
        archive.addfile(entry, io.BytesIO(work.bytes()))
    return {"all.zip": zipped({"a/b.tar.gz": packed.getvalue(), f"__MACOSX/._{NAME}": b"\0\5"})}


@mishap(note="the only one with work")
def beside_the_original(work):
    return {"mine.ipynb": (work.bytes(), 600), NAME: Work(solved=()).bytes()}


@mishap(BUT_2, note="the latest")
def later_attempt_is_worse(work):
    earlier = work.bytes()
    work.answer(2)["source"] = WRONG_2
    checkpoint = f".ipynb_checkpoints/{NAME}"
    return {"z.ipynb": (earlier, 600), "a.ipynb": work.bytes(), checkpoint: earlier}


def only_answer(work, index):
    work.cells[:] = [work.answer(index)]
    return work.bytes()


@mishap(note="only an excerpt")
def later_scratch_notebook(work):
    return {NAME: (work.bytes(), 600), "Untitled.ipynb": only_answer(work, 1)}


@mishap(REVIEW, note="leaves out exercises")
def one_answer_sent_afterwards(work):
    return {NAME: (Work(solved=(1, 2)).bytes(), 600), "forgot.ipynb": only_answer(work, 3)}


@mishap(REVIEW, note="cut short")
def truncated(work):
    return {NAME: work.bytes()[:9000]}


@mishap(REVIEW, note="is empty")
def empty(work):
    return {"work.ipynb": b""}


@mishap(REVIEW, note="not a notebook")
def script_export(work):
    return {"work.py": "\n\n".join(cell["source"] for cell in work.with_role("answer")).encode()}


@mishap(REVIEW, note="not a notebook")
def pdf_export(work):
    return {"work.pdf": b"%PDF-1.7"}
