"""Labels that don't line up."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any

import torch
from datasets import Dataset

import grader
from grader import kit
from grader.checks import expect, silent
from grader.checks.registry import exercise
from grader.checks.silent import IGNORED
from grader.checks.trial import Mistake, Trial
from grader.display.batch import Picture, draw
from grader.display.columns import describe, plain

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
    "06.2",
    title="Targets without padding",
    points=2,
    answer="summary_loader",
    hints=(
        "Show one of your batches. What fills the short rows of `labels`, and which line put it "
        "there?",
        "`padding=True` pads the targets with the pad id, and no collator takes that back. Leave "
        "the rows ragged, and let a collator pad the labels to a width of their own.",
        "Remove `padding=True`, and use `DataCollatorForSeq2Seq(tokenizer)` from `transformers`.",
    ),
    why="The inputs are padded with the pad token and the targets with -100, each to their own "
    "width. The loss now counts only the summaries.",
)
def _targets_without_padding(trial: Trial) -> None:
    tokenizer = kit.small_t5_tokenizer()
    size = trial.rng.choice([3, 4])
    messages = kit.messages(2 * size + 2, trial.seed())
    texts, summaries = [m.text for m in messages], [m.summary for m in messages]
    summaries[0] = " ".join(summaries[:2])  # so that the first batch's targets are ragged
    dataset = Dataset.from_dict({"text": texts, "summary": summaries})
    loader = trial.call(dataset, tokenizer, size)
    found = expect.collated(trial, loader, tokenizer)
    for batch in found:
        expect.tensors(batch, ["input_ids", "attention_mask", "labels"])
        _no_pad_targets(batch, tokenizer)
    expect.padded_epoch(found, tokenizer(texts)["input_ids"], tokenizer, size)
    for number, batch in enumerate(found):
        wanted = tokenizer(summaries[number * size : (number + 1) * size])["input_ids"]
        _targets_are(batch, wanted, tokenizer)
    trial.picture = draw(found[0], tokenizer, title="Your first batch")


def _diagnosed(batch: Mapping[str, Any], tokenizer: Any) -> AbstractContextManager[None]:
    return silent.diagnosed(
        lambda: grader.diagnose_batch(batch, kit.small_t5(tokenizer), tokenizer=tokenizer)
    )


def _no_pad_targets(batch: Mapping[str, Any], tokenizer: Any) -> None:
    padded = batch["labels"] == tokenizer.pad_token_id
    if padded.any():
        with _diagnosed(batch, tokenizer):
            raise Mistake(
                "pad-in-labels",
                "The model would be graded on the padding of its targets.",
                seen=f"{int(padded.sum())} of {padded.numel()} labels are the pad id",
                expected="-100 after the end of each summary",
                picture=draw(batch, tokenizer, mark=map(tuple, padded.nonzero().tolist())),
            )


def _targets_are(batch: Mapping[str, Any], wanted: list[list[int]], tokenizer: Any) -> None:
    labels = plain(batch["labels"])
    targets = [[label for label in row if label != IGNORED] for row in labels]
    if targets == [row[:-1] for row in wanted]:
        with _diagnosed(batch, tokenizer):
            raise Mistake(
                "eos-missing",
                "The targets have lost their EOS.",
                expected=f"each summary, then `{tokenizer.eos_token}`",
                picture=draw(batch, tokenizer),
            )
    expect.same_rows(targets, wanted, tokenizer)
    width = max(map(len, wanted))
    if labels != [row + [IGNORED] * (width - len(row)) for row in wanted]:
        raise Mistake(
            "padded-too-wide" if len(labels[0]) > width else "labels-misaligned",
            "The targets aren't padded on the right, to the batch's longest summary.",
            seen=describe(batch["labels"]),
            expected=f"{width} positions, with each summary starting at the first",
            suggests="The model writes from position 0, and pays for every padded position.",
            picture=draw(batch, tokenizer),
        )


@exercise(
    "06.3",
    title="Read the labels back",
    points=1,
    answer="decode_labels",
    hints=(
        "Which value in `labels` is not the id of any token?",
        "-100 means something to the loss and nothing to the tokenizer. It has to go before "
        "decoding, wherever in the row it stands, and the caller's `labels` must keep it.",
        "`row[row != -100]` is a new row without it, for a tensor and a NumPy array alike.",
    ),
    why="The tokenizer sees only real ids, and the labels that the loss needs are untouched.",
)
def _read_back(trial: Trial) -> None:
    cases = ((kit.small_t5_tokenizer(), False), (kit.small_gpt2_tokenizer(pad=True), True))
    for tokenizer, has_prompts in cases:
        texts = [message.summary for message in kit.messages(4, trial.seed())]
        rows = [
            [IGNORED] * (has_prompts * trial.rng.randint(1, 4)) + ids + [tokenizer.eos_token_id]
            for ids in tokenizer(texts, add_special_tokens=False)["input_ids"]
        ]
        width = max(map(len, rows)) + 1
        labels = torch.tensor([row + [IGNORED] * (width - len(row)) for row in rows])
        negative = ("ignore-index-decoded", "The tokenizer was asked for token number -100.")
        decoded = trial.call(
            labels if has_prompts else labels.numpy(), tokenizer, known={OverflowError: negative}
        )
        expect.kind(decoded, list | tuple, "a list with one string for each row")
        if list(decoded) != texts:
            raise _misread(list(decoded), texts, labels, tokenizer)


def _misread(decoded: list[Any], texts: list[str], labels: Any, tokenizer: Any) -> Mistake:
    if len(decoded) != len(texts) or not all(isinstance(text, str) for text in decoded):
        return Mistake(
            "wrong-shape",
            "There isn't one string for each row.",
            seen=describe(decoded),
            expected=describe(texts),
        )
    got, text = next(pair for pair in zip(decoded, texts, strict=True) if pair[0] != pair[1])
    if tokenizer.eos_token in got:
        slug, why = "special-tokens-kept", "`skip_special_tokens=True` leaves those out."
    elif text in got:
        slug = "filler-decoded"
        why = "-100 was replaced by an id that, for this tokenizer, is an ordinary token."
    else:
        slug, why = "text-lost", "-100 can stand before the text too, where a prompt is masked."
    return Mistake(
        slug,
        "A row doesn't read as its text.",
        seen=f"`{got!r}`",
        expected=f"`{text!r}`",
        suggests=why,
        picture=draw({"labels": labels}, tokenizer),
    )


@exercise(
    "06.4",
    title="Special tokens, once",
    points=2,
    answer="encode_once",
    hints=(
        "Run the check, and compare the rows in its picture. Which texts get two `[CLS]`, and "
        "what would the others get if the tokenizer added none?",
        "One setting can't suit both kinds of text. Either decide for each text, or make them all "
        "alike before tokenizing.",
        "`text.startswith(tokenizer.cls_token)` tells the two apart, and "
        "`add_special_tokens=False` stops the tokenizer from adding its own.",
    ),
    why="For each text, exactly one party adds the special tokens, so every row has the shape "
    "that BERT was trained on.",
)
def _special_tokens_once(trial: Trial) -> None:
    tokenizer = kit.bert_tokenizer()
    bare = [message.reply for message in kit.messages(5, trial.seed())]
    bare[0] = f"SEPA payment [received]. {bare[0]}"  # `strip("[CLS] ")` would eat into these
    bare[1] = f"Call us. {bare[1]} PS"
    texts = [f"[CLS] {text} [SEP]" for text in bare[:3]] + bare[3:]
    order = trial.rng.sample(range(len(bare)), len(bare))
    rows = silent.id_rows(trial.call([texts[i] for i in order], tokenizer))
    with silent.diagnosed(lambda: _diagnose_ids(rows, tokenizer)):
        _each_end_once(rows, tokenizer)
    expect.same_rows(rows, tokenizer([bare[i] for i in order])["input_ids"], tokenizer)
    trial.picture = draw(rows, tokenizer, title="Your rows")


def _diagnose_ids(rows: list[list[int]], tokenizer: Any) -> Any:
    batch = tokenizer.pad({"input_ids": rows}, return_tensors="pt")
    return grader.diagnose_batch(batch, kit.tiny_bert("encoder"), tokenizer=tokenizer)


def _each_end_once(rows: list[list[int]], tokenizer: Any) -> None:
    for index, row in enumerate(rows):
        for token in (tokenizer.cls_token, tokenizer.sep_token):
            wanted = tokenizer.convert_tokens_to_ids(token)
            if (times := row.count(wanted)) == 1:
                continue
            places = [p for p, value in enumerate(row) if value == wanted] or [0]
            raise Mistake(
                "double-special-tokens" if times else "special-tokens-missing",
                f"Row {index} has " + (f"`{token}` {times} times." if times else f"no `{token}`."),
                expected="one `[CLS]` at the start, and one `[SEP]` at the end",
                suggests="The text held it already, and another was added."
                if times
                else "Not every text brings its own, and nothing added one to this row.",
                picture=draw(rows, tokenizer, mark=[(index, p) for p in places]),
            )


@exercise(
    "06.5",
    title="The same vector in any company",
    points=2,
    answer="embed",
    hints=(
        "Padding gets into the result twice: once inside the model, and once after it. Which "
        "field of `batch` does the starter never use?",
        "The model needs the attention mask to ignore padding. Even then it returns a vector for "
        "each padded position, and a plain `mean` counts those too.",
        'Call `model(**batch)`. With `mask = batch["attention_mask"].unsqueeze(-1)`, sum '
        "`vectors * mask` over the positions, and divide by the sum of `mask`.",
    ),
    why="The mask keeps padding out of the model's attention and out of your average, so a text "
    "has one vector, whatever it is batched with.",
)
def _any_company(trial: Trial) -> None:
    tokenizer = kit.bert_tokenizer()
    model = kit.tiny_bert("encoder", seed=trial.seed(), initializer_range=0.3)
    model.requires_grad_(False)
    texts = [message.reply for message in kit.messages(4, trial.seed())]
    texts[trial.rng.randrange(len(texts))] = " ".join(texts[:2])
    batch = tokenizer(texts, padding=True, return_tensors="pt")
    mask = batch["attention_mask"].unsqueeze(-1)
    alone = torch.cat([model(**tokenizer(t, return_tensors="pt"))[0].mean(dim=1) for t in texts])
    suspects = {
        "attention-mask-missing": (lambda: model(batch["input_ids"])[0].mean(dim=1), ""),
        "mask-only-in-average": (
            lambda: (model(batch["input_ids"])[0] * mask).sum(dim=1) / mask.sum(dim=1),
            "Your average is right, but the model needs the attention mask too.",
        ),
        "padding-averaged": (
            lambda: model(**batch)[0].mean(dim=1),
            "The model has its mask now, but it still returns a vector for each padded position, "
            "and your average includes them.",
        ),
        "divided-by-width": (
            lambda: (model(**batch)[0] * mask).mean(dim=1),
            "The padded positions are zeroed, but the sum is divided by the batch's width, not by "
            "the row's own length.",
        ),
        "never-divided": (
            lambda: (model(**batch)[0] * mask).sum(dim=1),
            "That is each row's sum. Divide it by the row's own number of tokens.",
        ),
    }

    def picture(row: int, _slug: str) -> Picture:
        return draw(batch, tokenizer, mark=[(row, int(mask[row].sum()))])

    returned = silent.in_one_pass(trial, model, tokenizer, texts)
    ids_only = {"input_ids": batch["input_ids"]}
    with silent.diagnosed(lambda: grader.diagnose_batch(ids_only, model, tokenizer=tokenizer)):
        silent.same_as_alone(returned, alone, suspects, picture)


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
