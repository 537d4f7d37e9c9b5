"""A chat without an assistant's turn teaches no answer. An empty answer is worse: it teaches the
model to say nothing. So does a transcript that cleaning has left no word of.
"""

from grader.diagnosis.cause import Cause, Example, Findings, Severity, Stage
from grader.diagnosis.causes.chat._cures import LESSON, on_raw_rows, raw_columns
from grader.diagnosis.exam import Exam
from grader.diagnosis.fix import Fix
from grader.diagnosis.inputs._transcripts import Targets, Transcripts
from grader.diagnosis.inputs.chats import NOTABLE_SHARE, Chats
from grader.diagnosis.inputs.pairs import Pairs
from grader.diagnosis.inputs.tokens import MIN_ROWS, Tokens
from grader.diagnosis.rows.chat import Chat
from grader.diagnosis.rows.line import Line, about
from grader.diagnosis.tasks import CAUSAL, SEQ2SEQ
from grader.diagnosis.wording import name_rows

CAUSE = Cause(
    "no-answer",
    "Some rows have no answer, or an empty one",
    lesson=LESSON,
    cure="Find where the answers were lost, or drop those rows.",
    rank=312,
    explains=(
        "all-labels-masked",
        "eos-missing",
        "loss-not-finite",
        "no-gradient",
        "whisper-prompt",
    ),
    symptoms=("A chat model's replies are empty", "A speech model learns to write nothing"),
    example=Example(
        """
          from transformers import DataCollatorForSeq2Seq
          from grader import kit

          tokenizer = kit.small_chat_tokenizer()
          dataset = [{"messages": chat} for chat in kit.chats(24, SEED)]
          for row in dataset[::3]:
              answer = row["messages"][-1]
        -     answer["content"] = answer["content"].partition(":")[2].strip()
        +     answer["content"] = answer["content"].strip()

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


# Some recordings of noise without words are added on purpose, against made-up text.
MAX_SILENT_TRANSCRIPTS = 0.2
_FIND_THEM = Fix(
    upstream="# Print one before and after you prepare it. Then drop what is truly empty:\n"
    "dataset = dataset.filter(lambda row: bool(row[column].strip()))"
)


def _says_nothing(exam: Exam, line: Line) -> bool:
    if isinstance(line, Chat) and line.answers:
        return any(a.empty and a.closed and a is not line.dangling for a in line.answers)
    unknown = {exam.vocabulary.special("unk")} - exam.vocabulary.ends
    has_targets = line.is_transcript or len(line.targets) > 0
    return (
        has_targets and unknown.isdisjoint(line.targets.tolist()) and not line.target_text.strip()
    )


def _plain_answers(tokens: Tokens) -> list[Line]:
    """Targets that reach their end. A causal row at the greatest length may have been cut."""
    trained = set(tokens.trained) if tokens.task in (CAUSAL, SEQ2SEQ) else set()
    lines = [x for x in tokens.sample if x in trained and x.targets[-1] in tokens.ends]
    longest = max((len(line.tokens) for line in lines), default=0)
    whole = [line for line in lines if tokens.task is SEQ2SEQ or 2 < len(line.tokens) < longest]
    return whole if len(lines) >= MIN_ROWS else []


def _answers(exam: Exam) -> tuple[str, list[Line]]:
    """What the answers are called in this kind of data, and the lines that hold them."""
    targets, chats, pairs = Targets.of(exam), Chats.of(exam), Pairs.of(exam)
    if pairs.present:
        # An empty rejected answer teaches something true.
        return "chosen answer", [pair.chosen for pair in pairs.all if not pair.same]
    if chats.all:
        return "assistant's turn", [chat for chat in chats.whole if chat.answers]
    if isinstance(targets, Transcripts):
        return "transcript", targets.lines
    return "target", _plain_answers(targets)


def _keep(chats: Chats, test: str) -> str:
    column = next((name for name in raw_columns(chats) if name != "prompt"), "messages")
    return test.format(turns=f'row[{column!r}] if turn["role"] == "assistant"')


@CAUSE.rule(Stage.CONTENT)
def _empty(exam: Exam) -> Findings:
    if exam.tokenizer is None or not exam.trains:
        return
    (what, lines), chats = _answers(exam), Chats.of(exam)
    if not (empty := [line for line in lines if _says_nothing(exam, line)]):
        return
    rows, fix = {line.number for line in empty}, _FIND_THEM
    severity: Severity = "warning"
    if what == "assistant's turn":
        rows.update(chats.turns.with_empty_answers if chats.turns else [])
        said = '(turn["content"] or "").strip() or turn.get("tool_calls")'
        fix = on_raw_rows(exam, keep=_keep(chats, f"all({said} for turn in {{turns}})"))
    elif what == "transcript" and len(empty) <= MAX_SILENT_TRANSCRIPTS * len(lines):
        severity = "advice"
    elif what == "target" and len(empty) < NOTABLE_SHARE * len(lines):
        return
    yield CAUSE.finding(
        f"In {name_rows(sorted(rows))}, the {what} is empty, so the model learns to say nothing. "
        "If there were words, they were lost before the row was tokenized.",
        fix,
        severity,
        **about(empty) | {"rows": sorted(rows)},
    )


@CAUSE.rule(Stage.CONTENT, reads=Chats)
def _absent(exam: Exam, chats: Chats) -> Findings:
    stored = set(chats.turns.without_answers) if chats.turns else set()
    silent = [
        chat
        for chat in chats.whole
        if all(answer.empty and not answer.closed for answer in chat.answers)
        and (chat.number in stored or not chats.is_cut(chat))
    ]
    if silent and not chats.only_prompts:
        confirmed = stored if silent[0].number in stored else set()
        rows = sorted({*confirmed, *(chat.number for chat in silent)})
        yield CAUSE.finding(
            f"The assistant says nothing in {name_rows(rows)}, so there is no answer to learn.",
            on_raw_rows(exam, keep=_keep(chats, "any(True for turn in {turns})")),
            "warning",
            **about(silent) | {"rows": rows},
        )
