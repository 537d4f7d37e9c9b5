import pytest

from grader import kit

each_tokenizer = pytest.mark.parametrize("name", ["small_gpt2_tokenizer", "small_t5_tokenizer"])


@each_tokenizer
def test_any_text_comes_back_unchanged(name):
    tokenizer = getattr(kit, name)()
    texts = [*kit.texts(50), "Ζεύς , said  the zebra 🦓\n", "x" * 500]
    ids = tokenizer(texts)["input_ids"]
    assert tokenizer.batch_decode(ids, skip_special_tokens=True) == texts


@each_tokenizer
def test_a_word_of_the_corpus_is_one_token(name):
    assert len(getattr(kit, name)().tokenize("Your ukulele is waiting in Aberystwyth.")) == 7


@pytest.mark.parametrize("model", ["gpt2", "t5"])
def test_habits_are_those_of_the_real_tokenizer(model):
    def habits(tokenizer):
        ends = tokenizer("Hello.")["input_ids"][-1] == tokenizer.eos_token_id
        return ends, tokenizer.eos_token, tokenizer.pad_token, tokenizer.pad_token_id

    small, real = (getattr(kit, f"{size}{model}_tokenizer")() for size in ("small_", ""))
    assert habits(small) == habits(real)
