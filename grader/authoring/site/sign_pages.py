"""A page for each error message and symptom, their index, and what the search knows of them."""

import json

from grader.authoring.site.markup import (
    ERRORS_PAGE,
    Links,
    front_matter,
    literal,
    paste_box,
    plain,
    raw,
    with_code,
)
from grader.authoring.site.signs import Sign, read
from grader.diagnosis.cause import Cause
from grader.diagnosis.causes import CAUSES

_METHOD = "09_the_clinic.ipynb"

_AFTER_AN_ERROR = """\
The message alone doesn't show the cause. In a notebook, run this straight after the error:

```python
import grader

grader.diagnose()
```

For a script, run `grader diagnose train.py`."""

_WATCHING = """\
Train inside `grader.watch()`. A loop of your own works too. Keep any saving, loading and \
`generate` inside the block:

```python
import grader

with grader.watch():
    trainer.train()
```

For a script, run `grader watch train.py`."""

_BEFORE_TRAINING = """\
Before you train, let `grader.diagnose` examine your rows and model. It takes a DataLoader too:

```python
import grader

grader.diagnose(trainer)
```

For a script, run `grader diagnose train.py`."""

_INTRODUCTION = """\
Paste a whole traceback, or say what you see in a few words, such as “loss not decreasing”."""


def pages(signs: list[Sign], links: Links) -> dict[str, str]:
    written = {f"{sign.page}.md": _page(sign, links) for sign in signs}
    written[ERRORS_PAGE] = _index(signs)
    links = Links({**links.pages, **{f"{sign.name}.md": f"{sign.page}.md" for sign in signs}})
    return {page: links.rewrite(text, page) for page, text in written.items()}


def search_script(signs: list[Sign]) -> str:
    """What search/finder.js searches."""
    known = [
        {
            "name": sign.name,
            "page": f"{sign.page}.html",
            "heading": sign.heading,
            "isError": sign.is_error,
            "general": sign.general,
            # One word, such as "pickle", is in too many other messages.
            "messages": [words for words in sign.messages if " " in words],
            "caseOf": sign.case_of,
            "when": sign.when,
            "wordings": sign.wordings,
            "phrases": [sign.heading, *sign.symptoms, *sign.phrases],
            "causes": [
                {"id": id, "title": CAUSES[id].title, "tell": tell}
                for id, tell in sign.causes.items()
            ],
        }
        for sign in signs
    ]
    return f"const SIGNS = {json.dumps(known)};\nconst SYNONYMS = {json.dumps(read('synonyms'))};"


def link_to(sign: Sign) -> str:
    return f"[{with_code(sign.heading)}](/{sign.page}.md)"


def lesson_link(cause: Cause, links: Links) -> str:
    """Nothing if no lesson of this site teaches the cause."""
    notebook = f"{cause.lesson}.ipynb"
    return f"[lesson {cause.lesson[:2]}]({notebook})" if notebook in links.pages else ""


def _page(sign: Sign, links: Links) -> str:
    causes = [CAUSES[id] for id in sign.causes]
    parts = [
        front_matter(_description(sign, causes), in_sidebar=False),
        f"# {with_code(sign.heading)}",
        raw('<div class="long-heading"></div>'),
        sign.about,
    ]
    if sign.general:
        parts.append("Code that has nothing to do with this page can raise the same message.")
    if any(words in sign.heading for cause in causes for words in cause.gpu_messages):
        parts.append("This message usually comes from a GPU.")
    if len(causes) == 1:
        parts += ["## The cause that we know", causes[0].explanation, _item(causes[0], sign, links)]
    else:
        items = "\n".join(f"1. {_item(cause, sign, links)}" for cause in causes)
        parts += ["## Causes, the everyday one first", f"::::{{container}} causes\n{items}\n::::"]
    if others := [words for words in sign.messages if words not in sign.heading]:
        parts += ["## Other forms of the message", "\n".join(f"- “{literal(w)}”" for w in others)]
    parts += ["## Find out which is yours" if causes[1:] else "## Check that it is yours"]
    parts.append(f"{_settling_call(sign, causes)} Both need [Batch Clinic](/index.md#install).")
    if lesson := next(filter(None, (lesson_link(cause, links) for cause in causes)), ""):
        parts.append(f"To see it happen and repair it yourself, take {lesson}.")
    elif _METHOD in links.pages:
        parts.append(f"No lesson has this fault. [Lesson 09]({_METHOD}) teaches how to find any.")
    return "\n\n".join(filter(None, parts))


def _description(sign: Sign, causes: list[Cause]) -> str:
    first = causes[0]
    more = f" And how to tell it from {len(causes) - 1} more." if causes[1:] else ""
    opening = "The everyday cause" if more else "A known cause"
    return plain(f"{opening}: {first.title}. {first.cure}{more}")


def _item(cause: Cause, sign: Sign, links: Links) -> str:
    lesson = lesson_link(cause, links)
    lines = [
        f"**[{cause.title}](/causes/{cause.id}.md)**",
        sign.causes[cause.id] and f"*Sign:* {sign.causes[cause.id]}",
        f"*Cure:* {cause.cure}" + (f" ({lesson})" if lesson else ""),
    ]
    return "\\\n   ".join(filter(None, lines))


def _settling_call(sign: Sign, causes: list[Cause]) -> str:
    if sign.is_error:
        return _AFTER_AN_ERROR
    shows_only_in_a_run = any(cause.example and cause.example.use == "run" for cause in causes)
    return _WATCHING if shows_only_in_a_run else _BEFORE_TRAINING


def _index(signs: list[Sign]) -> str:
    def listing(is_error: bool) -> str:
        chosen = [sign for sign in signs if sign.is_error == is_error]
        return "\n".join(f"- {link_to(sign)}" for sign in chosen)

    about = "Errors and symptoms in fine-tuning with Hugging Face, each with its causes and cures."
    return "\n\n".join(
        [
            front_matter(about),
            "# Errors and symptoms",
            _INTRODUCTION,
            raw(paste_box("../search.html", rows=4)),
            "## Symptoms",
            listing(False),
            "## Error messages",
            listing(True),
            "## All causes",
            "\n".join(f"- [{cause.title}](/causes/{cause.id}.md)" for cause in CAUSES.values()),
        ]
    )
