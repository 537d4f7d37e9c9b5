"""Fixes that several causes in chats share."""

from grader.diagnosis.exam import Exam
from grader.diagnosis.fix import Fix
from grader.diagnosis.inputs.chats import Chats
from grader.diagnosis.inputs.tokens import IDS
from grader.diagnosis.probes import trl_trainer

LESSON = "10_chat"
_PARTS = ("prompt", "chosen")

_RELABEL = """\
# Train each answer, from its header up to and including the token that ends it.
header, closers = {header}, {closers}  # {spelled}
batch["labels"] = torch.full_like(batch["input_ids"], -100)
for ids, labels in zip(batch["input_ids"].tolist(), batch["labels"]):
    answering = False
    for at, token in enumerate(ids):
        if answering:
            labels[at] = token
            answering = token not in closers
        if ids[max(0, at + 1 - len(header)) : at + 1] == header:
            answering = True"""


def relabel(chats: Chats) -> Fix:
    """Labels made afresh from the ids, whatever went wrong where they were first made."""
    chat = next(chat for chat in chats.all if chat.answers)
    answer, closers = chat.answers[0], chat.format.closers
    if not closers:
        return Fix(upstream="# Make each answer a target, from its first token to its last.")
    header = chat.ids[answer.header : answer.start].tolist()
    while len(header) > 1 and chat.pieces[answer.header + len(header) - 2].isspace():
        header.pop()  # white space that belongs to this answer alone
    spelled = f"{chat.spelled(answer.header, answer.header + len(header))}, "
    spelled += repr(chat.format.tokenizer.decode(closers))
    return Fix(batch=_RELABEL.format(header=header, closers=closers, spelled=spelled))


def on_raw_rows(exam: Exam, *, change: str = "", keep: str = "") -> Fix:
    """Change each raw `row`, or keep some. If they have been tokenized, that belongs upstream."""
    if not (IDS in exam.example or any(trl_trainer.ids_of(exam.example, p) for p in _PARTS)):
        return Fix(row=change, keep=keep)
    name = trl_trainer.method(exam.pipeline.trainer)
    code = f"dataset = dataset.filter(lambda row: {keep})"
    if change:
        body = change.replace("\n", "\n    ")
        code = f"def repaired(row):\n    {body}\n    return row\n\ndataset = dataset.map(repaired)"
    where = f"you pass it to {name}Trainer" if name else "it is tokenized"
    return Fix(upstream=f"# On the raw dataset, before {where}:\n{code}")


def raw_columns(chats: Chats) -> list[str]:
    return (chats.turns.columns if chats.turns else []) or ["messages"]


def more_room(exam: Exam) -> Fix:
    trainer = exam.pipeline.trainer
    if not trl_trainer.method(trainer):
        return Fix(upstream="# Where you tokenize, raise `max_length`, or drop whole exchanges.")
    if trl_trainer.option(trainer, "packing"):
        setting = f"max_length={4 * trainer.args.max_length}", "or more, to hold the longest chat"
    else:
        setting = "max_length=None", "or as much as memory allows"
    return Fix(upstream=trl_trainer.config_with(trainer, *setting))
