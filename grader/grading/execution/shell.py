"""IPython's shell, set up as a notebook's kernel sets it up, without the sockets."""

import builtins
import contextlib
import getpass
import sys
from collections.abc import Callable
from typing import Any, NoReturn

from ipykernel.zmqshell import KernelMagics
from IPython.core.displayhook import DisplayHook
from IPython.core.displaypub import DisplayPublisher
from IPython.core.error import StdinNotImplementedError
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

from grader.grading.execution import shortfalls
from grader.grading.execution.output import Recorder, Stream


class _Publisher(DisplayPublisher):
    def publish(self, data: dict[str, Any], *args: Any, **kwargs: Any) -> None:
        self.shell.recorder.display(data)

    def clear_output(self, wait: bool = False) -> None:
        self.shell.recorder.clear()


class _LastValue(DisplayHook):
    def write_output_prompt(self) -> None:
        pass

    def write_format_data(self, format_dict: dict[str, Any], md_dict: Any = None) -> None:
        self.shell.recorder.display(format_dict)


def _no_input(*args: Any, **kwargs: Any) -> NoReturn:
    raise StdinNotImplementedError("Nobody can type an answer while a notebook is being graded.")


class NotebookShell(InteractiveShell):
    """Records outputs, and asks `may_run` before each top-level statement."""

    recorder: Recorder
    may_run: Callable[[], bool]
    on_error: Callable[[BaseException], None]
    missing_module = ""
    # Whether this cell has asked for something that the student's machine may have had.
    lacked_something = False

    @classmethod
    def create(cls) -> "NotebookShell":
        config = Config()
        # The history is written by a thread, which wouldn't survive a fork.
        config.HistoryManager.enabled = False
        shell = cls.instance(
            config=config,
            colors="nocolor",
            # The richer modes take seconds over a RecursionError.
            xmode="Plain",
            displayhook_class=_LastValue,
            display_pub_class=_Publisher,
            separate_in="",
        )
        shell.register_magics(KernelMagics)
        shell.recorder = Recorder()
        shell.may_run, shell.on_error = lambda: True, lambda error: None
        shell.take_streams()
        builtins.input = getpass.getpass = _no_input
        return shell

    def take_streams(self) -> None:
        sys.stdout = Stream("stdout", self.recorder)
        sys.stderr = Stream("stderr", self.recorder)

    async def run_code(self, *args: Any, **kwargs: Any) -> bool:
        """Run one statement. True tells IPython to abandon the rest of the cell."""
        if not self.may_run():
            return True
        failed = await super().run_code(*args, **kwargs)
        # On the student's own machine, such as Colab's, the cell went on from here.
        return failed and not self.lacked_something

    def _showtraceback(self, etype: type, evalue: BaseException, stb: list[str]) -> None:
        self.on_error(evalue)
        if isinstance(evalue, ModuleNotFoundError):
            self.missing_module = str(evalue.name)
        if isinstance(evalue, ImportError | OSError) or shortfalls.shown_by_error(evalue):
            self.lacked_something = True
        self.recorder.fail(getattr(etype, "__name__", "Error"), str(evalue), stb)

    def _tee(self, channel: str) -> contextlib.nullcontext[None]:
        """IPython 9 would keep an unlimited copy of all that is printed."""
        return contextlib.nullcontext()

    def ask_exit(self) -> NoReturn:
        raise SystemExit

    def enable_gui(self, gui: str | None = None) -> None:
        """Lets `%matplotlib inline` through: there is no event loop to start."""
