"""Keep this release's solved notebooks for later releases to be tested against.

Run `python -m scripts.record_release` once, when releasing.
"""

import json

from grader import __version__, course
from tests.support import ROOT, solve


def main() -> None:
    folder = ROOT / "tests" / "releases" / __version__
    folder.mkdir()  # a recorded release never changes
    for lesson in course.lessons():
        notebook = solve(lesson.notebook())
        notebook["cells"] = [
            cell for cell in notebook["cells"] if not cell["id"].startswith("text-")
        ]
        text = json.dumps(notebook, indent=1, ensure_ascii=False) + "\n"
        (folder / lesson.path.name).write_text(text, encoding="utf-8", newline="\n")


if __name__ == "__main__":
    main()
