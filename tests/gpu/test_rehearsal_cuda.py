"""The rehearsal on a real GPU: mixed precision, the memory that it takes, and running out of it."""

import gc

import pytest
import torch
import transformers as tf

from grader import diagnose, kit
from grader.diagnosis.causes import CAUSES
from grader.diagnosis.engine.examination import examine
from grader.diagnosis.inputs import KINDS
from grader.diagnosis.probes.pipeline import for_names

pytestmark = pytest.mark.gpu
PRECISIONS = ["fp32", "fp16", "bf16"]
WORDS = 8000


def trainer(precision="fp32", length=256, dtype=torch.float32, **settings):
    if precision == "bf16" and not torch.cuda.is_bf16_supported(including_emulation=False):
        pytest.skip("this GPU has no bfloat16")
    gc.collect()
    tf.set_seed(0)
    sizes = {"hidden_size": 256, "intermediate_size": 1024, "num_hidden_layers": 4}
    config = tf.LlamaConfig(vocab_size=WORDS, num_attention_heads=4, **sizes)
    ids = [[*row, config.eos_token_id] for row in torch.randint(5, WORDS, (64, length)).tolist()]
    settings |= {} if precision == "fp32" else {precision: True}
    args = tf.TrainingArguments(**kit.quiet_settings(), max_steps=12, **settings)
    model = tf.LlamaForCausalLM(config).to(dtype)
    return tf.Trainer(model, args, train_dataset=[{"input_ids": r, "labels": r} for r in ids])


def peak_of(work):
    """What it adds to the memory that is in use."""
    before = torch.cuda.memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    work()
    return torch.cuda.max_memory_allocated() - before


@pytest.mark.parametrize("precision", PRECISIONS)
def test_a_sound_trainer_is_rehearsed_and_left_as_it_was(precision):
    own = trainer(precision, gradient_accumulation_steps=2)
    for _ in ("before training", "with an optimizer and a scaler that have been used"):
        weights = {name: value.cpu().clone() for name, value in own.model.state_dict().items()}
        scaler, random_state = own.accelerator.scaler, torch.cuda.get_rng_state()
        scale = scaler and scaler.get_scale()
        report = diagnose(own)
        # The rows are random ids, with no tokenizer to say which are special.
        assert report.ok and list(report.unexamined) == ["special tokens"], report
        assert "Rehearsed 5 of" in report.coverage and "a save and a load" in report.coverage
        assert all(v.cpu().equal(weights[name]) for name, v in own.model.state_dict().items())
        assert (scaler and scaler.get_scale()) == scale
        assert torch.cuda.get_rng_state().equal(random_state)
        own.train()


@pytest.mark.parametrize("precision", PRECISIONS)
def test_it_needs_no_more_memory_than_training_and_says_how_much_that_is(precision):
    own, exams = trainer(precision), []
    pipeline = for_names(KINDS, {"trainer": own}, "trainer")
    rehearsal = peak_of(lambda: exams.append(examine(pipeline)))
    memory, training = exams[0].rehearsal.memory, peak_of(own.train)
    # The first to run also pays for cuBLAS's workspaces.
    assert rehearsal <= training + 2**27
    assert memory.peak == pytest.approx(memory.weights + training, rel=0.35)


def test_the_scaler_refuses_float16_weights():
    own = trainer("fp16", dtype=torch.float16)
    assert diagnose(own).problems[0].cause == "half-precision-weights"
    with pytest.raises(ValueError, match="unscale FP16 gradients"):
        own.train()


@pytest.fixture
def half_a_gigabyte_more():
    gc.collect()
    torch.cuda.empty_cache()
    total = torch.cuda.get_device_properties(0).total_memory
    torch.cuda.set_per_process_memory_fraction((torch.cuda.memory_reserved() + 5e8) / total)
    yield
    torch.cuda.set_per_process_memory_fraction(1.0)


def test_a_real_out_of_memory_error_is_named_and_leaves_the_memory_free(half_a_gigabyte_more):
    (message,) = CAUSES["out-of-memory"].gpu_messages
    own = trainer(length=1024, per_device_train_batch_size=32)
    before = torch.cuda.memory_allocated()
    (finding,) = diagnose(own).problems
    assert finding.cause == "out-of-memory" and message in finding.error
    assert torch.cuda.memory_allocated() <= before + 2**27
    with pytest.raises(torch.OutOfMemoryError, match=message):
        own.train()
