"""The settings that keep a Trainer from cluttering a notebook or its folder."""

from typing import Any

import torch

from grader.kit.data import scratch_folder


def quiet_settings(*, use_cpu: bool = False) -> dict[str, Any]:
    """Keywords for `TrainingArguments`: no checkpoints, trackers or progress bars."""
    return {
        "output_dir": str(scratch_folder()),
        "save_strategy": "no",
        "report_to": [],
        "disable_tqdm": True,
        "use_cpu": use_cpu,
        # Pinning warns wherever there is no CUDA device to copy to.
        "dataloader_pin_memory": not use_cpu and torch.cuda.is_available(),
    }
