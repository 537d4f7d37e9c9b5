"""Independent faults in one pipeline."""

import numpy as np
import transformers as tf

from grader import diagnose
from tests.diagnosis.parts import (
    ANSWERS,
    CLASSES,
    LONG,
    NAMES,
    TEXTS,
    bert,
    bert_tokenizer,
    causal,
    changed,
    classified,
    documents,
    gpt2,
    gpt2_tokenizer,
    instructions,
    padding,
    raw,
    t5,
    t5_tokenizer,
    table,
    tokenizing,
)

BROKEN = [
    (
        "extra-dimension no-padding",
        lambda: diagnose([dict(bert_tokenizer()(t, return_tensors="pt")) for t in TEXTS]),
    ),
    (
        "extra-column label-out-of-range",
        lambda: diagnose(classified(text=TEXTS, labels=changed(CLASSES, 22, 5)), padding(), bert()),
    ),
    (
        "missing-values extra-column sequence-too-long",
        lambda: diagnose(
            classified(LONG, changed(CLASSES, 3, None), text=TEXTS),
            padding(),
            bert(max_position_embeddings=32),
        ),
    ),
    (
        "no-pad-token extra-column eos-missing",
        lambda: diagnose(
            documents(end="").add_column("text", TEXTS), causal(gpt2_tokenizer(pad=None)), gpt2()
        ),
    ),
    (
        "string-labels extra-column",
        lambda: diagnose(
            classified(labels=NAMES, text=TEXTS, options={"return_offsets_mapping": True}),
            padding(),
            bert(),
        ),
    ),
    ("ragged-labels labels-overwritten", lambda: diagnose(instructions(), causal(), gpt2())),
    (
        "token-id-out-of-range label-dtype",
        lambda: diagnose(
            classified(labels=np.array(CLASSES, float)), padding(), bert(vocab_size=2000)
        ),
    ),
    (
        "no-padding label-out-of-range",
        lambda: diagnose(classified().with_format("torch"), None, bert(num_labels=2)),
    ),
    (
        "pad-in-labels double-special-tokens",
        lambda: diagnose(
            table(t5_tokenizer()([f"{t}</s>" for t in TEXTS], text_target=ANSWERS, padding=True)),
            tf.default_data_collator,
            t5(),
            tokenizer=t5_tokenizer(),
        ),
    ),
    (
        "trainer-dropped-column label-out-of-range",
        lambda: diagnose(raw(), tokenizing, bert(num_labels=2), use="trainer"),
    ),
    (
        "extra-dimension no-labels",
        lambda: diagnose(
            [dict(bert_tokenizer()([t])) for t in TEXTS], padding(), bert("MaskedLM"), use="trainer"
        ),
    ),
]
