"""A template is for one whole chat.

Applied to text that has been through it, or to a prompt and its answer apart, it writes headers and
system turns where none belong.
"""

from grader.diagnosis.cause import Cause, Example, Findings, Stage
from grader.diagnosis.causes.chat._cures import LESSON
from grader.diagnosis.exam import Exam
from grader.diagnosis.fix import Fix
from grader.diagnosis.inputs.chats import Chats
from grader.diagnosis.probes.conversation import Conversation

CAUSE = Cause(
    "templated-twice",
    "A turn holds a header of its own",
    lesson=LESSON,
    cure="Keep plain text in `content`, and apply the template once, to the whole chat.",
    rank=305,
    explains=(
        "no-answer",
        "mask-misplaced",
        "end-of-turn-missing",
        "dangling-header",
        "double-special-tokens",
    ),
    symptoms=("A chat model writes headers in its replies",),
    example=Example(
        """
          from transformers import DataCollatorForSeq2Seq
          from grader import kit

          tokenizer = kit.small_chat_tokenizer()
          template = tokenizer.apply_chat_template

          def encode(chat):
              prompt = template(chat[:-1], add_generation_prompt=True, return_dict=False)
        -     ids = prompt + template(chat[-1:], return_dict=False)
        +     ids = template(chat, return_dict=False)
              return {"input_ids": ids, "labels": [-100] * len(prompt) + ids[len(prompt) :]}

          dataset = [encode(chat) for chat in kit.chats(24, SEED)]
          collator = DataCollatorForSeq2Seq(tokenizer)
          model = kit.small_llama(tokenizer)
        """,
        silent=True,
    ),
)


def _inner_header(chat: Conversation) -> int | None:
    """Where a header, or a whole new chat, begins in place of a turn's content."""
    format = chat.format
    if not format.closers:
        return None  # headers are plain words here, which anyone might say
    for header in (format.header, format.user_header):
        for outer in header.finditer(chat.text):
            rest = chat.text[outer.end() :].lstrip()
            at = chat.position(len(chat.text) - len(rest))
            inner = (
                format.header.match(rest) or format.opening.match(rest) or format.bos.match(rest)
            )
            if inner and chat.ids[at] not in format.closers:
                return at
    return None


def _new_start(chat: Conversation) -> int | None:
    """Where the first answer is preceded by a second beginning of the chat."""
    if not chat.answers or not len(chat.user_words):
        return None
    between = slice(chat.user_words[0], chat.answers[0].header)
    restart = chat.format.restart.search("".join(chat.pieces[between]))
    offset = len("".join(chat.pieces[: between.start]))
    return chat.position(offset + restart.start()) if restart else None


@CAUSE.rule(Stage.CONTENT, reads=Chats)
def _header_in_a_turn(exam: Exam, chats: Chats) -> Findings:
    whole = [chat for chat in chats.all if chat.starts_whole and not chats.in_blocks]
    found = {chat: at for chat in whole if (at := _inner_header(chat) or _new_start(chat))}
    if found:
        chat, at = next(iter(found.items()))
        yield CAUSE.finding(
            f"In row {chat.number}, the template starts afresh in the middle of an exchange, with "
            f"{chat.spelled(at, at + 3)}. Either a turn's `content` has been through the template "
            "already, or prompt and answer went through it apart. No real chat looks like that.",
            Fix(
                upstream="# Keep plain text in each turn, and apply the template once:\n"
                "text = tokenizer.apply_chat_template(prompt + answer, tokenize=False)"
            ),
            "warning",
            **chats.about(list(found), [at, at + 1]),
        )
