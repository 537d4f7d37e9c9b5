"""A pretrained model has seen only values that were divided by 255 and normalized. Values from 0 to
255 raise nothing, and are a hundred times larger than any that it knows.
"""

from grader.diagnosis.cause import Cause, Example, Findings, Stage
from grader.diagnosis.exam import Exam
from grader.diagnosis.fix import Fix
from grader.diagnosis.inputs.images import PIXELS, Images
from grader.diagnosis.wording import name_rows

CAUSE = Cause(
    "never-rescaled",
    "The pictures were never divided by 255",
    lesson="14_images",
    cure="Let the image processor rescale and normalize them.",
    rank=421,
    explains=("not-normalized", "input-dtype"),
    symptoms=("A pretrained image model is no better than a new one",),
    example=Example(
        """
          import torch
          from grader import kit

          processor, model = kit.resnet_processor(32), kit.tiny_vit()
          dataset = kit.pictures(16, SEED)

          def collator(rows):
              images = [row["image"] for row in rows]
        -     batch = processor(images, do_rescale=False, return_tensors="pt")
        +     batch = processor(images, return_tensors="pt")
              return {**batch, "labels": torch.tensor([row["label"] for row in rows])}
        """,
        silent=True,
    ),
)

# Normalizing once reaches 2.7, and doing so twice reaches 10.
LARGEST_RESCALED = 20


def _fix(images: Images, lowest: float, highest: float) -> Fix:
    mean, spread = images.normalization or (None, None)
    if mean is None or spread is None:
        return Fix(upstream='batch = processor(images, return_tensors="pt")  # the model\'s own')
    normalized = bool(lowest < 0 or highest > 255)
    return Fix(
        batch="# Better still, leave do_rescale and do_normalize to the processor.\n"
        f"mean = torch.tensor({mean.tolist()})[:, None, None]\n"
        f"std = torch.tensor({spread.tolist()})[:, None, None]\n"
        f'pixels = batch["pixel_values"]{" * std + mean" if normalized else ""}\n'
        'batch["pixel_values"] = (pixels / 255 - mean) / std'
    )


@CAUSE.rule(Stage.CONTENT, reads=Images)
def _too_large(exam: Exam, images: Images) -> Findings:
    processor, model = images.processor, exam.model
    bright = [frame for frame in images.frames if frame.values.max() > LARGEST_RESCALED]
    # A model of the user's own may rescale for itself, and a few checkpoints take 0 to 255.
    takes_bytes = processor and not processor.do_rescale and not images.normalization
    if not bright or takes_bytes or not (processor or (model and model.standard)):
        return
    if images.normalization and images.normalization[0].max() > 1 and not processor.do_rescale:
        return
    rows = sorted({frame.number for frame in bright})
    lowest, highest = min(f.values.min() for f in bright), max(f.values.max() for f in bright)
    fix = _fix(images, lowest, highest)
    if len(bright) < len(images.frames):
        fix = Fix(upstream="processor(array, do_rescale=array.dtype == np.uint8)  # for each one")
    yield CAUSE.finding(
        f"`pixel_values` reaches {highest:.0f} in {name_rows(rows)}. The model was trained on "
        "values that were divided by 255 and normalized, which stay within about 3.",
        fix,
        "warning",
        column=PIXELS,
        rows=rows,
        evidence=images.drawn(bright[0].batch, rows),
    )
