from tokenizers import Tokenizer

from modelyard.chat.special import SpecialTokens
from modelyard.chat.tokenizer import load_tokenizer
from tests.support.models import write_tokenizer


def folder_with(root, name, **files):
    (folder := root / name).mkdir()
    write_tokenizer(folder)
    (folder / "config.json").write_text(f'{{"model_type": "llama", "_name_or_path": "{name}"}}')
    for file, text in files.items():
        (folder / file).write_text(text)
    return folder


def test_models_with_the_same_tokenizer_share_it(tmp_path):
    first, second = (load_tokenizer(folder_with(tmp_path, name)) for name in "ab")
    other = load_tokenizer(folder_with(tmp_path, "c", **{"chat_template.jinja": "Mine"}))
    assert first is second
    assert first.chat_template != other.chat_template == "Mine"


def test_a_byte_order_mark_is_no_part_of_a_template(tmp_path):
    folder = folder_with(tmp_path, "a")
    (folder / "chat_template.jinja").write_text("Mine", "utf-8-sig")
    assert load_tokenizer(folder).chat_template == "Mine"


def test_truncation_and_padding_that_were_saved_with_a_tokenizer_do_not_change_a_prompt(tmp_path):
    folder = folder_with(tmp_path, "a")
    saved = Tokenizer.from_file(str(folder / "tokenizer.json"))
    expected = saved.encode("one two three four").ids
    saved.enable_truncation(2)
    saved.enable_padding(length=64)
    saved.save(str(folder / "tokenizer.json"))
    assert SpecialTokens(load_tokenizer(folder)).encode("one two three four") == expected
