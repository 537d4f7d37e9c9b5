"""OK means that a training step works, and the step leaves no trace."""

import pytest
import torch
import transformers as tf
from torch import nn
from torch.nn import functional

from grader import diagnose, kit
from grader.diagnosis.cause import Rule, Stage
from grader.diagnosis.causes import CAUSES
from tests.diagnosis.parts import (
    CLASSES,
    NAMES,
    TEXTS,
    Rows,
    bert,
    bert_tokenizer,
    changed,
    classified,
    documents,
    gpt2,
    gpt2_tokenizer,
    keeping_labels,
    llama,
    padding,
    trainer,
    with_labels,
)


class Own(nn.Module):
    """`twist` gets the pooled embeddings, and `finish` the loss."""

    def __init__(self, twist=lambda hidden: hidden, finish=lambda loss: loss):
        super().__init__()
        self.words, self.norm, self.out = nn.Embedding(30522, 4), nn.BatchNorm1d(4), nn.Linear(4, 3)
        self.twist, self.finish = twist, finish

    def forward(self, input_ids, labels, weight=1.0):
        logits = self.out(self.twist(self.norm(self.words(input_ids).mean(1))))
        losses = functional.cross_entropy(logits, labels, reduction="none")
        return {"loss": self.finish((losses / weight).mean()), "logits": logits}


def causes(report):
    return [finding.cause for finding in report.problems]


def headline(report):
    return report.to_text().splitlines()[0]


def test_gradients_buffers_and_modes_are_left_as_they_were():
    model = Own().eval()
    model.out.weight.grad = held = torch.ones(3, 4)
    before = {name: value.clone() for name, value in model.state_dict().items()}
    report = diagnose(classified(), padding(), model)
    assert headline(report) == "OK  No errors or warnings" and "training step" in report.coverage
    assert model.out.weight.grad is held and held.eq(1).all() and model.out.bias.grad is None
    assert all(value.equal(before[name]) for name, value in model.state_dict().items())
    assert not model.training and not model.norm.training


def test_the_step_is_taken_even_where_gradients_are_off():
    with torch.no_grad():
        assert diagnose(classified(), padding(), Own()).ok


def test_a_failure_in_train_mode_only():
    class Fussy(Own):
        def forward(self, input_ids, labels):
            assert not self.training
            return super().forward(input_ids, labels)

    assert causes(diagnose(classified(), padding(), Fussy().eval())) == ["unexplained"]


def test_a_failure_in_the_backward_pass():
    (finding,) = diagnose(classified(), padding(), Own(lambda h: h.exp().mul_(2))).problems
    assert finding.message.startswith("The backward pass failed")


@pytest.mark.parametrize(
    ("model", "says"),
    [
        (Own(torch.log), "`out`"),
        (Own(lambda h: (h * 0).sqrt()), "the gradient of"),
        (Own(finish=lambda loss: loss / 0), "in the loss"),
    ],
)
def test_what_is_not_finite_is_located(model, says):
    (finding,) = diagnose(classified(), padding(), model).problems
    assert finding.cause == "loss-not-finite" and says in finding.message


def test_weights_that_are_already_spoilt():
    model = bert()
    model.classifier.bias.data[0] = torch.nan
    assert "`classifier.bias`" in diagnose(classified(), padding(), model).problems[0].message


def test_the_extremes_of_a_field_that_no_rule_knows():
    weights = changed([1.0] * 2400, 1717, 0.0)
    report = diagnose(classified(TEXTS * 100, CLASSES * 100, weight=weights), padding(), Own())
    assert causes(report) == ["loss-not-finite"] and 1717 in report.problems[0].rows


@pytest.mark.parametrize(
    "model",
    [
        Own(finish=torch.Tensor.detach),
        Own(finish=lambda loss: loss * 0),
        Own().requires_grad_(False),
    ],
)
def test_no_gradient(model):
    assert causes(diagnose(classified(), padding(), model)) == ["no-gradient"]


def test_a_frozen_body_is_a_choice_and_a_frozen_head_is_not():
    body, head = bert(), bert()
    body.bert.requires_grad_(False)
    head.classifier.requires_grad_(False)
    assert diagnose(classified(), padding(), body).findings == []
    report = diagnose(classified(), padding(), head)
    assert causes(report) == ["no-gradient"] and report.fix_tried
    assert not head.classifier.weight.requires_grad


def test_the_trainers_own_loss_is_run_and_its_counts_are_kept():
    class Counting(tf.Trainer):
        def compute_loss(self, model, inputs, **_):
            self.calls += 1
            self.seen["train"].append(1)
            return model(**inputs).loss.detach()

    own = trainer(bert(), classified(), padding(), Counting)
    own.calls, own.seen = 0, {"train": []}
    assert causes(diagnose(own)) == ["no-gradient"]
    assert (own.calls, own.seen) == (0, {"train": []})


def test_running_out_of_memory_is_admitted_and_the_rest_goes_on():
    def exhaust(hidden):
        raise torch.OutOfMemoryError("CUDA out of memory")

    report = diagnose(classified(text=TEXTS), padding(), Own(exhaust))
    assert causes(report) == ["extra-column"]
    assert "Not examined: a training step" in headline(report)
    assert "ran out of memory" in " ".join(report.notes)


def test_a_long_packed_row_is_run_through_a_window():
    model, widths = llama(use_cache=False, max_position_embeddings=4096), []
    model.lm_head.register_forward_hook(lambda _, __, logits: widths.append(logits.shape[1]))
    dataset = documents([text * 100 for text in TEXTS])
    collator = tf.DataCollatorWithFlattening(return_flash_attn_kwargs=True)
    assert diagnose(dataset, collator, model, batch_size=24).ok
    assert 0 < max(widths) * 50257 <= 3e7


@pytest.mark.parametrize(
    ("examine", "gap"),
    [
        (lambda: diagnose(classified(), padding()), "a training step"),
        (lambda: diagnose(classified(labels=None), padding(), bert(None)), "the loss"),
        (lambda: diagnose([{"signal": torch.ones(4)}] * 9), "the values in `signal`"),
        (lambda: diagnose(Rows([{"input_ids": [101, 102]}] * 10_500), padding()), "500 rows"),
    ],
)
def test_what_was_not_examined_is_in_the_headline(examine, gap):
    report = examine()
    assert report.ok and headline(report).startswith("INCOMPLETE") and gap in headline(report)


@pytest.mark.parametrize("name", ["pixel_values", "input_values", "spectrum"])
def test_an_input_is_never_to_be_removed(name):
    rows = [{name: torch.ones(3 + number % 2, 2, 2), "labels": 0} for number in range(8)]
    report = diagnose(rows)
    assert not report.ok and "remove_columns" not in report.fix and "not in [" not in report.fix


def test_an_unexplained_error_shows_its_traceback_and_two_rows():
    def collate(rows):
        assert all(len(row["input_ids"]) != 15 for row in rows)
        return padding()(rows)

    text = diagnose(classified(changed(["a b"] * 24, 5, "a " * 13)), collate).to_text()
    assert "assert all(len(" in text
    assert "row 5 fails" in text and "list of 15 int" in text and "list of 4 int" in text


def test_a_healthy_row_is_drawn_with_its_trained_span():
    dataset = with_labels(documents(["Why? Because"] * 8), lambda ids: [-100, -100, *ids[2:]])
    report = diagnose(dataset, keeping_labels(gpt2_tokenizer()), gpt2())
    assert report.ok and "Why?⟦ Because<|endoftext|>⟧" in report.to_text()


def test_the_eval_splits_are_examined():
    own = trainer(bert(), classified(), tokenizer=bert_tokenizer())
    texts = [f"{text} again" for text in TEXTS]
    own.eval_dataset = {"good": classified(texts), "bad": classified(texts, NAMES)}
    (finding,) = diagnose(own).problems
    assert (finding.cause, finding.split) == ("string-labels", "bad")


def test_a_rule_that_fails_is_admitted_and_blames_nobody(monkeypatch):
    monkeypatch.undo()
    broken = Rule(Stage.CONTENT, lambda exam: 1 / 0, None, None)
    monkeypatch.setattr(CAUSES["eos-masked"], "rules", [broken])
    report = diagnose(classified(), padding(), bert())
    assert report.ok and "Not examined: the cause `eos-masked`" in headline(report)


def test_a_mean_over_the_padding():
    class Averaging(Own):
        def forward(self, input_ids, labels=None, attention_mask=None):
            return self.out(self.words(input_ids).mean(1))

    assert causes(diagnose(classified(), padding(), Averaging())) == ["padding-changes-result"]


def test_an_encoder_padded_on_the_left():
    tokenizer = kit.bert_tokenizer()
    tokenizer.padding_side = "left"
    report = diagnose(classified(), padding(tokenizer), bert())
    assert causes(report) == ["padding-changes-result"] and report.fix_tried


@pytest.mark.parametrize(
    ("change", "dtype", "found"),
    [
        (9e-4, torch.float32, False),
        (11e-4, torch.float32, True),
        (0.24, torch.float16, False),
        (0.26, torch.float16, True),
    ],
)
def test_how_much_padding_may_change_a_result(change, dtype, found):
    class Swayed(nn.Linear):
        def forward(self, input_ids, attention_mask):
            return 1 + change * (attention_mask == 0).any(1, keepdim=True) + 0 * input_ids[:, :1]

    report = diagnose(classified(labels=None), padding(), Swayed(1, 1, dtype=dtype))
    assert ("padding-changes-result" in causes(report)) == found


@pytest.mark.parametrize(
    ("loss", "misused"),
    [
        (lambda x, y: functional.mse_loss(x[:, :1], y.float()), True),
        (lambda x, y: functional.mse_loss(x[:, 0], y.float()), False),
        (lambda x, y: functional.cross_entropy(x.softmax(-1).view(-1, 3), y), True),
        (lambda x, y: functional.cross_entropy(x.log_softmax(-1), y), False),
        (lambda x, y: functional.nll_loss(x.abs(), y), True),
        (lambda x, y: functional.nll_loss(x.log_softmax(-1), y), False),
        (lambda x, y: nn.BCEWithLogitsLoss()(x[:, 0].sigmoid(), y / 2), True),
        (lambda x, y: nn.BCELoss()(x[:, 0].sigmoid(), y / 2), False),
    ],
)
def test_what_the_loss_is_given(loss, misused):
    own = trainer(bert(), classified(), padding())
    own.compute_loss_func = lambda outputs, labels, **_: loss(outputs.logits, labels)
    assert causes(diagnose(own)) == ["loss-misused"] * misused


def test_scores_cut_to_whole_numbers():
    rows = [{"input_ids": [101, 2000 + n, 102], "label": 1.5 if n % 8 else 1} for n in range(24)]
    report = diagnose(rows, tf.default_data_collator, bert(num_labels=1))
    assert causes(report) == ["labels-changed"] and report.fix_tried
