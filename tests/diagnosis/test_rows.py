"""Text, chats, pairs and transcripts are all read into lines, so one rule serves them all."""

import pytest
import torch

from grader import diagnose, kit
from grader.diagnosis import diagnose_names
from tests.diagnosis.media.parts import ctc_rows, loop, speech_collator, whisper, whisper_rows
from tests.diagnosis.parts import by_hand, then
from tests.diagnosis.test_text import padding_scored_in_pairs


def causes(report):
    return [finding.cause for finding in report.problems]


def test_labels_padded_with_ctcs_blank_are_masked():
    processor = kit.wav2vec2_processor()
    collator = speech_collator(processor, padding="kept")
    names = loop(kit.tiny_wav2vec2(), ctc_rows(processor), collator, processor)
    report = diagnose_names(names)
    assert causes(report) == ["pad-in-labels"] and "CTC's blank" in report.findings[0].message
    assert report.fix_tried, report
    exec(report.fix, names)
    labels = names["collator"](list(names["dataset"]))["labels"]
    assert [row[row != -100].tolist() for row in labels] == [r["labels"] for r in names["dataset"]]


def test_a_double_letter_whose_id_is_0_is_no_padding():
    processor = kit.wav2vec2_processor()
    rows = [row | {"labels": [0, 0, *row["labels"]]} for row in ctc_rows(processor)]
    model = kit.tiny_wav2vec2(pad_token_id=31)
    assert causes(diagnose(rows, by_hand(input_values=0, labels=-100), model)) == []


def test_both_sides_of_a_pair_have_their_padding_masked():
    parts = padding_scored_in_pairs(broken=True)
    names = {"dataset": parts.pop("data"), "collator": parts.pop("collate_fn"), **parts}
    report = diagnose_names(names)
    assert report.fix_tried, report
    exec(report.fix, names)
    batch = names["collator"](names["dataset"])
    for side in ("chosen", "rejected"):
        assert torch.equal(batch[f"{side}_labels"] != -100, batch[f"{side}_attention_mask"] == 1)


@pytest.mark.parametrize("width", [448, 449])
def test_only_the_padding_of_transcripts_is_cut_to_fit(width):
    def widened(batch):
        gap = width - batch["labels"].shape[1]
        return batch | {"labels": torch.nn.functional.pad(batch["labels"], (0, gap), value=-100)}

    processor, model = whisper()
    clips = [row | {"array": row["array"][:40_000]} for row in kit.recordings()[:2]]
    collator = then(speech_collator(processor), widened)
    report = diagnose_names(loop(model, whisper_rows(processor, clips), collator, processor))
    assert causes(report) == (["sequence-too-long"] if width > 448 else [])
    assert report.ok or (report.fix_tried and "drops" not in report.fix_note), report
