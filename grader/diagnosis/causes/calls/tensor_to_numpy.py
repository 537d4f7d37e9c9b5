"""NumPy reads only the CPU's memory, and keeps no record for `backward`. So torch won't hand it a
tensor that is on a GPU, or one that requires a gradient. A model's output is often both. It happens
in `.numpy()`, and wherever a tensor is passed to NumPy, scikit-learn or Matplotlib.
"""

import re

from grader.diagnosis.cause import Cause, Example, Findings, Stage
from grader.diagnosis.exam import Exam
from grader.diagnosis.fix import Fix
from grader.diagnosis.probes.crash import Crash

CAUSE = Cause(
    "tensor-to-numpy",
    "NumPy is given a tensor that is on a GPU, or requires a gradient",
    lesson="03_cpu_bound_tensors",
    cure="Convert it with `tensor.detach().cpu().numpy()`.",
    rank=882,
    messages=("device type tensor to numpy", "Can't call numpy() on Tensor that requires grad"),
    example=Example(
        """
          from grader import kit

          device = kit.second_device()
          batch = kit.bert_tokenizer()(kit.texts(4, SEED), padding=True, return_tensors="pt")
          model = kit.tiny_bert(num_labels=len(kit.TOPICS)).to(device)
          logits = model(**batch.to(device)).logits
        - scores = logits.detach().numpy()
        + scores = logits.detach().cpu().numpy()
        """,
        use="run",
    ),
)

_FIX = Fix(
    upstream="# Convert the tensor like this. A loss that you train on must stay a tensor.\n"
    "array = tensor.detach().cpu().numpy()"
)


@CAUSE.rule(Stage.CRASH)
def _refused_by_torch(exam: Exam, crash: Crash) -> Findings:
    # A tensor on the meta device has no values to bring back.
    if away := re.search(r"can't convert (?!meta)(\S+) device type tensor to numpy", crash.text):
        yield CAUSE.finding(
            f"The tensor is on {away[1]}, and NumPy can read only the CPU's memory.", _FIX
        )
    elif CAUSE.messages[1] in crash.text:
        yield CAUSE.finding(
            "The tensor is still recorded for `backward`, and NumPy can't carry that record on.",
            _FIX,
        )
