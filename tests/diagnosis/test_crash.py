"""After a traceback in a real IPython shell, `grader.diagnose()` explains it."""

import subprocess
import sys
from importlib.util import find_spec
from textwrap import dedent

import pytest
import torch
import transformers

import grader
from grader.diagnosis.causes import CAUSES
from grader.diagnosis.engine.crash import report_on_crash
from grader.diagnosis.probes import private
from grader.diagnosis.probes.crash import Crash
from grader.diagnosis.probes.last_error import is_unrelated
from grader.errors import UserError
from tests.diagnosis.examples import EXAMPLES, one_epoch
from tests.diagnosis.test_pasting import Notebook, leaving_no_shell_behind  # noqa: F401

SETUP = """
import datasets, torch, transformers
from torch.nn import functional as F
from torch.utils.data import DataLoader
from transformers import DataCollatorWithPadding, Trainer, TrainingArguments
from grader import kit

tok = kit.bert_tokenizer()
raw = kit.dataset(24)
"""
ROWS = """
rows = raw.map(lambda row: tok(row["text"]), remove_columns="text")
net = kit.tiny_bert(num_labels=len(kit.TOPICS))
"""
LOOP = "for batch in train_dl:\n    net(**batch).loss.backward()"
PADDED = "train_dl = DataLoader(rows, 4, collate_fn=DataCollatorWithPadding(tok))\n"
needs_peft = pytest.mark.skipif(not find_spec("peft"), reason="needs peft")


@pytest.fixture(autouse=True)
def leaving_no_last_error():
    yield
    for name in ("last_value", "last_type", "last_traceback", "last_exc"):
        vars(sys).pop(name, None)


class Session(Notebook):
    def __init__(self, *cells):
        super().__init__()
        self.shell.InteractiveTB.set_mode("Minimal")
        for cell in (SETUP, *cells):
            self.run(cell)

    def run(self, cell):
        self.shell.run_cell(dedent(cell), store_history=True).raise_error()

    def crash(self, cell):
        self.error = self.shell.run_cell(dedent(cell), store_history=True).error_in_exec
        assert self.error is not None

    def explained(self, cell, cause):
        self.crash(cell)
        report = self.report("diagnose()")
        assert report.findings[0].cause == cause and not report.ok, report
        assert type(self.error).__name__ in report.findings[0].error
        return report

    def cured(self, cell, cause):
        """The fix is pasted twice, and then the cell runs."""
        report = self.explained(cell, cause)
        assert report.fix_tried, report
        for each in (report.fix, report.fix, cell):
            self.run(each)
        return report


def test_thread_a_a_column_given_as_the_dataset():
    session = Session(
        """
        gpt = kit.gpt2_tokenizer()
        gpt.pad_token = gpt.eos_token
        path = kit.write_csv({"sentence": kit.texts(40)}, delimiter=";")
        table = datasets.Dataset.from_csv(path, sep=";", cache_dir=str(kit.scratch_folder()))
        table = table.map(lambda rows: gpt(rows["sentence"], truncation=True), batched=True)
        table = table.remove_columns("sentence").with_format("torch")
        collator = DataCollatorWithPadding(gpt)
        train_dl = DataLoader(table["input_ids"], 16, shuffle=True, collate_fn=collator)
        """
    )
    report = session.cured("for batch in train_dl:\n    pass", "wrong-container")
    assert "`for batch in train_dl:`" in report.coverage


def test_thread_b_rows_of_shape_one_by_length_in_a_trainer():
    session = Session(
        """
        encoded = [dict(tok([text], return_tensors="pt")) for text in kit.texts(24)]
        masking = transformers.DataCollatorForLanguageModeling(tok, pad_to_multiple_of=8)
        args = TrainingArguments(**kit.quiet_settings())
        mlm = Trainer(kit.tiny_bert("masked-lm"), args, masking, encoded)
        """
    )
    assert "mlm.train_dataset" in session.cured("mlm.train()", "extra-dimension").fix


THREAD_C = """
def tokenize(rows):
    return tok(rows["text"], padding=True, return_tensors="pt")

rows = kit.dataset(48).map(tokenize, batched=True, batch_size=16, remove_columns="text")
net = kit.tiny_bert(num_labels=len(kit.TOPICS))
"""


def test_thread_c_lists_from_map():
    session = Session(THREAD_C, "train_dl = DataLoader(rows, 16)")
    session.run("older = Trainer(net, TrainingArguments(**kit.quiet_settings()), None, raw)")
    cell = "for batch in train_dl:\n    batch = {k: v.to('cpu') for k, v in batch.items()}"
    session.cured(cell, "lists-not-tensors")


def test_thread_c_a_batch_that_spans_two_batches_of_map():
    session = Session(THREAD_C, "train_dl = DataLoader(rows.with_format('torch'), 20)")
    session.cured("list(train_dl)", "padded-per-map-batch")


def test_thread_c_tensors_left_on_the_cpu():
    session = Session(THREAD_C, "batch = rows.remove_columns('label').with_format('torch')[:16]")
    session.run("net.to(kit.second_device())")
    report = session.explained("net(**batch)", "device-mismatch")
    assert "in a loop, put it before the call of the model" in report.fix_note


@pytest.mark.parametrize(
    ("cell", "words"),
    [
        ("numpy.argmax(logits.detach().to(kit.second_device()).numpy())", "only the CPU's memory"),
        ("numpy.asarray(logits.detach().to(kit.second_device()))", "only the CPU's memory"),
        ("numpy.mean([logits.sum(), logits.sum()])", "still recorded for `backward`"),
    ],
)
def test_a_tensor_that_numpy_cannot_take(cell, words):
    session = Session(ROWS, "import numpy\nlogits = net(torch.tensor([[5, 6]])).logits")
    assert words in session.explained(cell, "tensor-to-numpy").findings[0].message


@pytest.mark.parametrize(
    "loader",
    [
        "DataLoader(rows.with_format('torch'), 4, num_workers=1)",
        "accelerate.data_loader.prepare_data_loader(DataLoader(rows.with_format('torch'), 4))",
    ],
)
def test_the_loader_is_found_behind_workers_and_accelerate(loader):
    session = Session(ROWS, f"import accelerate\ntrain_dl = {loader}")
    session.run("other_train_dl = DataLoader(raw)")
    report = session.explained(LOOP, "no-padding")
    assert "`train_dl` as the loader, `net` as the model" in report.coverage + str(report.notes)


@pytest.mark.parametrize(
    "cell",
    ["next(iter(DataLoader(rows, 4)))", "transformers.default_data_collator(list(rows)[:4])"],
)
def test_objects_without_a_name_are_found(cell):
    Session(ROWS).explained(cell, "no-padding")


def test_without_torchs_private_names_the_loader_is_found_among_the_variables(monkeypatch):
    for gone in (private.LOADER_DATA, private.LOADER_COLLATOR):
        with monkeypatch.context() as patch:
            patch.setattr(gone, "name", "_of_old")
            Session(ROWS, "train_dl = DataLoader(rows, 4)").explained(LOOP, "no-padding")


def test_the_cause_of_this_error_comes_before_a_likelier_root():
    late_gap = "rows = rows.map(lambda r, n: {'label': r['label'] if n < 23 else None}, True)"
    session = Session(ROWS, late_gap, PADDED, "net = kit.tiny_bert(num_labels=2)")
    report = session.explained(LOOP, "label-out-of-range")
    usual = session.report("diagnose(train_dl, model=net)")
    assert usual.findings[0].cause == report.findings[1].cause == "missing-values"


def test_a_fault_that_the_failing_batch_lacks_is_reported_too():
    session = Session(ROWS, PADDED, "net = kit.tiny_bert(num_labels=2, max_position_embeddings=24)")
    session.run("short = next(iter(DataLoader(rows, 1, collate_fn=train_dl.collate_fn)))")
    report = session.explained("if train_dl:\n    net(**short)", "label-out-of-range")
    assert "sequence-too-long" in [finding.cause for finding in report.problems]


def test_a_dataset_that_is_passed_to_predict_is_examined():
    trainer = "t = Trainer(net, TrainingArguments(**kit.quiet_settings()), None, rows, None, tok)"
    session = Session(ROWS, trainer, "test = rows.map(lambda row: {'label': [1] * row['label']})")
    session.crash("t.predict(test)")
    assert "`test` as the dataset" in str(session.report("diagnose()").notes)


def test_of_two_models_the_one_in_the_cell_is_taken_and_otherwise_none():
    session = Session(ROWS, "train_dl, other = DataLoader(rows, 4), kit.tiny_gpt2()")
    assert "`net` as the model" in str(session.explained(LOOP, "no-padding").notes)
    assert "No model was given" in str(session.explained("list(train_dl)", "no-padding").notes)


def test_a_fix_uses_the_names_of_the_cell_and_not_those_of_a_function():
    session = Session(ROWS, "train_dl = DataLoader(rows, 4)", "def fit(data):\n    list(data)")
    session.cured("fit(train_dl)", "no-padding")


def test_a_sound_pipeline_that_crashed_is_not_ok():
    session = Session(ROWS, PADDED)
    report = session.explained(f"{LOOP}\n    batch['labels'].view(7, 7)", "unexplained")
    assert "line 3 of your code: `batch['labels'].view(7, 7)`" in report.findings[0].message


def test_a_fault_that_is_not_this_errors_cause_comes_second():
    session = Session(ROWS, "train_dl = DataLoader(rows, 4)")
    report = session.explained("torch.ones(len(train_dl)) @ torch.ones(3)", "unexplained")
    assert report.findings[1].cause == "no-padding"


@pytest.mark.parametrize("error", [ValueError("no"), KeyboardInterrupt(), SystemExit(1)])
def test_an_error_without_a_traceback_is_unexplained(error):
    assert [finding.cause for finding in grader.diagnose(error).problems] == ["unexplained"]


def test_looking_around_leaves_the_error_fresh_and_a_change_makes_it_stale():
    session = Session(ROWS, "train_dl = DataLoader(rows, 4)")
    session.crash(LOOP)
    session.run("print(len(rows), rows[0].keys())")
    for _ in range(2):
        assert "Your code raised" in session.report("diagnose()").coverage
    session.run(PADDED)
    report = session.report("diagnose()")
    assert report.ok and "other code has run since" in report.notes[-1]


@pytest.mark.parametrize("cell", ["train_dll", "1 / 0", "import no_such_package"])
def test_an_unrelated_error_is_set_aside(cell):
    session = Session(ROWS, "train_dl = DataLoader(rows, 4)")
    session.crash(cell)
    report = session.report("diagnose()")
    assert report.findings[0].cause == "no-padding" and "set aside" in report.notes[-1]


def test_without_an_error_the_variables_are_examined_and_raw_rows_are_not():
    session = Session()
    for _ in range(2):
        with pytest.raises(UserError, match=r"Pass what you have: `diagnose\(trainer\)`"):
            session.report("diagnose()")
    session.run(ROWS + "pad = DataCollatorWithPadding(tok)")
    report = session.report("diagnose()")
    assert report.ok and "`rows` as the dataset, `pad` as the collator" in report.notes[0]


@pytest.mark.thorough
def test_at_pythons_own_prompt():
    lines = [SETUP, ROWS, "import grader", "train_dl = DataLoader(rows, 4)", "list(train_dl)"]
    ask = "print('CAUSES', [each.cause for each in grader.diagnose().problems])"
    typed = "\n".join([*lines, ask, PADDED, ask, ""])
    ended = subprocess.run([sys.executable, "-i"], input=typed, capture_output=True, text=True)
    assert ended.stdout.splitlines()[-2:] == ["CAUSES ['no-padding']", "CAUSES []"], ended.stderr


def test_a_pasted_message_gives_only_candidates():
    report = grader.diagnose("RuntimeError: stack expects each tensor\n to be equal size, but got")
    assert "no-padding" in [finding.cause for finding in report.findings] and not report.ok
    assert "CANDIDATE" in report.to_text() and "ERROR" not in report.to_text()
    unknown = grader.diagnose("ValueError: something new")
    assert not unknown.ok and "No known cause" in unknown.to_html()


def test_lightnings_trainer_is_told_about_watching():
    trainer = type("Trainer", (), {"__module__": "lightning.pytorch.trainer.trainer"})()
    with pytest.raises(TypeError, match=r"grader\.watch\(\)"):
        grader.diagnose(trainer)


SAVED = """
folder = kit.scratch_folder()
net = kit.tiny_bert(num_labels=4)
net.save_pretrained(folder / "checkpoint-5")
Auto = transformers.AutoModelForSequenceClassification
"""
SCORES = "scores, classes = torch.randn(4, 3), torch.tensor([0, 1, 2, 1])"
GAPS = "raw = datasets.Dataset.from_dict({'text': ['a', None, 'b c'], 'note': [None, 'x', 'y']})"
PROMPT = "gpt, prompt = kit.tiny_gpt2(), kit.gpt2_tokenizer()('a b', return_tensors='pt')\n"
# The cause, the cells before, the cell that fails, and words of the fix, which then runs.
REWRITTEN = [
    (
        "unknown-argument",
        "",
        "TrainingArguments(evaluation_strategy='no', n_gpus=1)",
        "(eval_strat",
    ),
    ("no-padding", "", "x = tok(kit.texts(9), return_tensors='pt')", "x = tok("),
    (
        "no-padding",
        "",
        "tok(kit.texts(9), padding='max_length', max_length=14, return_tensors='pt')",
        "truncation=True",
    ),
    (
        "no-pad-token",
        "gpt = kit.gpt2_tokenizer()",
        "gpt(kit.texts(4), padding=True)",
        "gpt.pad_token =",
    ),
    (
        "missing-values",
        GAPS,
        "raw.map(lambda r: tok(r['text']), batched=True)",
        "row['text'] is not None)",
    ),
    ("missing-values", GAPS, "raw.map(lambda r: tok(r['text']))", "raw = raw.filter"),
    (
        "missing-values",
        GAPS,
        "raw.map(lambda r, tok=tok: tok(r['text']), num_proc=2)",
        "raw.filter",
    ),
    ("texts-not-strings", "", "tok(raw.to_pandas()['text'].values, padding=True)", "tok(list("),
    ("texts-not-strings", "", "tok(text=['a', 12])", "map(str"),
    (
        "rows-changed-in-map",
        "",
        "(datasets.DatasetDict(a=raw)\n.map(lambda r: {'n': [1]}, batched=True))",
        "['text', 'label']",
    ),
    ("ignored-label-decoded", "", "tok.decode(torch.tensor([2000, -100]))", "!= -100"),
    (
        "ignored-label-decoded",
        "",
        "tok.batch_decode(torch.tensor([[2000, -100]]).numpy())",
        "for ids in",
    ),
    ("files-missing", SAVED, "Auto.from_pretrained(folder)", "checkpoint-5"),
    ("files-missing", SAVED, "Auto.from_pretrained(str(folder / 'checkpoint-6'))", "checkpoint-5"),
    (
        "checkpoint-misfit",
        SAVED,
        "Auto.from_pretrained(folder / 'checkpoint-5', num_labels=2)",
        "ignore_mis",
    ),
    (
        "checkpoint-misfit",
        SAVED,
        "net.load_state_dict(torch.nn.DataParallel(net).state_dict())",
        "'module.'",
    ),
    (
        "checkpoint-misfit",
        SAVED,
        "net.load_state_dict({'model': net.state_dict(), 'epoch': 1})",
        "['model']",
    ),
    (
        "checkpoint-misfit",
        SAVED,
        "net.load_state_dict(kit.tiny_bert(num_labels=4, vocab_size=9).state_dict())",
        "net.resize_token_embeddings(9)",
    ),
    (
        "loss-arguments",
        SCORES,
        "torch.nn.CrossEntropyLoss()(scores, classes[:, None].float())",
        "squeeze(1).long()",
    ),
    (
        "loss-arguments",
        SCORES,
        "F.binary_cross_entropy_with_logits(scores[:, :1], classes)",
        "classes.float()",
    ),
    (
        "loss-arguments",
        SCORES + "\nout = transformers.modeling_outputs.SequenceClassifierOutput(logits=scores)",
        "F.cross_entropy(out, classes)",
        "out.logits",
    ),
    ("label-out-of-range", SCORES, "F.cross_entropy(scores, classes + 1)", "from 0"),
    (
        "no-labels",
        ROWS + "batch = tok('a', return_tensors='pt')",
        "out = net(**batch)\nout.loss.backward()",
        "labels=",
    ),
    (
        "batch-not-unpacked",
        PROMPT,
        "gpt.generate(prompt, max_new_tokens=1)",
        "generate(**prompt, max",
    ),
    (
        "unknown-argument",
        "layer = torch.nn.Linear(1, 1)",
        "layer(**{'inputs': torch.ones(1)})",
        "rename 'inputs' to 'input'",
    ),
    (
        "unexplained",
        "class Trainer:\n    def __init__(self): ...",
        "Trainer(tokenizer=tok)",
        "your own code",
    ),
    ("no-such-key", "", "raw.map(lambda row: row['txt'])", "ask for 'text'"),
    ("no-such-key", "batch = {'labels': torch.ones(1)}", "batch['label']", "ask for 'labels'"),
    ("loss-arguments", SCORES, "F.cross_entropy(scores.argmax(-1), classes)", "argmax"),
    ("unknown-argument", "", "torch.utils.data.DataLoader(raw, collator=len)", "`collate_fn`"),
    ("unexplained", SCORES, "F.cross_entropy(scores, classes + 0.5)", "your own code"),
    ("unexplained", "", "tok('a', padding='sideways')", "your own code"),
    ("unexplained", "def mine(a): ...", "mine(torch.ones(1), b=1)", "your own code"),
]


@pytest.mark.parametrize(
    ("cause", "before", "cell", "words"),
    REWRITTEN,
    ids=[f"{c[0]}-{n}" for n, c in enumerate(REWRITTEN)],
)
def test_a_call_that_failed_is_explained_and_its_fix_runs(cause, before, cell, words):
    session = Session(before)
    fix = session.explained(cell, cause).findings[0].fix
    assert words in fix
    for _ in range(2):
        session.run(fix)


def test_the_prompt_of_a_generate_that_failed_is_examined():
    session = Session(PROMPT, "prompt['input_ids'] += 60000")
    session.explained("gpt.generate(**prompt, max_new_tokens=1)", "token-id-out-of-range")


def test_a_renamed_argument_is_found_by_its_type():
    if transformers.__version__.startswith("4."):
        pytest.skip("this release still takes it")
    report = Session(ROWS).explained("Trainer(net, tokenizer=tok)", "unknown-argument")
    assert "Trainer(net, processing_class=tok)" in report.fix


@needs_peft
def test_an_adapter_of_another_rank_and_a_folder_without_one():
    session = Session(
        SAVED,
        """
        import peft
        def lora(r):
            config = peft.LoraConfig(r=r, target_modules=["query"])
            return peft.get_peft_model(kit.tiny_bert(), config)
        lora(4).save_pretrained(folder / "adapter")
        """,
    )
    report = session.explained(
        "lora(8).load_adapter(folder / 'adapter', 'default')", "checkpoint-misfit"
    )
    assert "saved with rank 4" in report.findings[0].message
    cell = "peft.PeftModel.from_pretrained(net, str(folder / 'checkpoint-5'))"
    assert "adapter_config.json" in session.explained(cell, "files-missing").findings[0].message


@needs_peft
def test_an_adapter_that_was_saved_with_more_tokens():
    session = Session(
        SAVED,
        """
        import peft
        net.resize_token_embeddings(30526, mean_resizing=False)
        tuned = peft.get_peft_model(net, peft.LoraConfig(target_modules=["query"]))
        tuned.save_pretrained(folder / "adapter", save_embedding_layers=True)
        base = kit.tiny_bert(num_labels=4)
        """,
    )
    cell = "peft.PeftModel.from_pretrained(base, folder / 'adapter')"
    assert "base.resize_token_embeddings(30526)" in session.explained(cell, "checkpoint-misfit").fix


CALLS = [
    cause.id
    for cause in CAUSES.values()
    if cause.example and cause.example.available and ".calls." in cause.rules[0].ask.__module__
]


@pytest.mark.parametrize("cause", CALLS)
def test_a_call_that_failed_has_one_cause_though_its_source_is_unknown(cause):
    example = CAUSES[cause].example
    names = example.run()
    with pytest.raises(Exception) as raised:
        one_epoch(names, example.use)
    report = report_on_crash(raised.value)
    assert [finding.cause for finding in report.problems] == [cause], report


LOUD = [
    name
    for name, (_, example) in EXAMPLES.items()
    if not example.silent and example.use != "run" and example.available
]


@pytest.mark.thorough
@pytest.mark.parametrize("name", LOUD)
def test_every_fault_that_stops_an_epoch_is_named_from_its_traceback(name):
    cause, example = EXAMPLES[name]
    names = example.run()
    with pytest.raises(Exception) as raised:
        one_epoch(names, example.use)
    report = report_on_crash(raised.value)
    assert report.findings[0].cause == cause, report.to_text()


def test_a_cell_is_known_under_the_name_that_colabs_ipython_gives_it():
    code = compile("1 / 0", "<cell>", "exec").replace(co_name="<cell line: 0>")
    with pytest.raises(ZeroDivisionError) as raised:
        exec(code, {"weights": torch.ones(2)})
    error = raised.value.with_traceback(raised.tb.tb_next)

    assert is_unrelated(Crash(error))
