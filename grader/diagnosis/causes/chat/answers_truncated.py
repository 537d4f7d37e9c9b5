"""Truncation cuts a chat from its end, which is where the answers are.

A row that ends before its answer teaches only the prompt, and one that ends inside it teaches the
model not to stop.
"""

from grader.diagnosis.cause import Cause, Example, Findings, Stage
from grader.diagnosis.causes.chat._cures import LESSON, more_room
from grader.diagnosis.exam import Exam
from grader.diagnosis.fix import Fix
from grader.diagnosis.inputs.chats import NOTABLE_SHARE, Chats, share
from grader.diagnosis.inputs.tokens import MIN_ROWS, Line, Tokens
from grader.diagnosis.probes import trl_trainer
from grader.diagnosis.probes.conversation import Conversation
from grader.diagnosis.probes.turns import whole_chats
from grader.diagnosis.tasks import CAUSAL, SEQ2SEQ
from grader.display.style import Picture
from grader.display.transcript import transcript

CAUSE = Cause(
    "answers-truncated",
    "The answers are cut off",
    lesson=LESSON,
    cure="Raise `max_length`, or shorten long chats by whole exchanges.",
    rank=314,
    explains=("all-labels-masked", "eos-missing", "eos-masked", "loss-not-finite", "no-gradient"),
    symptoms=("The model never stops generating", "A chat model ignores what it was fine-tuned on"),
    example=Example(
        """
          from transformers import DataCollatorForSeq2Seq
          from grader import kit

          tokenizer = kit.small_chat_tokenizer()
          template = tokenizer.apply_chat_template

          def encode(chat):
        -     row = template(chat, truncation=True, max_length=24, return_dict=True)
        +     row = template(chat, truncation=True, max_length=128, return_dict=True)
              return {**row, "labels": row["input_ids"]}

          dataset = [encode(chat) for chat in kit.chats(24, SEED)]
          collator = DataCollatorForSeq2Seq(tokenizer)
          model = kit.small_llama(tokenizer)
        """,
        silent=True,
    ),
)


def _keeps_an_answer(chat: Conversation) -> bool:
    """A whole one, and one that is trained: an answer inside the prompt teaches nothing."""
    return any(a.closed and chat.trained[a.start : a.stop + 1].any() for a in chat.answers)


def _with_what_was_lost(chats: Chats, chat: Conversation) -> Picture:
    for turns in whole_chats(chats.raw(chat.number))[:1]:
        try:
            ids = chat.format.tokenizer.encode(chat.format.render(turns), add_special_tokens=False)
        except Exception:  # the pipeline prepares these turns in a way of its own
            break
        if ids[: len(chat.ids)] == chat.ids.tolist():
            trained = chat.trained.tolist() + [False] * (len(ids) - len(chat.ids))
            title = f"Row {chat.number}, and where it is cut"
            return transcript(
                ids, chat.format.tokenizer, trained=trained, cut=len(chat.ids), title=title
            )
    return chat.picture()


@CAUSE.rule(Stage.CONTENT, reads=Chats)
def _cut_at_the_end(exam: Exam, chats: Chats) -> Findings:
    unanswered = set(chats.turns.without_answers) if chats.turns else set()
    cut = [chat for chat in chats.whole if chats.is_cut(chat) and chat.number not in unanswered]
    if not cut:
        return
    ruined = [chat for chat in cut if not _keeps_an_answer(chat)]
    serious = share(ruined, chats.whole) >= NOTABLE_SHARE or share(cut, chats.whole) > 0.5
    tried = len(chats.whole)
    message = f"Of the {tried:,} chats tried, {len(cut):,} are cut at {chats.limit:,} tokens. "
    if ruined:
        early = sum(all(answer.empty for answer in chat.answers) for chat in ruined)
        message += (
            f"That leaves {len(ruined):,} with no whole answer to learn from: {early:,} end before "
            f"any answer begins, and {len(ruined) - early:,} before it ends, which teaches the "
            "model never to stop."
        )
    else:
        message += "Each keeps a whole answer, and loses its later turns."
    shown = ruined or cut
    yield CAUSE.finding(
        message,
        more_room(exam),
        "warning" if serious else "advice",
        rows=[chat.number for chat in shown],
        evidence=_with_what_was_lost(chats, shown[0]),
    )


@CAUSE.rule(Stage.CONTENT, reads=Chats)
def _cut_at_the_start(exam: Exam, chats: Chats) -> Findings:
    if trl_trainer.option(exam.pipeline.trainer, "truncation_mode") != "keep_end":
        return
    unasked = [c for c in chats.labelled if not c.starts_whole and not len(c.user_words)]
    if share(unasked, chats.labelled) >= NOTABLE_SHARE:
        yield CAUSE.finding(
            f'`truncation_mode="keep_end"` leaves {len(unasked):,} of the {len(chats.labelled):,} '
            "chats tried without the start of any question. The model learns to answer what it "
            "wasn't asked.",
            more_room(exam),
            "warning",
            **chats.about(unasked),
        )


def _goes_on(exam: Exam, line: Line, target: str) -> bool:
    """Whether the row still holds, beside its ids, a longer text that begins as its target does."""
    texts = [v for v in Chats.of(exam).raw(line.number).values() if isinstance(v, str)]
    kept, *whole = ("".join(text.split()).casefold() for text in (target, *texts))
    return bool(kept) and kept not in whole and any(text.startswith(kept) for text in whole)


@CAUSE.rule(Stage.CONTENT, reads=Tokens, tasks=(CAUSAL, SEQ2SEQ))
def _cut_in_plain_text(exam: Exam, tokens: Tokens) -> Findings:
    texts, causal, trained = tokens.wording("labels"), tokens.task is CAUSAL, set(tokens.trained)
    # Where nothing is masked, a row is a document, and may be cut anywhere.
    lines = [
        x for x in texts if x in trained and not (causal and len(x.targets) + 2 > x.real.sum())
    ]
    if len(lines) < MIN_ROWS or Chats.of(exam).all:
        return
    sizes = {line: len(line.tokens if causal else line.targets) for line in lines}
    limit = max(sizes.values())

    def finished(line: Line) -> bool:
        # A tokenizer puts a target's end token back after the cut, so only the wording shows it.
        return tokens.learns_to_stop(line) if causal else texts[line].rstrip()[-1:] in ".!?"

    shorter = [line for line in lines if sizes[line] < limit]
    cut = [line for line in lines if sizes[line] == limit and not finished(line)]
    if not (shorter and all(map(finished, shorter))):
        cut = [line for line in cut if not causal and _goes_on(exam, line, texts[line])]
    if len(cut) > len(lines) / 2:
        yield CAUSE.finding(
            f"Of the {len(lines):,} rows read, {len(cut):,} are cut at {limit:,} tokens, before "
            f"their target is finished. Row {cut[0].number} ends with {texts[cut[0]][-40:]!r}. The "
            f"model learns {'never to stop' if causal else 'to stop in the middle'}.",
            Fix(upstream="# Where you tokenize, raise `max_length` until the targets fit."),
            "warning",
            **tokens.about(cut),
        )
