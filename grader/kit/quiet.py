"""Turn off library chatter that would bury a lesson's own output. Warnings stay on."""

import os


def silence_progress_reports() -> None:
    os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")  # or each DataLoader worker warns
    import datasets
    import transformers

    datasets.disable_progress_bars()
    transformers.logging.disable_progress_bar()
    # load_dataset("csv") reports each use to a server, and waits for it when offline.
    datasets.config.HF_UPDATE_DOWNLOAD_COUNTS = False
