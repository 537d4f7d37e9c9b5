"""Slips in a loop are found in every spelling, and sound loops of every shape are left alone."""

import pytest
import torch
from accelerate import Accelerator
from torch import nn
from torch.nn import functional
from transformers import AutoModelForSequenceClassification, get_linear_schedule_with_warmup

from grader import kit
from tests.watching.parts import (
    adamw,
    classifier,
    loader,
    predict,
    problems,
    report_of,
    tokenizer,
    train,
)

SLIPS, SOUND = [], []


def slip(cause):
    return lambda program: SLIPS.append(pytest.param(program, cause, id=program.__name__))


def sound(program):
    SOUND.append(program)


def own_loss(loss, rate=0.01):
    model = classifier()
    optimizer = adamw(model, rate)
    for batch in loader():
        labels = batch.pop("labels")
        loss(model(**batch).logits, labels).backward()
        optimizer.step()
        optimizer.zero_grad()


def in_order(*calls, every=1):
    model = classifier()
    optimizer = adamw(model)
    for number, batch in enumerate(loader(128), 1):
        loss = model(**batch).loss / every
        for call in calls:
            if call == "backward":
                loss.backward()
            elif call == "always zero":
                optimizer.zero_grad()
            elif number % every == 0:
                optimizer.step() if call == "step" else optimizer.zero_grad(call == "zero")


def scheduled(make, epochs=4, each_step=True):
    model = classifier()
    optimizer = adamw(model)
    schedule = make(optimizer)
    for _ in range(epochs):
        train(model, optimizer, after_step=schedule.step if each_step else lambda: None)
        if not each_step:
            schedule.step()


@slip("gradients-discarded")
def step_before_backward():
    in_order("zero", "step", "backward")


@slip("gradients-discarded")
def no_backward():
    in_order("step", "zero")


@slip("gradients-discarded")
def no_step():
    in_order("backward", "zero")


@slip("gradients-discarded")
def cleared_between_micro_batches():
    in_order("always zero", "backward", "step", every=4)


@slip("gradients-not-cleared")
def never_cleared_with_accumulation():
    in_order("backward", "step", every=2)


@slip("optimizer-misses-weights")
def head_replaced_after_the_optimizer():
    model = classifier()
    optimizer = adamw(model)
    model.classifier = nn.Linear(16, 4)
    train(model, optimizer)


@slip("optimizer-misses-weights")
def optimizer_of_a_model_that_trained_before():
    first = classifier()
    optimizer = adamw(first)
    train(first, optimizer)
    train(classifier(), optimizer)


@slip("schedule-ends-early")
def rate_of_zero():
    model = classifier()
    train(model, adamw(model, 0))


@slip("schedule-ends-early")
def decay_of_an_epoch_at_each_step():
    scheduled(lambda optimizer: torch.optim.lr_scheduler.StepLR(optimizer, 2, 0.1))


@slip("schedule-ends-early")
def warm_up_advanced_once_an_epoch():
    scheduled(lambda o: get_linear_schedule_with_warmup(o, 50, 500), each_step=False)


@slip("wrong-mode")
def left_in_eval_mode_by_an_evaluation():
    model = classifier(hidden_dropout_prob=0.1).train()
    optimizer = adamw(model)
    for _ in range(2):
        for batch in loader():
            model(**batch).loss.backward()
            optimizer.step()
            optimizer.zero_grad()
        predict(model.eval())


@slip("loss-misused")
def softmax_before_cross_entropy():
    own_loss(lambda logits, labels: nn.CrossEntropyLoss()(logits.softmax(-1), labels))


@slip("loss-misused")
def a_column_against_a_row():
    own_loss(lambda logits, labels: functional.mse_loss(logits[:, :1], labels.float()))


@slip("half-precision-weights")
def a_scaler_on_float16_weights():
    model = classifier().half()
    optimizer, scaler = adamw(model), torch.amp.GradScaler("cpu")
    for batch in loader():
        scaler.scale(model(**batch).loss).backward()
        scaler.step(optimizer)
        scaler.update()


@slip("half-precision-weights")
def updates_too_small_for_bfloat16():
    model = classifier().bfloat16()
    train(model, adamw(model, 1e-6))


@slip("optimizer-misses-weights")
def a_layer_in_a_plain_list():
    model = nn.Sequential(nn.Linear(4, 4))
    model.more = [nn.Linear(4, 2)]
    model.register_forward_hook(lambda own, _, hidden: own.more[0](hidden))
    optimizer = adamw(model)
    for _ in range(4):
        model(torch.ones(3, 4)).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()


def language_loss(shift, masks_padding):
    model = kit.small_gpt2(tokenizer())
    optimizer = adamw(model)
    for batch in loader(32):
        ids, mask = batch["input_ids"], batch["attention_mask"]
        labels = ids.masked_fill(mask == 0, -100) if masks_padding else ids
        logits = model(input_ids=ids, attention_mask=mask).logits[:, : ids.shape[1] - shift]
        functional.cross_entropy(logits.transpose(1, 2), labels[:, shift:]).backward()
        optimizer.step()
        optimizer.zero_grad()


@slip("loss-misused")
def a_language_loss_without_the_shift():
    language_loss(shift=0, masks_padding=True)


@slip("loss-misused")
def a_language_loss_on_the_padding():
    language_loss(shift=1, masks_padding=False)


@sound
def a_language_loss_by_hand():
    language_loss(shift=1, masks_padding=True)


def pretrained():
    name = kit.hub.cached("google/bert_uncased_L-2_H-128_A-2")
    return AutoModelForSequenceClassification.from_pretrained(name, num_labels=len(kit.TOPICS))


def fine_tune(rate):
    words, model = kit.bert_tokenizer(), pretrained()
    messages = kit.messages(32)
    batch = words([m.text for m in messages], padding=True, return_tensors="pt")
    batch["labels"] = torch.tensor([m.label for m in messages])
    train(model, adamw(model, rate), [batch] * 4)


@slip("rate-too-high")
def a_toys_rate_on_a_pretrained_model():
    fine_tune(0.01)


@sound
def a_small_pretrained_model_at_its_usual_rate():
    fine_tune(5e-4)


@sound
def accumulation():
    in_order("backward", "step", "zero", every=4)


@sound
def accumulated_losses_that_are_not_divided():
    model = classifier().train()
    optimizer = adamw(model, 0.002)
    for number, batch in enumerate(loader(1280), 1):
        model(**batch).loss.backward()
        if number % 4 == 0:
            optimizer.step()
            optimizer.zero_grad()


@sound
def gradients_set_to_zero_and_not_to_none():
    in_order("backward", "step", "fill with zero")


@sound
def a_loss_of_its_own():
    own_loss(lambda logits, labels: functional.cross_entropy(logits, labels, label_smoothing=0.1))


@sound
def a_cosine_with_a_warm_up():
    from transformers import get_cosine_schedule_with_warmup

    scheduled(lambda optimizer: get_cosine_schedule_with_warmup(optimizer, 4, 32))


@sound
def only_the_head_in_the_optimizer():
    model = classifier()
    train(model, torch.optim.SGD(model.classifier.parameters(), 0.1, momentum=0.9))


@sound
def a_scaler_that_skips_its_first_steps():
    model = classifier()
    optimizer, scaler = adamw(model), torch.amp.GradScaler("cpu", 2.0**22)
    for batch in loader(128):
        with torch.autocast("cpu", torch.float16):
            loss = model(**batch).loss
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()


@sound
def a_step_with_a_closure():
    model = classifier()
    optimizer = adamw(model)
    for batch in loader():

        def closure(batch=batch):
            optimizer.zero_grad()
            model(**batch).loss.backward()

        optimizer.step(closure)


@sound
def two_networks_in_turn():
    maker = nn.Sequential(nn.Linear(4, 16), nn.BatchNorm1d(16), nn.Linear(16, 4))
    judge = nn.Sequential(nn.Linear(4, 16), nn.Dropout(), nn.Linear(16, 1))
    for_maker, for_judge = adamw(maker), adamw(judge)
    for _ in range(40):
        with torch.no_grad():
            made = maker(torch.randn(8, 4))
        for_judge.zero_grad()
        (judge(made).sigmoid() - judge(torch.ones(8, 4)).sigmoid()).mean().backward()
        for_judge.step()
        for_maker.zero_grad()
        (-judge(maker(torch.randn(8, 4))).sigmoid()).mean().backward()
        for_maker.step()


@sound
def updates_by_hand():
    model = classifier()
    for batch in loader():
        model(**batch).loss.backward()
        with torch.no_grad():
            for weight in model.parameters():
                weight -= 0.1 * weight.grad
        model.zero_grad()


@sound
def accelerate():
    accelerator, model = Accelerator(gradient_accumulation_steps=2), classifier()
    model, optimizer, batches = accelerator.prepare(model, adamw(model), loader(128))
    for batch in batches:
        with accelerator.accumulate(model):
            accelerator.backward(model(**batch).loss)
            optimizer.step()
            optimizer.zero_grad()


@pytest.mark.parametrize(("program", "cause"), SLIPS)
def test_a_slip_is_named_first(program, cause):
    assert problems(program)[:1] == [cause]


@pytest.mark.parametrize("program", SOUND)
def test_a_sound_loop_gets_no_alarm(program):
    report = report_of(program)
    assert report.ok, report


def test_the_data_is_examined_through_the_loader_that_fed_the_model():
    def program():
        batches = loader(400)
        batches.dataset[-1]["labels"] = 9
        train(classifier(), batches=(batch for batch, _ in zip(batches, range(4), strict=False)))

    (finding,) = report_of(program).problems
    assert (finding.cause, finding.rows) == ("label-out-of-range", [399])


def test_a_batch_that_the_loop_changes_is_judged_as_the_model_gets_it():
    def program():
        batches = loader()
        for row in batches.dataset:
            row["labels"] += 1
        train(classifier(), batches=({**b, "labels": b["labels"] - 1} for b in batches))

    report = report_of(program)
    assert report.ok and report.unexamined == ["the rest of the data"]


def test_a_block_in_which_nothing_runs_is_not_called_ok():
    assert "INCOMPLETE" in report_of(lambda: None).to_text()


@pytest.mark.parametrize(("padding", "found"), [(True, ["no-padding"]), ("max_length", [])])
def test_rows_that_are_an_encoding_and_a_label(padding, found):
    def row(message):
        encoded = tokenizer()(message.text, padding=padding, truncation=True, max_length=64)
        return {name: torch.tensor(ids) for name, ids in encoded.items()}, message.label

    def program():
        batches = torch.utils.data.DataLoader([row(m) for m in kit.messages(32)], 8)
        train(classifier(), batches=({**inputs, "labels": labels} for inputs, labels in batches))

    report = report_of(program)
    assert [finding.cause for finding in report.problems] == found


def test_a_loss_that_turns_to_nan_late_is_reported_whatever_its_cause():
    def program():
        model = classifier()
        optimizer = adamw(model, 1e-5)
        for step, batch in enumerate(loader(160), 1):
            (model(**batch).loss * (torch.nan if step == 12 else 1)).backward()
            optimizer.step()
            optimizer.zero_grad()

    (finding,) = report_of(program).problems
    assert finding.cause == "loss-not-finite" and "since step 12" in finding.message


def test_a_block_that_only_predicts_says_that_no_training_was_seen():
    assert report_of(lambda: predict(classifier())).unexamined == ["special tokens", "training"]


def test_a_loader_that_has_no_name_is_examined_whole():
    report = report_of(lambda: train(classifier()))

    assert (report.problems, report.unexamined) == ([], [])
    assert "64 rows" in report.coverage
