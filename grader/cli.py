"""The `grader` command. Each subcommand imports what it needs only when it runs."""

import argparse
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from grader import __version__
from grader.course import PACKAGE
from grader.errors import UserError, require
from grader.grading import command as grading


def main(argv: Sequence[str] | None = None) -> int:
    args = _parser().parse_args(argv)
    try:
        return args.run(args)
    except (UserError, OSError) as error:
        print(f"grader: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="grader", description="Batch Clinic: take the lessons, grade them, or write one."
    )
    parser.add_argument("--version", action="version", version=f"batch-clinic {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)

    def command(
        name: str, run: Callable[[argparse.Namespace], int], about: str
    ) -> argparse.ArgumentParser:
        added = commands.add_parser(name, help=about, description=about)
        added.set_defaults(run=run)
        return added

    lab = command("lab", _lab, "copy missing lessons to a work folder and open JupyterLab there")
    lab.add_argument(
        "dir",
        nargs="?",
        type=Path,
        default=Path("my-lessons"),
        metavar="DIR",
        help="default: my-lessons",
    )
    lab.add_argument("--port", type=int, help="the port for JupyterLab")
    lab.add_argument("--no-browser", action="store_true", help="only print the address")

    command("doctor", _doctor, "report versions, device and models, and fetch what is missing")

    grading.add_arguments(command("grade", grading.run, "grade a class's hand-ins"))
    grading.register(commands)

    stock = command("nbgrader-course", _nbgrader_course, "set up a course for stock nbgrader")
    stock.add_argument("dir", type=Path, metavar="DIR", help="a new or empty folder")

    alone = command(
        "standalone", _standalone, "write notebooks that carry the package, for Colab or an LMS"
    )
    alone.add_argument("dir", type=Path, metavar="DIR", help="where to write them")

    build = command("build", _build, "make the notebooks from their masters")
    build.add_argument("lessons", nargs="*", metavar="LESSON", help="such as 01; default: all")
    mode = build.add_mutually_exclusive_group()
    mode.add_argument("--check", action="store_true", help="write nothing, and fail on drift")
    mode.add_argument(
        "--execute", action="store_true", help="rerun solutions whose code is unchanged too"
    )

    badges = command("badges", _badges, 'write "Open in Colab" links and the install line')
    badges.add_argument("--repository", metavar="URL", help="default: the git remote 'origin'")
    badges.add_argument("--ref", help="a branch, tag or commit; default: the current branch")
    badges.add_argument("--off", action="store_true", help="remove them again")
    return parser


def _checkout() -> Path:
    """The clone that holds the masters and solutions, which an installed package lacks."""
    for folder in (Path.cwd(), *Path.cwd().parents, PACKAGE.parent):
        if any((folder / "solutions").glob("[0-9][0-9]_*.md")):
            return folder
    raise UserError("This needs the solutions/ folder. Run it inside a clone of the project.")


def _lab(args: argparse.Namespace) -> int:
    require("jupyterlab", extra="lab")
    from grader.lab.launch import open_lab

    return open_lab(args.dir, port=args.port, browser=not args.no_browser)


def _doctor(args: argparse.Namespace) -> int:
    from grader.doctor import examine

    return examine()


def _nbgrader_course(args: argparse.Namespace) -> int:
    require("nbgrader", extra="grade")
    from grader.authoring.nbgrader_course import create_course

    assignments = create_course(_checkout(), args.dir)
    print(f"{args.dir} is an nbgrader course with {len(assignments)} assignments in release/.")
    return 0


def _standalone(args: argparse.Namespace) -> int:
    from grader.authoring.standalone import write_standalone

    for path in write_standalone(args.dir):
        print(f"wrote {path}")
    return 0


def _build(args: argparse.Namespace) -> int:
    require("jupytext", extra="author")
    from grader.authoring.build import drifted

    if not args.check:
        return _rebuild(args.lessons, execute=args.execute)
    root = _checkout()
    stale = drifted(root, args.lessons)
    for path in stale:
        print(f"{path.relative_to(root)} differs from its source. Run `grader build`.")
    return 1 if stale else 0


def _badges(args: argparse.Namespace) -> int:
    require("jupytext", extra="author")
    from grader.authoring.colab import choose_address, save_address

    root = _checkout()
    save_address(root, None if args.off else choose_address(root, args.repository, args.ref))
    return _rebuild((), execute=False)


def _rebuild(lessons: Sequence[str], *, execute: bool) -> int:
    from grader.authoring.build import build

    root = _checkout()
    for path in build(root, lessons, execute=execute):
        print(f"wrote {path.relative_to(root)}", flush=True)
    return 0
