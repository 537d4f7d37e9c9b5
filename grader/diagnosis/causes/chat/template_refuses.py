"""`apply_chat_template` expects a list of dicts, each with a `role`, and a string as its `content`.
Many templates also raise unless the user and the assistant alternate, and some don't allow a
`system` turn. Many base models have no template at all, since they were never trained on chats.
"""

import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from traceback import extract_tb
from typing import Any

from grader.diagnosis.cause import Cause, Example, Findings, Stage
from grader.diagnosis.causes.chat._cures import on_raw_rows
from grader.diagnosis.exam import Exam, Failure
from grader.diagnosis.fix import Fix
from grader.diagnosis.inputs.chats import Chats
from grader.diagnosis.probes.turns import is_turns
from grader.diagnosis.wording import brief, listed, name_rows

CAUSE = Cause(
    "template-refuses",
    "The chat template is missing, or raises on some rows",
    lesson="",
    cure="Pass a list of turns with a string in `content`, in an order that the template allows.",
    rank=103,
    messages=("tokenizer.chat_template is not set", "can only concatenate str"),
    blind_spots=(
        "If your collator applies the template, only the rows that are collated go through it. In "
        "a large dataset, a rare chat whose turns are in the wrong order can be missed.",
    ),
    example=Example(
        """
          from transformers import DataCollatorForSeq2Seq
          from grader import kit

          tokenizer = kit.small_chat_tokenizer()
          dataset = [{"messages": chat} for chat in kit.chats(24, SEED)]
        - dataset[17]["messages"][1]["content"] = [{"type": "text", "text": "Stop the fan."}]
        + dataset[17]["messages"][1]["content"] = "Stop the fan."

          def collator(rows):
              chats = [row["messages"] for row in rows]
              encoded = tokenizer.apply_chat_template(chats, return_dict=True)
              rows = [{"input_ids": ids, "labels": ids} for ids in encoded["input_ids"]]
              return DataCollatorForSeq2Seq(tokenizer)(rows)

          model = kit.small_llama(tokenizer)
        """
    ),
)

_CHATML = """\
# Best, load the model's instruct version instead. To teach a base model ChatML:
tokenizer.chat_template = (
    "{% for turn in messages %}{{ '<|im_start|>' + turn.role + '\\n' + turn.content + eos_token }}"
    "{% endfor %}{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"
)"""
_JOIN_PARTS = """\
def as_text(content):
    return content if isinstance(content, str) else "".join(p.get("text") or "" for p in content)
row[{0!r}] = [{{**turn, "content": as_text(turn["content"])}} for turn in row[{0!r}]]"""
_MERGE_NEIGHBOURS = """\
merged = []
for turn in row[{0!r}]:
    role = {1}
    if merged and merged[-1]["role"] == role:
        merged[-1]["content"] += "\\n\\n" + turn["content"]
    else:
        merged.append({{**turn, "role": role}})
row[{0!r}] = merged"""


def _raised_by_a_template(error: BaseException) -> bool:
    """`apply_chat_template` also tokenizes and loads pictures, which may fail on sound turns."""
    frames = [frame for frame in extract_tb(error.__traceback__) if not frame.name.startswith("<")]
    calls = [place for place, frame in enumerate(frames) if frame.name == "apply_chat_template"]
    if not calls:
        return False
    inside = frames[calls[-1] + 1 :]
    return not inside or "chat_template" in Path(inside[0].filename).name


def _why(exam: Exam, chats: Chats, name: str, turns: Any) -> tuple[str, Fix] | None:
    if isinstance(turns, str):
        with suppress(ValueError):
            if is_turns(json.loads(turns)):
                change = f"import json\nrow[{name!r}] = json.loads(row[{name!r}])"
                return f"`{name}` is a string of JSON, not a list of turns", on_raw_rows(
                    exam, change=change
                )
    if not is_turns(turns):
        return None
    for turn in turns:
        if not isinstance(turn, Mapping) or not {"role", "content"} <= turn.keys():
            fix = Fix(upstream='# Write each turn as {"role": ..., "content": ...}')
            return f"a turn has the keys {listed(turn)}, not `role` and `content`", fix
        if isinstance(turn["content"], list):
            why = "a turn's `content` is a list of parts, and this template takes only text"
            return why, on_raw_rows(exam, change=_JOIN_PARTS.format(name))
        if not isinstance(turn["content"], str):
            keep = f'all(isinstance(turn["content"], str) for turn in row[{name!r}])'
            return f"a turn's `content` is {brief(turn['content'])}", on_raw_rows(exam, keep=keep)
    roles = [turn["role"] for turn in turns]
    role = 'turn["role"]'
    if "system" in roles and not _takes_system_turns(chats):
        role = f'"user" if {role} == "system" else {role}'
    order = f"the roles are {', '.join(map(str, roles[:10]))}"
    return order, on_raw_rows(exam, change=_MERGE_NEIGHBOURS.format(name, role))


def _takes_system_turns(chats: Chats) -> bool:
    try:
        turns = [{"role": role, "content": "a"} for role in ("system", "user")]
        return bool(chats.format and chats.format.render(turns))
    except Exception:  # a template is a program, and may raise anything
        return False


@CAUSE.rule(Stage.READ_FAILED)
@CAUSE.rule(Stage.COLLATE_FAILED)
def _inside_the_template(exam: Exam, failure: Failure) -> Findings:
    if CAUSE.messages[0] in str(failure.error):
        yield CAUSE.finding(
            "`apply_chat_template` is called, but `tokenizer.chat_template` is `None`. A base "
            "model has never been taught a format for turns.",
            Fix(setup=_CHATML),
        )
        return
    if not failure.bad or not _raised_by_a_template(failure.error):
        return
    chats, number = Chats.of(exam), failure.bad[0]
    row = failure.rows.get(number) or chats.raw(number)
    reasons = (_why(exam, chats, name, value) for name, value in row.items())
    if found := next(filter(None, reasons), None):
        message = (
            f"The chat template raises on {name_rows(failure.bad)}. In row {number}, {found[0]}."
        )
        yield CAUSE.finding(message, found[1], rows=failure.bad)
