"""Three pipelines from a table to a batch: for classes, for replies and for tags."""

from grader.checks.lessons.lesson_09.stages import Wanted, examine, visits
from grader.checks.registry import exercise
from grader.checks.trial import Trial

_KEEP_THE_START = (
    "A row is its text's tokens, with the special ones, cut only at the model's limit."
)


def _wrong_class(seen: int, expected: int) -> tuple[str, str, str]:
    return (
        "wrong-class-numbers",
        "A row has the number of another class.",
        "Nothing would raise, and the loss would fall. But the model has its own numbering.",
    )


@exercise(
    "09.1",
    title="The classifier",
    points=3,
    answer="prepare_topics",
    hints=(
        "For seeds 0, 1 and 2, print `table.to_pandas()` and `model.config`. Read every row, "
        "and compare the topics and the longest text with what the config says.",
        "Some rows are empty or blank, topics differ in case and spaces, and other columns come "
        "and go. The model numbers its classes its own way, and reads less than the tokenizer's "
        "512 tokens.",
        "`filter` first. Look up `topic.strip().lower()` in `model.config.label2id`, pass "
        "`max_length=model.config.max_position_embeddings`, and remove `table.column_names`.",
    ),
    why="Your pipeline asks the model for its limit and its numbering, and assumes nothing about "
    "the table that it hasn't checked. So it will survive the next table too.",
)
def _classifier(trial: Trial) -> None:
    for visit in visits(trial, "09.1"):
        _, tokenizer, model = visit.case.arguments
        sound, config = visit.case.sound, model.config
        texts = [row["text"] for row in sound]
        ids = tokenizer(texts, truncation=True, max_length=config.max_position_embeddings)
        labels = [config.label2id[row["topic"]] for row in sound]
        examine(trial, visit, Wanted(ids["input_ids"], labels, _wrong_class, _KEEP_THE_START))


def _wrong_target(seen: int, expected: int) -> tuple[str, str, str]:
    if expected == -100:
        return (
            "prompt-in-labels",
            "A token of the prompt has a label.",
            "The prompt was never masked, the collator made new labels, or they are shifted.",
        )
    if seen == -100:
        return (
            "labels-erased",
            "A token of the reply, or its EOS, has no label.",
            "Labels were switched off by token id, or by a count that no longer fits the row.",
        )
    return "labels-changed", "A label is not the token above it.", "The model shifts labels itself."


@exercise(
    "09.2",
    title="The reply writer",
    points=3,
    answer="prepare_replies",
    hints=(
        "For seeds 0, 1 and 2, read the replies, and print `tokenizer.pad_token_id` beside the "
        "model's `vocab_size`. Then draw a batch, and read the label under each token.",
        "A reply may be missing, or end in EOS already. The pad token may be missing, or unknown "
        "to the model. And this collator makes labels of its own, whatever the rows hold.",
        "Tokenize prompt and reply apart, after `removesuffix(tokenizer.eos_token)`. Join ids and "
        "labels, and keep `[-limit:]` of both. `DataCollatorForSeq2Seq` keeps your labels, and "
        "EOS is a pad token that every one of these models knows.",
    ),
    why="The labels are made once, beside the ids, and cut with them. The collator only pads, so "
    "it no longer matters which token it pads with, as long as the model knows it.",
)
def _reply_writer(trial: Trial) -> None:
    rule = "A row is the prompt, the reply and EOS. One that is too long loses its start."
    for visit in visits(trial, "09.2"):
        _, tokenizer, model = visit.case.arguments
        limit, ids, labels = model.config.max_position_embeddings, [], []
        for row in visit.case.sound:
            prompt, reply = tokenizer([row["prompt"], row["reply"] + tokenizer.eos_token]).input_ids
            ids.append((prompt + reply)[-limit:])
            labels.append(([-100] * len(prompt) + reply)[-limit:])
        examine(trial, visit, Wanted(ids, labels, _wrong_target, rule))


def _wrong_tag(seen: int, expected: int) -> tuple[str, str, str]:
    if -100 in (seen, expected):
        return (
            "labels-misaligned",
            "The labels don't sit on the first token of each word, and only there.",
            "Something assumes how many tokens a word has, or which special tokens a row has.",
        )
    return (
        "wrong-tag",
        "A word has the wrong tag.",
        "The tags have slipped by a word, or their numbers are not this model's.",
    )


@exercise(
    "09.3",
    title="The tagger",
    points=3,
    answer="prepare_tags",
    hints=(
        "For seeds 0, 1 and 2, print each row's number of words, of tags and of tokens. Look at "
        "what a tag is, and at which special tokens this tokenizer adds.",
        "A word may have one token, several or none, and not every tokenizer starts a row with a "
        "special token. Tags come as names or as numbers, and a row may have too few or too many.",
        "`filter` on the two lengths, and look names up in `model.config.label2id`. Tokenize "
        "with the model's limit, then walk `word_ids()`: a label where the word changes, -100 "
        "elsewhere. `DataCollatorForTokenClassification` pads such labels.",
    ),
    why="`word_ids()` reports what this tokenizer really did, truncation included, so nothing "
    "in your code depends on which tokenizer it is.",
)
def _tagger(trial: Trial) -> None:
    for visit in visits(trial, "09.3"):
        _, tokenizer, model = visit.case.arguments
        sound, limit = visit.case.sound, model.config.max_position_embeddings
        words = [row["words"] for row in sound]
        encoded = tokenizer(words, is_split_into_words=True, truncation=True, max_length=limit)
        labels = [[-100] * len(ids) for ids in encoded["input_ids"]]
        for index, row in enumerate(sound):
            for word, tag in enumerate(row["tags"]):
                if span := encoded.word_to_tokens(index, word):
                    labels[index][span.start] = tag
        examine(trial, visit, Wanted(encoded["input_ids"], labels, _wrong_tag, _KEEP_THE_START))
