"""Take the README's pictures from the real product, in JupyterLab: `make pictures`."""

import os
import tempfile
from pathlib import Path

from tests.browser.lab import jupyterlab, shows

OUT = Path(__file__).parents[1] / "docs" / "pictures"

TEMPTING_FIX = """\
def collate(rows, tokenizer):
    batch = tokenizer.pad([{"input_ids": row["input_ids"]} for row in rows], return_tensors="pt")
    return {**batch, "labels": batch["input_ids"].clone()}"""

OWN_PIPELINE = """\
from transformers import DataCollatorForLanguageModeling
tokenizer = kit.gpt2_tokenizer(pad=True)
rows = [tokenizer(m.reply + tokenizer.eos_token) for m in kit.messages(200)]
collator = DataCollatorForLanguageModeling(tokenizer, mlm=False)
grader.diagnose(rows, collator, kit.tiny_gpt2())"""


def main() -> None:
    os.environ["BATCH_CLINIC_SEED"] = "0"
    OUT.mkdir(exist_ok=True)
    with (
        tempfile.TemporaryDirectory() as folder,
        jupyterlab(Path(folder), width=1360, scale=1.5) as lab,
    ):
        lab.run("grader.start")
        lab.type_over("# Exercise 01.5", TEMPTING_FIX)
        check = lab.run("# Check 01.5")
        shows(check, "Not yet")
        check.locator(".bc").screenshot(path=OUT / "failed-check.png")
        report = lab.run_in_new_cell_below("# Check 01.5", OWN_PIPELINE)
        shows(report, "eos-masked")
        report.locator(".bc").screenshot(path=OUT / "diagnose.png")


if __name__ == "__main__":
    main()
