"""Join fixes into one program, written for the names that were passed to `diagnose`."""

import ast
from collections.abc import Mapping
from dataclasses import dataclass
from textwrap import indent
from typing import Any

from torch.utils import data as torch_data

from grader.diagnosis.cause import Finding
from grader.diagnosis.engine.writing import data_code, imports, names_in, renamed
from grader.diagnosis.exam import Exam
from grader.diagnosis.probes.pipeline import Pipeline

_IN_A_TRAINER = {"model": "trainer.model", "collator": "trainer.data_collator"}
# Where a tokenizer or a processor that wasn't passed may be found.
_HOLDERS = (
    "trainer.processing_class",
    "trainer.processing_class.tokenizer",
    "trainer.data_collator.tokenizer",
    "trainer.data_collator.processor",
    "processor.tokenizer",
    "collator.tokenizer",
    "collator.processor",
    "collator.processor.tokenizer",
    "loader.collate_fn.tokenizer",
    "loader.collate_fn.processor",
    "dataset.tokenizer",
    "loader.dataset.tokenizer",
)
_LOADER_SETTINGS = (
    "num_workers",
    "pin_memory",
    "timeout",
    "worker_init_fn",
    "generator",
    "multiprocessing_context",
    "prefetch_factor",
    "persistent_workers",
)


@dataclass(frozen=True)
class Passage:
    """The code for one cause."""

    code: str
    loader: Mapping[str, Any]


def passage(findings: list[Finding], exam: Exam, number: int) -> Passage | None:
    """None where no part of the fix can be put to these objects."""
    codes = [_code(finding, exam, number) for finding in findings]
    fix = findings[0].remedy
    if None in codes or not (any(codes) or (fix.loader and exam.pipeline.loader is not None)):
        return None
    lines = [f"# {findings[0].title}.", *dict.fromkeys(codes), commented(fix.upstream)]
    return Passage("\n".join(filter(None, lines)), fix.loader)


def commented(code: str) -> str:
    return indent(code, "# ", lambda line: not line.startswith("#"))


def _code(finding: Finding, exam: Exam, number: int) -> str | None:
    fix, pipeline = finding.remedy, exam.pipeline
    suffix = f"_{number}" if number > 1 else ""
    targets = _splits(finding, exam)
    changes = [data_code(fix, each, f"mend{suffix}") for each in targets.values()]
    if None in changes or (pipeline.exact and fix.collator):
        return None
    batch = fix.batch
    if batch and not pipeline.exact:
        batch = (
            f"def collate{suffix}(rows, collate=collator):\n    batch = collate(rows)\n"
            f"{indent(batch, '    ')}\n    return batch\n\ncollator = collate{suffix}"
        )
    setup = fix.setup
    if "splits" in names_in(setup):
        setup = f"splits = [{', '.join(targets)}]\n{setup}"
    pieces = [renamed(setup, {"dataset": next(iter(targets))})]
    pieces += [renamed(c or "", {"dataset": t}) for t, c in zip(targets, changes, strict=True)]
    code = "\n".join(filter(None, [*pieces, fix.collator, batch]))
    if pipeline.trainer is None:
        return code
    if "model" in names_in(code, ast.Store):
        code += (
            "\ntrainer.model_wrapped = model\n"
            "trainer.label_names = transformers.utils.find_labels(type(model))"
        )
    return renamed(code, _IN_A_TRAINER)


def _splits(finding: Finding, exam: Exam) -> dict[str, Exam]:
    """The datasets that a fix is for, each under the expression that stands for it."""
    trainer = exam.pipeline.trainer
    if trainer is None:
        return {"dataset": exam}
    own = "trainer.eval_dataset" if trainer.train_dataset is None else "trainer.train_dataset"
    chosen = {} if finding.split and not finding.remedy.every_split else {own: exam}
    for name, other in exam.evals.items():
        same = any((f.cause, f.column) == (finding.cause, finding.column) for f in other.findings)
        if name == finding.split or (same and not finding.split) or finding.remedy.every_split:
            key = f"[{name!r}]" if isinstance(trainer.eval_dataset, Mapping) else ""
            chosen[f"trainer.eval_dataset{key}"] = other
    return chosen or {own: exam}


def program(passages: list[Passage], pipeline: Pipeline) -> str:
    body = "\n\n".join(each.code for each in passages)
    options = {name: value for each in passages for name, value in each.loader.items()}
    before = list(_finding_the_rest(names_in(body, ast.Load), pipeline).values())
    after = []
    if pipeline.loader is not None and (options or names_in(body) & {"dataset", "collator"}):
        before.insert(0, "dataset, collator = loader.dataset, loader.collate_fn")
        after.append(_new_loader(pipeline.loader, options))
    code = "\n\n".join(filter(None, ["\n".join(before), body, *after]))
    return imports(code) + code


def missing_names(code: str, pipeline: Pipeline) -> set[str]:
    """The objects that some code needs, which weren't passed and can't be reached."""
    needed = names_in(code, ast.Load) & {"tokenizer", "processor", "model", "trainer", "loader"}
    return needed - set(pipeline.given) - set(_finding_the_rest(needed, pipeline))


def _finding_the_rest(needed: set[str], pipeline: Pipeline) -> dict[str, str]:
    """Statements that name the objects which the user passed only inside another."""
    found = {}
    for name in sorted(needed & {"tokenizer", "processor"} - set(pipeline.given)):
        wanted = getattr(pipeline, name)
        if wanted is not None and pipeline.given.get("tokenizer") is wanted:
            found[name] = "processor = tokenizer"
        for path in _HOLDERS:
            root, *attributes = path.split(".")
            value = pipeline.given.get(root)
            for attribute in attributes:
                value = getattr(value, attribute, None)
            if value is wanted and wanted is not None:
                found.setdefault(name, f"{name} = {path}")
    if "collator" in needed and "dataset" in pipeline.given and "collator" not in pipeline.given:
        default = "torch.utils.data.default_collate"
        if pipeline.use == "trainer":
            pads = pipeline.given.get("tokenizer") is not None
            default = "DataCollatorWithPadding(tokenizer)" if pads else "DefaultDataCollator()"
        found["collator"] = f"collator = {default}"
    return found


def has_own_sampler(loader: Any) -> bool:
    stock = torch_data.SequentialSampler, torch_data.RandomSampler
    if loader is None or isinstance(loader.dataset, torch_data.IterableDataset):
        return False
    plain = type(loader.sampler) in stock and len(loader.sampler) == len(loader.dataset)
    plain = plain and not getattr(loader.sampler, "replacement", False)
    return not plain or (loader.batch_size is None and loader.batch_sampler is not None)


def _new_loader(loader: Any, changed: Mapping[str, Any]) -> str:
    """A DataLoader like the old one, since a loader's dataset can't be replaced."""
    settings = {"batch_size": repr(loader.batch_size), "drop_last": repr(loader.drop_last)}
    if loader.batch_size is None and loader.batch_sampler is not None:
        settings = {"batch_sampler": "loader.batch_sampler"}
    elif has_own_sampler(loader) and "shuffle" not in changed:
        settings["sampler"] = "loader.sampler"
    elif not isinstance(loader.dataset, torch_data.IterableDataset):
        settings["shuffle"] = repr(isinstance(loader.sampler, torch_data.RandomSampler))
    # The last three of these need workers.
    kept = _LOADER_SETTINGS[:-3] if changed.get("num_workers") == 0 else _LOADER_SETTINGS
    settings |= {name: f"loader.{name}" for name in kept if getattr(loader, name)}
    settings |= {"collate_fn": "collator"} | {name: repr(value) for name, value in changed.items()}
    lines = "".join(f"    {name}={value},\n" for name, value in settings.items())
    return f"loader = DataLoader(\n    dataset,\n{lines})"
