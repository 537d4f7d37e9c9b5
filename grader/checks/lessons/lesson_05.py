"""The model that never stops."""

from collections.abc import Mapping
from typing import Any

import torch

import grader
from grader import kit
from grader.checks import expect, silent
from grader.checks.registry import exercise
from grader.checks.silent import IGNORED
from grader.checks.trial import Mistake, Trial
from grader.display.batch import Picture, draw


def _replies(trial: Trial, count: int) -> list[str]:
    """Short texts. The last is two replies in one, so that their lengths always differ."""
    replies = [message.reply for message in kit.messages(count, trial.seed())]
    return [*replies[:-1], f"{replies[-1]} {replies[0]}"]


def _causal_labels(batch: Mapping[str, Any], tokenizer: Any) -> None:
    """Every real token is its own label. Nothing predicts position 0, so -100 may stand there."""
    ids, mask, labels = (batch[name] for name in ("input_ids", "attention_mask", "labels"))
    if labels.shape == ids.shape:
        labels = labels.clone()
        spared = (labels[:, 0] == IGNORED) & (mask[:, 0] == 1)
        labels[spared, 0] = ids[spared, 0].to(labels.dtype)
    with silent.diagnosed(
        lambda: grader.diagnose_batch(batch, kit.small_gpt2(tokenizer), tokenizer=tokenizer),
        "double-shift",
        "eos-masked",
    ):
        expect.padded_labels({**batch, "labels": labels}, expect.real_rows(batch), tokenizer)


@exercise(
    "05.1",
    title="Give every text an end",
    points=1,
    answer="token_ids",
    hints=(
        "Tokenize one text with `kit.gpt2_tokenizer()` and with `kit.t5_tokenizer()`. Compare the "
        "last id of each with that tokenizer's `eos_token_id`.",
        "T5's tokenizer appends its EOS and GPT-2's doesn't, whatever `add_special_tokens` says. "
        "Appending one every time would give T5 two.",
        "Look at each row's last id, `ids[-1]`, and add `[tokenizer.eos_token_id]` only where it "
        "is something else.",
    ),
    why="Each row now shows the model where its text ends, exactly once, whatever the "
    "tokenizer's own habits are.",
)
def _an_end(trial: Trial) -> None:
    for name, tokenizer in {"GPT-2": kit.gpt2_tokenizer(), "T5": kit.t5_tokenizer()}.items():
        texts, end = _replies(trial, 4), tokenizer.eos_token_id
        wanted = [[*ids, end] for ids in tokenizer(texts, add_special_tokens=False)["input_ids"]]
        rows = silent.id_rows(trial.call(texts, tokenizer))
        for index, row in enumerate(rows):
            if row[-1:] == [end] and row[-2:-1] != [end]:
                continue
            twice = row[-2:] == [end, end]
            raise Mistake(
                "double-special-tokens" if twice else "eos-missing",
                f"With {name}'s tokenizer, row {index} "
                + ("ends with more than one EOS." if twice else "doesn't end with EOS."),
                seen=f"last ids {row[-3:]}",
                expected=f"the text, then id {end} once",
                suggests="This row had an EOS already, and got another."
                if twice
                else "This tokenizer adds no EOS by itself, or another tokenizer's was added. "
                "Each has its own `eos_token_id`.",
                picture=draw(rows, tokenizer, mark=[(index, len(row) - 1)]),
            )
        expect.same_rows(rows, wanted, tokenizer)
    trial.picture = draw(rows, tokenizer, title="Your rows, with T5's tokenizer")


@exercise(
    "05.2",
    title="Keep the end in the labels",
    points=2,
    answer="collate",
    hints=(
        "In the picture, a row's own EOS and its padding have the same id. Which field of the "
        "batch tells them apart?",
        "The collator chooses where to put -100 by comparing ids with the pad id. Choose by "
        "position instead: `attention_mask` is 0 on padding and nowhere else.",
        'After padding, set `batch["labels"]` to `batch["input_ids"].masked_fill(...)`, with the '
        "places where the mask is 0 as the condition.",
    ),
    why="The attention mask knows which EOS belongs to the text and which is padding. The id "
    "alone never could.",
)
def _end_in_labels(trial: Trial) -> None:
    tokenizer = kit.small_gpt2_tokenizer(pad=True)
    end, size = tokenizer.eos_token, len(tokenizer)
    texts = [text + end for text in _replies(trial, 4)]
    texts[-1] = texts[0] + texts[1]
    trial.rng.shuffle(texts)
    wanted = tokenizer(texts)["input_ids"]
    batch = trial.call([dict(tokenizer(text)) for text in texts], tokenizer)
    if tokenizer.pad_token != end or len(tokenizer) != size:
        raise Mistake(
            "pad-token-replaced",
            "Your function changed the tokenizer.",
            seen=f"`pad_token` is `{tokenizer.pad_token}`, among {len(tokenizer)} tokens",
            expected=f"`{end}`, among {size}",
            suggests="A new pad token needs a change to the model too, which is the next "
            "exercise. Here the repair belongs in the labels.",
        )
    expect.tensors(batch)
    expect.columns(
        [name for name in batch if batch[name] is not None],
        ["labels"],
        suggests="The rows bring none. A collator that only pads labels doesn't make them.",
    )
    expect.tensors(batch, ["labels"])
    expect.padded_epoch([batch], wanted, tokenizer, len(texts))
    try:
        _causal_labels(batch, tokenizer)
    except Mistake as mistake:
        erased = (batch["labels"] == IGNORED) & (batch["attention_mask"] == 1)
        if mistake.slug == "labels-erased" and tokenizer.eos_token_id in batch["input_ids"][erased]:
            mistake.suggests = "An EOS between two texts needs its label as much as the last one."
        raise
    trial.picture = draw(batch, tokenizer, title="Your batch")


@exercise(
    "05.3",
    title="A pad token of its own",
    points=2,
    answer="add_pad_token",
    hints=(
        "After your function, compare `len(tokenizer)` with "
        "`model.get_input_embeddings().weight.shape`.",
        "The tokenizer has grown and the model's table hasn't. It needs one more row, and must "
        "keep the rows that it has learned.",
        "Call `model.resize_token_embeddings(len(tokenizer))` after adding the token. "
        "`tokenizer.vocab_size` won't do: it leaves out added tokens.",
    ),
    why="The new id has an embedding, and the old ones are untouched. Padding and EOS are now "
    "different ids, so a collator that masks by id leaves EOS alone.",
)
def _own_pad_token(trial: Trial) -> None:
    tokenizer = kit.small_gpt2_tokenizer(pad=True)
    tokenizer.add_tokens([f"<desk {n}>" for n in range(trial.rng.randint(1, 9))])
    model, size = kit.small_gpt2(tokenizer, seed=trial.seed(), n_embd=16), len(tokenizer)
    texts = _replies(trial, 3)
    probe = tokenizer(texts[0], return_tensors="pt")
    before = model(**probe).logits
    trial.call(model, tokenizer)
    pad = tokenizer.pad_token_id
    if pad is None or pad < size:
        borrowed = pad not in (None, tokenizer.eos_token_id)
        raise Mistake(
            "pad-is-a-word" if borrowed else "eos-masked",
            "The tokenizer has no pad token of its own.",
            seen=f"`pad_token` is `{tokenizer.pad_token}`, with id {pad}",
            expected=f"a new token, with id {size}",
            suggests="The collator erases every label that equals the pad id, so the model "
            "would never learn to write a token that doubles as padding.",
        )
    batch = tokenizer(texts, padding=True, return_tensors="pt")
    batch["labels"] = batch["input_ids"].masked_fill(batch["attention_mask"] == 0, IGNORED)
    with trial.attempt(
        "Giving the model a padded batch",
        diagnosis=lambda: grader.diagnose_batch(batch, model, tokenizer=tokenizer),
    ):
        model(**batch)
    if not torch.allclose(model(**probe).logits[..., :size], before, atol=1e-5):
        raise Mistake(
            "embeddings-lost",
            "The model no longer gives the same scores for the same text.",
            expected="every old embedding as it was, and one new one",
            suggests="The table was replaced where it should have been extended, and what the "
            "model had learned went with it.",
        )
    if (known := model.generation_config.pad_token_id) != pad:
        raise Mistake(
            "config-not-updated",
            "The model hasn't been told which id is padding.",
            seen=f"`model.generation_config.pad_token_id` is {known}",
            expected=str(pad),
            suggests="`generate` fills up the rows that finish early with this id.",
        )
    trial.picture = draw(batch, tokenizer, title="A batch from your tokenizer")


@exercise(
    "05.4",
    title="Shift once",
    points=1,
    answer="make_blocks",
    hints=(
        "Run the check and read the picture: which token stands under each token? Which did in "
        "the batches that trained well?",
        "The model compares its guess at position 0 with the label at position 1. Labels that "
        "have been moved already end up two places ahead.",
        "Give `labels` the same slice as `input_ids`.",
    ),
    why="Each label sits under its own token, and the model does the one shift that is needed.",
)
def _shift_once(trial: Trial) -> None:
    tokenizer = kit.small_gpt2_tokenizer(pad=True)
    size, count = trial.rng.randint(8, 12), trial.rng.randint(3, 5)
    stream = tokenizer(tokenizer.eos_token.join(_replies(trial, 12)))["input_ids"]
    ids = stream[: size * count + trial.rng.randint(2, size - 1)]
    returned = trial.call(ids, size)
    expect.kind(returned, list | tuple, "a list of rows, each a dict")
    rows = [silent.flat_row(row) for row in returned]
    wanted = [ids[start : start + size] for start in range(0, size * count, size)]
    expect.same_rows([row["input_ids"] for row in rows], wanted, tokenizer)
    for row in rows:
        _one_label_each(row, tokenizer)
    _causal_labels(silent.as_batch(rows), tokenizer)
    trial.picture = draw(rows, tokenizer, title="Your blocks")


def _one_label_each(row: Mapping[str, list[int]], tokenizer: Any) -> None:
    silent.one_label_each(row, tokenizer, lambda: kit.small_gpt2(tokenizer))


@exercise(
    "05.5",
    title="Cut the prompt, keep the answer",
    points=3,
    answer="encode_pair",
    hints=(
        "Try a prompt that is longer than `max_length`, and count the labels that aren't -100. "
        "Which end of the row does `[:max_length]` remove?",
        "The answer and its EOS are all that the model learns from. Set their room aside first, "
        "and give the prompt what is left.",
        "With `room = max_length - len(answer_ids)`, `prompt_ids[-room:]` is the end of the "
        "prompt. Cut it before you build the ids and the labels.",
    ),
    why="However long the prompt, the whole answer and its EOS are targets, and the cue that "
    "comes just before them is still there.",
)
def _keep_the_answer(trial: Trial) -> None:
    tokenizer = kit.small_gpt2_tokenizer(pad=True)
    rows = []
    # A prompt that fills the row alone, one that pushes out only EOS, and one with room to spare.
    for spare in (None, -1, trial.rng.randint(2, 9)):
        earlier, message = kit.messages(2, trial.seed())
        prompt = f"{earlier.text} {earlier.reply} {message.text} Reply:"
        answer = f" {message.reply}"
        asked, answered = tokenizer([prompt, answer])["input_ids"]
        answered.append(tokenizer.eos_token_id)
        room = trial.rng.randint(8, 10) if spare is None else len(asked) + spare
        limit = room + len(answered)
        rows.append(silent.flat_row(trial.call(prompt, answer, tokenizer, limit)))
        _prompt_then_answer(rows[-1], asked[-room:], answered, limit, tokenizer)
    trial.picture = draw(rows[0], tokenizer, title="Your row for a long prompt")


def _prompt_then_answer(
    row: dict[str, list[int]], asked: list[int], answered: list[int], limit: int, tokenizer: Any
) -> None:
    ids, labels = row["input_ids"], row["labels"]

    def mistake(slug: str, headline: str, seen: str, expected: str, suggests: str) -> Mistake:
        picture = draw(row, tokenizer, mark=[(0, len(ids) - 1)], title="Your row")
        return Mistake(
            slug, headline, seen=seen, expected=expected, suggests=suggests, picture=picture
        )

    _one_label_each(row, tokenizer)
    targets = [label for label in labels if label != IGNORED]
    counts = f"{len(targets)} labels other than -100", f"{len(answered)}: the answer and its EOS"
    if len(ids) > limit:
        why = "The limit is usually the model's own, or the memory's."
        sizes = f"{len(ids)} tokens", f"at most {limit}"
        raise mistake("sequence-too-long", "The row is longer than `max_length`.", *sizes, why)
    if not targets:
        batch, model = silent.as_batch([row]), kit.small_gpt2(tokenizer)
        lost = "labels" if ids[-len(answered) :] == answered else "ids and the labels"
        with silent.diagnosed(lambda: grader.diagnose_batch(batch, model, tokenizer=tokenizer)):
            raise mistake("all-labels-masked", f"The answer is gone from the {lost}.", *counts, "")
    if targets == answered[:-1]:
        why = "EOS was cut off, left out or masked, so this row doesn't teach the model to stop."
        raise mistake("eos-missing", "The answer's EOS is not a target.", *counts, why)
    if extra := targets[: -len(answered)]:
        if extra[-1] != asked[-1]:
            why = "`answer` comes with the space before it, and needs only EOS after it."
            raise mistake("answer-changed", "Something was added to the answer.", *counts, why)
        why = "The model would spend its effort on learning to write prompts."
        raise mistake("prompt-not-masked", "Part of the prompt is a target.", *counts, why)
    if ids[-len(answered) :] != answered:
        why = "Only the prompt may give way."
        raise mistake("answer-cut", "The row doesn't end with the whole answer.", *counts, why)
    if (kept := ids[: -len(answered)]) != asked:
        raise mistake(
            "prompt-cut-wrongly",
            "The row doesn't start with as much of the prompt's end as fits.",
            f"{len(kept)} prompt tokens" + f", ending `{tokenizer.decode(kept[-4:])}`" * bool(kept),
            f"{len(asked)}, ending `{tokenizer.decode(asked[-4:])}`",
            "The end of the prompt is the model's cue to answer. Take tokens off its start, and "
            "no more than you must.",
        )
    if labels != [IGNORED] * len(asked) + answered:
        why = "The prompt's labels are -100, and each other label is the token above it."
        places = "labels that differ from the tokens above them", "the answer under the answer"
        raise mistake("labels-misaligned", "The labels are out of place.", *places, why)


@exercise(
    "05.6",
    title="The last position isn't the last token",
    points=3,
    answer="next_token_scores",
    hints=(
        "Show the batch with `grader.show`. What stands at position -1 of the shorter rows?",
        "Each row's scores are at its own last real token. Padding on the left would bring those "
        "to -1, but it also moves the text to later positions, and only `generate` corrects that.",
        'With padding on the right, `batch["attention_mask"].sum(dim=1) - 1` is each row\'s last '
        "real position, and `logits[torch.arange(len(prompts)), last]` picks one from each row.",
    ),
    why="Each prompt is read at its own last token, from the positions that it would have alone, "
    "so its neighbours in the batch make no difference.",
)
def _last_token(trial: Trial) -> None:
    tokenizer = kit.small_gpt2_tokenizer(pad=True)
    model = kit.small_gpt2(tokenizer, seed=trial.seed(), n_embd=16, initializer_range=0.3)
    model.requires_grad_(False)
    prompts = [text.rsplit(" ", 1)[0] for text in _replies(trial, 4)]
    trial.rng.shuffle(prompts)
    right, left = (
        tokenizer(prompts, padding=True, padding_side=side, return_tensors="pt")
        for side in ("right", "left")
    )
    alone = torch.cat([model(**tokenizer(p, return_tensors="pt")).logits[:, -1] for p in prompts])
    suspects = {
        "padding-side": (
            lambda: model(**right).logits[:, -1],
            "In all but the longest row the last position is padding. These are the scores for "
            "what follows the padding.",
        ),
        "positions-shifted": (
            lambda: model(**left).logits[:, -1],
            "Padding on the left moves the text to later positions, and GPT-2 has an embedding "
            "for each position. `generate` renumbers them with `position_ids`; a plain call "
            "doesn't.",
        ),
        "attention-mask-missing": (
            lambda: model(left["input_ids"]).logits[:, -1],
            "Without the attention mask, the model reads the padding as the start of the text.",
        ),
        "probabilities": (
            lambda: alone.softmax(dim=-1),
            "You read the right position, but these are probabilities. Return the logits.",
        ),
    }

    def picture(row: int, slug: str) -> Picture:
        if slug in ("positions-shifted", "attention-mask-missing"):
            first = int(left["attention_mask"][row].argmax())
            title = f"The prompts, padded on the left. Row {row}'s first token is outlined"
            return draw(left, tokenizer, title=title, mark=[(row, first)])
        last = int(right["attention_mask"][row].sum()) - 1
        title = f"The prompts, padded on the right. Row {row}'s last token is outlined"
        return draw(right, tokenizer, title=title, mark=[(row, last)])

    returned = silent.in_one_pass(trial, model, tokenizer, prompts)
    silent.same_as_alone(returned, alone, suspects, picture)
