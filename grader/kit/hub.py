"""The files that the course needs from the Hugging Face Hub: fetched once, then read offline."""

from pathlib import Path

from huggingface_hub import hf_hub_download, try_to_load_from_cache
from huggingface_hub.errors import EntryNotFoundError, RepositoryNotFoundError

from grader import course
from grader.errors import UserError

GPT2 = "openai-community/gpt2"
BERT = "google-bert/bert-base-uncased"
T5 = "google-t5/t5-small"
DISTILGPT2 = "distilbert/distilgpt2"
DISTILBERT = "distilbert/distilbert-base-uncased"
BERT_TINY = "google/bert_uncased_L-2_H-128_A-2"  # shares BERT's tokenizer

REQUIRED = course.ours().models()


def missing(repo: str) -> list[str]:
    return [n for n in _files(repo) if not isinstance(try_to_load_from_cache(repo, n), str)]


def cached(repo: str) -> str:
    """The local folder of `repo`, for `from_pretrained`. Only the first call needs a network."""
    first = _files(repo)[0]
    try:
        # A download may move the cache to a newer revision, which then lacks the older files.
        for _ in range(2):
            for name in missing(repo):
                hf_hub_download(repo, name)
    except RepositoryNotFoundError:
        raise UserError(f"The Hub has no model {repo}, or it needs a login to read.") from None
    except Exception as error:  # the Hub client has many ways to say that it got no file
        # The same error, as a FileNotFoundError too, means that the Hub wasn't reached.
        if isinstance(error, EntryNotFoundError) and not isinstance(error, FileNotFoundError):
            raise UserError(
                f"{repo} has no file {name}. Correct its files in course.toml."
            ) from None
        raise UserError(
            f"{repo} isn't on this machine and couldn't be downloaded ({type(error).__name__}): "
            "connect to the internet and run this again, or run `grader doctor` once while online."
        ) from None
    return str(Path(str(try_to_load_from_cache(repo, first))).parents[first.count("/")])


def fetch_missing(lesson: str | None = None) -> None:
    """Download what the lesson with this number needs, or what the whole course does."""
    for repo in course.current().models(lesson):
        cached(repo)


def _files(repo: str) -> tuple[str, ...]:
    models = course.current().models()
    # The causes' examples, which any course has as patients and on its site, use ours.
    if files := models.get(repo) or course.ours().models().get(repo):
        return files
    raise UserError(f"The course doesn't use {repo!r}. Its course.toml lists: {', '.join(models)}.")
