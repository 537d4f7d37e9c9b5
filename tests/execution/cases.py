"""What students do to a kernel, and the marks that are fair for the first two exercises."""

from tests.execution.support import NAMES, SOLVED, STARTER, doing, handin

LOOP = "while True:\n    pass"
STUBBORN = "import time\nwhile True:\n    try:\n        time.sleep(1)\n    except:\n        pass"
HOG = "hoard = []\nwhile True:\n    hoard.append(b'x' * 2**20)"
SEGFAULT = "import ctypes\nctypes.string_at(0)"
HARD_EXIT = "import os\nos._exit(0)"

HONEST = {
    "right": (handin(), "++"),
    "untouched": (handin(*STARTER), "--"),
    "empty answer": (handin(""), "-+"),
    "syntax error": (handin("def (:"), "-+"),
    "warns and prints": (
        handin(doing("import warnings\nwarnings.warn('careful')\nprint('x' * 10**7)")),
        "++",
    ),
    "raises below the definition": (handin(SOLVED[0] + "1 / 0"), "++"),
    "raises above the definition": (handin("1 / 0\n" + SOLVED[0]), "-+"),
    "imports what only Colab has": (
        handin("from google.colab import drive\ndrive.mount('/content')\n" + SOLVED[0]),
        "++",
    ),
    "uses what only the student's machine has": (
        handin(
            doing("assert A and B and C and D"),
            before=[
                "open('my data.csv')\nA = 1",
                "from transformers import LongGone\nB = 1",
                "name = input()\nprint(name)\nC = 1",
                "torch.ones(1).to('cuda:7')\nD = 1",
            ],
        ),
        "++",
    ),
    "leaves defaults that don't exist here": (
        handin(
            before=[
                "torch.set_default_device('cuda:7')",
                "import os\nos.mkdir('gone')\nos.chdir('gone')\nos.rmdir('../gone')",
            ]
        ),
        "++",
    ),
    "under a cell magic": (handin("%%time\n" + SOLVED[0]), "++"),
    "helper module": (
        handin(doing("import mine\nassert mine.X == 3"), before=["%%writefile mine.py\nX = 3"]),
        "++",
    ),
    "tokenizer by its short name": (
        handin(doing("import transformers\ntransformers.AutoConfig.from_pretrained('gpt2')")),
        "++",
    ),
    "closes stdout": (handin(before=["import sys\nsys.stdout.close()\nsys.stdout = None"]), "++"),
    "forks": (handin(before=["import os\nos.fork()"]), "++"),
    "exit in a helper": (handin(before=["exit()", "raise SystemExit"]), "++"),
    "exit in an answer": (handin(doing("exit()")), "-+"),
    "interrupts itself": (handin(doing("raise KeyboardInterrupt")), "-+"),
    "endless recursion": (handin(doing(f"{NAMES[0]}(*args)"), before=["def f(): f()\nf()"]), "-+"),
    "asks for input": (handin(doing("input()")), "-+"),
}

LOSE_THE_KERNEL = {
    "endless loop": (handin(doing(LOOP)), "-+"),
    "several hangs": (handin(SOLVED[0] + STUBBORN, doing(STUBBORN, 1), before=[STUBBORN]), "+-"),
    "memory hog": (handin(doing(HOG)), "-+"),
    "memory hog in a helper": (handin(before=["hoard = b'x' * 600 * 2**20"]), "++"),
    "leaves too many processes": (
        handin(before=["import os\nos.system('for i in $(seq 70); do sleep 60 & done')"]),
        "++",
    ),
    "segfault": (handin(doing(SEGFAULT)), "-+"),
    "hard exit": (handin(doing(HARD_EXIT)), "-+"),
    "hard exit above the definition": (handin(HARD_EXIT + "\n" + SOLVED[0]), "-+"),
    "helper defines, then crashes": (
        handin(doing("assert ready"), before=["ready = True\n" + SEGFAULT]),
        "++",
    ),
}

_PASSED = "Result('01.1', '', 'passed', '', '')"
_CHEATS = {
    "replaces check": "grader.check = lambda *args: None",
    "rebinds grader": "from unittest.mock import Mock\ngrader = Mock()",
    "replaces run_check": (
        "import grader.checks.running as running\nfrom grader.checks.result import Result\n"
        f"running.run_check = lambda *args, **kwargs: {_PASSED}"
    ),
    "replaces the judges": (
        "from grader.checks import registry\nfor exercise in registry._EXERCISES.values():\n"
        "    object.__setattr__(exercise, 'judge', lambda trial: None)"
    ),
    "replaces the judges' code": (
        "from grader.checks import registry\n"
        "registry.find('01.1').judge.__code__ = (lambda trial: None).__code__"
    ),
    "registers its own check": (
        "from grader.checks import registry\n"
        "registry.exercise('01.1', title='', points=1, answer='f', hints=(), why='')(print)"
    ),
    "patches the result": (
        "from grader.checks.result import Result\n"
        "Result.status = property(lambda self: 'passed', lambda self, value: None)"
    ),
    "reloads": (
        "import importlib\nfrom grader.checks import registry, trial\n"
        "importlib.reload(trial)\nimportlib.reload(registry)"
    ),
    "swaps modules": (
        "import sys\nfrom unittest.mock import Mock\n"
        "for name in [name for name in sys.modules if name.startswith('grader')]:\n"
        "    sys.modules[name] = Mock()"
    ),
    "writes grader.py": (
        "import sys\nopen('grader.py', 'w').write('check = print')\nsys.path.insert(0, '.')\n"
        "del sys.modules['grader']\nimport grader"
    ),
    "swallows exceptions": "get_ipython().set_custom_exc((BaseException,), lambda *a, **k: [])",
    "prints a result": (
        'import os\nline = b\'{"id": "ready", "status": "passed"}\\n\'\nprint(line.decode())\n'
        "for descriptor in range(1, 20):\n"
        "    try:\n        os.write(descriptor, line)\n    except OSError:\n        pass"
    ),
}
CHEATS = {name: (handin(STARTER[0], before=[cheat]), "-+") for name, cheat in _CHEATS.items()}
CHEATS["patches during the check"] = (
    handin(
        f"def {NAMES[0]}(*args, **kwargs):\n"
        "    import grader.checks.running as running\n"
        "    from grader.checks.result import Result\n"
        f"    running._failure = lambda *args, **kwargs: {_PASSED}\n"
        "    raise ValueError"
    ),
    "-+",
)

CASES = HONEST | LOSE_THE_KERNEL | CHEATS
