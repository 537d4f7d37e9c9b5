"""Run by each new kernel as PYTHONSTARTUP: import the libraries while the page is still loading."""


def _head_start() -> None:
    import contextlib
    import gc
    import importlib
    import sys

    if "ipykernel" not in sys.modules:  # a Python prompt in JupyterLab's terminal
        return
    # Collecting garbage among objects that live for ever is a quarter of the import time.
    gc.disable()
    with contextlib.suppress(Exception):  # the lesson's own imports will report it
        for module in ("torch", "datasets", "transformers.data.data_collator"):
            importlib.import_module(module)
    gc.freeze()
    gc.enable()


_head_start()
del _head_start
