"""Tags on the first piece of each word."""

from collections.abc import Sequence
from typing import Any

from grader import kit
from grader.checks import expect, silent
from grader.checks.registry import exercise
from grader.checks.silent import IGNORED
from grader.checks.trial import Mistake, Trial
from grader.display.batch import Picture, draw

# Both BERT and T5 cut these into several pieces.
LONG_ITEMS = ("ukulele", "rucksack")
LONG_CITIES = ("Aberystwyth", "Besançon")


def _tagged_words(trial: Trial, messages: int) -> tuple[list[str], list[int]]:
    """Messages end to end, each under a heading whose words the tokenizer splits."""
    words, tags = [], []
    for message in kit.messages(messages, trial.seed()):
        item, city = trial.rng.choice(LONG_ITEMS), trial.rng.choice(LONG_CITIES)
        words += [item, "to", city, ":", *message.words]
        tags += [*map(kit.TAGS.index, ("B-ITEM", "O", "B-CITY", "O")), *message.tags]
    return words, tags


def _tags_on_first_pieces(
    rows: list[dict[str, list[int]]],
    index: int,
    word_ids: Sequence[int | None],
    tags: list[int],
    tokenizer: Any,
) -> None:
    """Row `index` has each word's tag on its first piece, and -100 on everything else."""
    labels = rows[index]["labels"]

    def picture(position: int) -> Picture:
        return draw(rows, tokenizer, mark=[(index, position)], label_names=kit.TAGS)

    def name(label: int) -> str:
        return f"`{kit.TAGS[label]}`" if 0 <= label < len(kit.TAGS) else str(label)

    silent.one_label_each(
        rows[index],
        tokenizer,
        lambda: kit.tiny_bert("tagging", num_labels=len(kit.TAGS), vocab_size=len(tokenizer)),
        kit.TAGS,
    )
    previous = [None, *word_ids]
    wanted = [
        IGNORED if word is None or word == before else tags[word]
        for word, before in zip(word_ids, previous, strict=False)
    ]
    wrong = [p for p, label in enumerate(labels) if label != wanted[p]]
    if not wrong:
        return
    on_words = [p for p in wrong if wanted[p] != IGNORED]
    position = (on_words or wrong)[0]
    if on_words and all(labels[p] == IGNORED for p in on_words) and wrong == on_words:
        slug, headline = "tag-missing", "A word has no tag."
        why = (
            "The first word has the number 0, which Python counts as false. Test `is None`."
            if {word_ids[p] for p in wrong} == {0}
            else "Every word needs its tag, in every row that holds the word's first piece."
        )
    elif on_words:
        slug, headline = "labels-misaligned", "A word doesn't have its own tag."
        why = "The tags have slipped against the tokens. A word's first piece gets `tags[word]`, "
        why += "where `word` is the word's number, not the token's position."
    elif word_ids[position] is None:
        slug, headline = "special-token-tagged", "A special token has a tag."
        why = "It belongs to no word. Even `O` is a tag, which the loss counts."
    else:
        slug, headline = "later-piece-tagged", "A later piece of a word has a tag."
        why = "That word would count once for each piece, and a repeated `B-` starts a new name."
    token = tokenizer.convert_ids_to_tokens(rows[index]["input_ids"][position])
    raise Mistake(
        slug,
        headline,
        seen=f"{name(labels[position])} on `{token}`, at row {index}, position {position}",
        expected=name(wanted[position]),
        suggests=why,
        picture=picture(position),
    )


@exercise(
    "06.1",
    title="One label for each token",
    points=3,
    answer="encode_words",
    hints=(
        "Print `encoded.tokens()` and `encoded.word_ids()` side by side. What marks a special "
        "token, and what marks the second piece of a word?",
        "A token gets a tag only if it has a word, and that word isn't the previous token's. The "
        "word's number is also the index of its tag.",
        "Loop over `encoded.word_ids()`, remembering the previous value. Append -100 if the value "
        "`is None` or repeats, and `tags[word]` otherwise.",
    ),
    why="Each tag is tied to its word, whatever the tokenizer's special tokens are and however it "
    "spells its pieces. Each word counts once in the loss.",
)
def _one_for_each_token(trial: Trial) -> None:
    for name, tokenizer in {"BERT": kit.bert_tokenizer(), "T5": kit.t5_tokenizer()}.items():
        words, tags = _tagged_words(trial, 2)
        encoded = tokenizer(words, is_split_into_words=True)
        try:
            row = silent.flat_row(trial.call(words, tags, tokenizer))
            expect.same_rows([row["input_ids"]], [encoded["input_ids"]], tokenizer)
            _tags_on_first_pieces([row], 0, encoded.word_ids(), tags, tokenizer)
        except Mistake as mistake:
            if name == "T5":
                mistake.headline = f"Right with BERT's tokenizer, but not T5's. {mistake.headline}"
            raise
        trial.picture = trial.picture or draw(
            row, tokenizer, title="Your row", label_names=kit.TAGS
        )


@exercise(
    "06.6",
    title="Tags in windows",
    points=3,
    answer="tag_windows",
    hints=(
        "Run the check, and follow the tags along its picture. Where do they first slip? And "
        "which word's tag does the second window begin with?",
        "It is the fault of exercise 06.1 again, and each window starts the tags from the top "
        "besides. Every window has word ids of its own, which count from the start of the text.",
        "`encoded.word_ids(index)` gives them for window `index`. Build each window's labels from "
        "those, as you did for a single row.",
    ),
    why="Each window asks the tokenizer which words it holds, so the tags stay on their words "
    "wherever the cuts fall, and no part of the text is lost.",
)
def _tags_in_windows(trial: Trial) -> None:
    tokenizer = kit.bert_tokenizer()
    words, tags = _tagged_words(trial, 3)
    limit, stride = trial.rng.randint(12, 16), trial.rng.randint(2, 4)
    encoded = tokenizer(
        words,
        is_split_into_words=True,
        truncation=True,
        max_length=limit,
        stride=stride,
        return_overflowing_tokens=True,
    )
    returned = trial.call(words, tags, tokenizer, limit, stride)
    expect.kind(returned, list | tuple, "a list with a row for each window")
    rows = [silent.flat_row(row) for row in returned]
    ids = [row["input_ids"] for row in rows]
    if len(ids) == 1:
        raise Mistake(
            "rows-dropped",
            "There is only one window.",
            expected=f"{len(encoded['input_ids'])}, with `max_length={limit}, stride={stride}`",
            suggests="`return` may be inside the loop, or the rest of the text was cut off.",
        )
    whole = tokenizer(words, is_split_into_words=True)["input_ids"]
    if [token for row in ids for token in row[1:-1]] == whole[1:-1]:
        raise Mistake(
            "stride-ignored",
            "The windows don't overlap.",
            expected=f"each window opening with the last {stride} tokens of the one before",
            suggests="`stride` isn't passed on to the tokenizer.",
            picture=draw(rows, tokenizer, label_names=kit.TAGS),
        )
    expect.same_rows(ids, encoded["input_ids"], tokenizer)
    trial.picture = draw(rows, tokenizer, title="Your windows", label_names=kit.TAGS)
    for index, row in enumerate(rows):
        word_ids = encoded.word_ids(index)
        # A window may open in the middle of a word. That piece may go with or without the tag.
        cut = encoded.word_ids(index - 1)[-stride - 2] if index else None
        spared = cut if row["labels"][1:2] == [IGNORED] else None
        known = [IGNORED if word == spared else tag for word, tag in enumerate(tags)]
        _tags_on_first_pieces(rows, index, word_ids, known, tokenizer)
