"""Pictures and sound: each fault is real and named first, and each healthy pipeline is clean."""

import pytest
import transformers
from datasets import Dataset
from packaging.version import Version

from grader.diagnosis import diagnose_names
from tests.diagnosis.media import pictures, recipes, sounds  # noqa: F401
from tests.diagnosis.media.parts import FAULTS, RECIPES, mean_loss, trls_trainer

# Their cures lie in code that has already run, or that the diagnoser can't reach.
UPSTREAM = {
    "one_cmyk_in_a_dataset_that_opens_files",
    "rescaled_twice_and_stored_without_a_processor",
    "bytes_by_hand",
    "normalized_twice",
    "reshaped_and_stored",
    "padded_without_a_mask",
    "pil_pictures_for_trainer",
    "corners_given_to_the_processor",
    "no_placeholder",
    "sliced_after_the_processor",
    "pixels_left_out_of_the_batch",
    "llava_with_too_few_image_tokens",
    "another_count_of_bands",
    "declared_in_map_with_the_audio_kept",
    "no_frame_for_the_blank",
    "the_rate_in_a_column_of_its_own",
    "samples_for_whisper",
}


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_is_named_first_and_its_twin_is_clean(name):
    build, cause, silent = FAULTS[name]
    if name == "sliced_after_the_processor":  # 5.15 trains on it, and 5.21 refuses
        silent = Version(transformers.__version__) < Version("5.21")
    broken, twin = build(broken=True), build(broken=False)
    report, twins_report = diagnose_names(broken), diagnose_names(twin)
    assert [finding.cause for finding in report.problems[:1]] == [cause], report
    assert "unexplained" not in [finding.cause for finding in report.findings], report
    assert twins_report.ok, twins_report
    loss, twins_loss = mean_loss(broken), mean_loss(twin)
    assert twins_loss is not None
    assert (loss not in (None, twins_loss)) if silent else loss is None
    assert report.fix_tried != (name in UPSTREAM), report.fix_note
    if report.fix_tried:
        exec(report.fix, broken)
        assert mean_loss(broken) is not None


@pytest.mark.parametrize("name", RECIPES)
def test_a_standard_recipe_trains_and_gets_no_error_or_warning(name):
    names = RECIPES[name]()
    report = diagnose_names(names)
    assert report.ok, report
    assert mean_loss(names) is not None


def test_the_template_is_not_blamed_for_what_the_tokenizer_refuses():
    # On an H100, TRL pads to a multiple of 128 unasked.
    rows = Dataset.from_list(pictures.conversations())
    (finding,) = diagnose_names(trls_trainer(rows, 200, pad_to_multiple_of=128)).problems
    assert finding.cause == "unexplained" and "pad_to_multiple_of" in finding.message
