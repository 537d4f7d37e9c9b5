"""Templates know the roles `system`, `user` and `assistant`.

Given ShareGPT's `human` and `gpt`, they print, drop or refuse the turn, and the model never sees an
answer under its own header.
"""

from collections.abc import Iterable
from typing import Any

from grader.diagnosis.cause import Cause, Example, Finding, Findings, Stage
from grader.diagnosis.causes.chat._cures import LESSON, on_raw_rows, raw_columns
from grader.diagnosis.exam import Exam, Failure
from grader.diagnosis.inputs.chats import Chats
from grader.diagnosis.probes.chat_format import ASSISTANT_NAMES, USER_NAMES
from grader.diagnosis.probes.conversation import Conversation
from grader.diagnosis.probes.turns import STANDARD_ROLES
from grader.diagnosis.wording import listed, name_rows

CAUSE = Cause(
    "unknown-roles",
    "The turns have roles that the template doesn't know",
    lesson=LESSON,
    cure="Give each turn a `role` of `system`, `user` or `assistant`, and a `content`.",
    rank=102,
    explains=(
        "no-answer",
        "answers-truncated",
        "all-labels-masked",
        "eos-missing",
        "eos-masked",
        "mask-misplaced",
        "foreign-chat-format",
        "turn-not-rendered",
        "missing-values",
        "answer-not-alone",
        "prompts-differ",
        "pairs-identical",
        "prompt-seam",
        "no-gradient",
        "loss-not-finite",
    ),
    symptoms=("A chat model ignores what it was fine-tuned on",),
    example=Example(
        """
          from transformers import DataCollatorForSeq2Seq
          from grader import kit

          tokenizer = kit.small_chat_tokenizer()
        - names = {"system": "system", "user": "human", "assistant": "gpt"}
        + names = {"system": "system", "user": "user", "assistant": "assistant"}
          chats = [[{**t, "role": names[t["role"]]} for t in chat] for chat in kit.chats(24, SEED)]
          dataset = [{"messages": chat} for chat in chats]

          def collator(rows):
              chats = [row["messages"] for row in rows]
              encoded = tokenizer.apply_chat_template(chats, return_dict=True)
              rows = [{"input_ids": ids, "labels": ids} for ids in encoded["input_ids"]]
              return DataCollatorForSeq2Seq(tokenizer)(rows)

          model = kit.small_llama(tokenizer)
        """,
        silent=True,
    ),
)


def _meant(role: Any) -> str | None:
    name = str(role).strip().lower()
    if name in STANDARD_ROLES:
        return name
    return "user" if name in USER_NAMES else "assistant" if name in ASSISTANT_NAMES else None


def _renaming(
    exam: Exam, chats: Chats, roles: Iterable[Any], rows: list[int], effect: str, **more: Any
) -> Finding:
    names = {role: _meant(role) or "user" for role in roles}
    guessed = [role for role in names if _meant(role) is None]
    change = f"roles = {names!r}"
    if guessed:
        change = f"# Check who is meant by each of these.\n{change}"
    for column in raw_columns(chats):
        first = chats.raw(rows[0]).get(column) or [{}]
        role, turn = 'turn["role"]', '{**turn, "role": ROLE}'
        if "from" in first[0]:
            role, turn = 'turn["from"]', '{"role": ROLE, "content": turn["value"]}'
        renamed = turn.replace("ROLE", f"roles.get({role}, {role})")
        change += f"\nrow[{column!r}] = [{renamed} for turn in row[{column!r}]]"
    message = f"In {name_rows(rows)}, turns have the role {listed(names)}. {effect}"
    return CAUSE.finding(message, on_raw_rows(exam, change=change), rows=rows, **more)


def _rows_of(roles: dict[Any, list[int]]) -> list[int]:
    return sorted({row for rows in roles.values() for row in rows})


@CAUSE.rule(Stage.COLLATE_FAILED, reads=Chats)
def _refused(exam: Exam, failure: Failure, chats: Chats) -> Findings:
    strange = chats.turns.strange_roles if chats.turns else {}
    from_template = type(failure.error).__module__.startswith("jinja2")
    if from_template and failure.bad and set(failure.bad) <= set(_rows_of(strange)):
        effect = "The template refuses them: it wants a `role` of `user` or `assistant`."
        yield _renaming(exam, chats, strange, _rows_of(strange), effect)


def _ends_by_itself(chats: Chats, chat: Conversation) -> bool:
    return len(chat.ids) != chats.limit or not chat.words[-2:].all()


@CAUSE.rule(Stage.CONTENT, reads=Chats)
def _in_the_text(exam: Exam, chats: Chats) -> Findings:
    """Raw roles count only if they show in the ids: a collator may well rename them."""
    strange = chats.turns.strange_roles if chats.turns and chats.turns.columns else {}
    suspects = set(_rows_of(strange))
    unanswered = set(chats.turns.without_answers) & suspects if chats.turns and suspects else set()
    harmed = [
        chat
        for chat in chats.sequences
        if chat.has_strange_roles
        or (chat.number in unanswered and not chat.answers and _ends_by_itself(chats, chat))
    ]
    if not harmed or chats.format is None:
        return
    pattern = chats.format.strange_header
    printed = {role for chat in harmed for role in pattern.findall(chat.text)}
    marks = [at for start, stop in harmed[0].spans(pattern) for at in range(start, stop)]
    effect = (
        f"The model was taught to answer after `{chats.format.header_text}`, and is asked that way "
        "later. What it learns under another header is lost on it, and nothing raises."
    )
    rows = sorted({*suspects, *(chat.number for chat in harmed)})
    evidence = harmed[0].picture(marks)
    yield _renaming(
        exam, chats, strange or sorted(printed), rows, effect, severity="warning", evidence=evidence
    )
