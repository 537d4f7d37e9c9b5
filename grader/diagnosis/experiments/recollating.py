"""Making a batch again, with other random numbers or with fewer rows."""

from grader.diagnosis.batch import Batch
from grader.diagnosis.exam import Exam
from grader.diagnosis.probes.restoring import preserved
from grader.kit.randomness import seeded


def first_batches(exam: Exam, most: int) -> list[Batch]:
    """Some batches that the pipeline made unaided, from rows that can be asked for again."""
    if exam.pipeline.is_one_batch or exam.pipeline.unbatched:
        return []
    whole = (b for b in exam.batches if b.fields and len(b.rows) == len(b.numbers))
    return [batch for batch in whole if not batch.repaired][:most]


def collated(exam: Exam, batch: Batch, places: list[int], seed: int = 0) -> Batch | None:
    """Some of a batch's rows, put through the collator again; None if it fails on them."""
    pipeline = exam.pipeline
    numbers, rows = ([each[place] for place in places] for each in (batch.numbers, batch.rows))
    try:
        with seeded(seed):
            return pipeline.read(numbers, rows, pipeline.collated(rows))
    except Exception:
        return None


def drawn_anew(exam: Exam, batch: Batch, times: int) -> list[Batch]:
    """The batch as later epochs would get it, read from the dataset each time."""
    pipeline, found = exam.pipeline, []
    with preserved(*pipeline.parts):
        for seed in range(times):
            with seeded(seed):
                rows = exam.source.attempt(batch.numbers)
                if pipeline.kept is not None and rows and isinstance(rows[0], dict):
                    rows = [{k: row[k] for k in batch.cells[0] if k in row} for row in rows]
                try:
                    found.append(pipeline.read(batch.numbers, rows, pipeline.collated(rows)))
                except Exception:  # a failure is another rule's finding
                    break
    return found
