import sys

import numpy as np
import pytest
from transformers import AutoTokenizer

from grader import kit
from grader.kit import hub
from tests.support import run


def test_corpus_is_seeded_distinct_and_long_tailed():
    texts = kit.texts(2000, seed=1)
    assert texts == kit.texts(2000, seed=1) != kit.texts(2000, seed=2)
    assert len(set(texts)) == 2000
    lengths = [len(ids) for ids in kit.bert_tokenizer()(texts)["input_ids"]]
    assert np.percentile(lengths, 99) > 2.5 * np.median(lengths)


def test_words_spell_the_text_and_each_has_a_tag():
    for message in kit.messages(300):
        assert "".join(message.words) == message.text.replace(" ", "")
        assert len(message.tags) == len(message.words)


@pytest.mark.parametrize(
    ("make", "repo"),
    [(kit.gpt2_tokenizer, hub.GPT2), (kit.bert_tokenizer, hub.BERT), (kit.t5_tokenizer, hub.T5)],
)
def test_a_copy_is_the_real_tokenizer_and_changes_nobody_elses(make, repo, tmp_path):
    real, mine, yours = AutoTokenizer.from_pretrained(kit.cached(repo)), make(), make()
    assert mine.backend_tokenizer.to_str() == real.backend_tokenizer.to_str()
    mine.add_special_tokens({"pad_token": "<new>"})
    mine.save_pretrained(tmp_path)
    assert len(yours) == len(make()) == len(real) == len(mine) - 1
    assert yours.pad_token == real.pad_token
    assert AutoTokenizer.from_pretrained(tmp_path)("é <new>") == mine("é <new>")


def test_no_network_and_no_cache_gets_one_sentence(tmp_path):
    offline = {"HF_HUB_CACHE": str(tmp_path), "HF_HUB_OFFLINE": "1"}
    done = run(sys.executable, "-m", "grader", "doctor", env=offline, check=False)
    assert done.returncode == 1 and "Traceback" not in done.stderr
    assert done.stdout.count("connect to the internet") == 1
