"""The files that the course needs from the Hugging Face Hub: fetched once, then read offline."""

from pathlib import Path

from huggingface_hub import hf_hub_download, try_to_load_from_cache

from grader.errors import UserError

GPT2 = "openai-community/gpt2"
BERT = "google-bert/bert-base-uncased"
T5 = "google-t5/t5-small"
DISTILGPT2 = "distilbert/distilgpt2"
DISTILBERT = "distilbert/distilbert-base-uncased"
BERT_TINY = "google/bert_uncased_L-2_H-128_A-2"  # shares BERT's tokenizer

_TOKENIZER = ("config.json", "tokenizer_config.json", "tokenizer.json")
REQUIRED: dict[str, tuple[str, ...]] = {
    GPT2: _TOKENIZER,
    BERT: _TOKENIZER,
    T5: _TOKENIZER,
    DISTILGPT2: (*_TOKENIZER, "generation_config.json", "model.safetensors"),
    BERT_TINY: ("config.json", "model.safetensors"),
    DISTILBERT: (*_TOKENIZER, "model.safetensors"),
}


def missing(repo: str) -> list[str]:
    return [n for n in REQUIRED[repo] if not isinstance(try_to_load_from_cache(repo, n), str)]


def cached(repo: str) -> str:
    """The local folder of `repo`, for `from_pretrained`. Only the first call needs a network."""
    if repo not in REQUIRED:
        raise UserError(f"The course doesn't use {repo!r}. It uses: {', '.join(REQUIRED)}.")
    try:
        # A download may move the cache to a newer revision, which then lacks the older files.
        for _ in range(2):
            for name in missing(repo):
                hf_hub_download(repo, name)
    except Exception as error:  # the Hub client has many ways to say that it got no file
        raise UserError(
            f"{repo} isn't on this machine and couldn't be downloaded ({type(error).__name__}): "
            "connect to the internet and run this again, or run `grader doctor` once while online."
        ) from None
    return str(Path(str(try_to_load_from_cache(repo, "config.json"))).parent)


def fetch_missing() -> None:
    for repo in REQUIRED:
        cached(repo)
