import pytest
from tokenizers import Tokenizer

from modelyard.errors import BadInput
from modelyard.submissions import submissions
from modelyard.submissions.records import get_record
from tests.quantizer.jobs import edit_json
from tests.support.installations import quick_installation, submitted
from tests.support.models import CHAT_TEMPLATE, tiny_model


def add_token(folder, token):
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.add_special_tokens([token])
    tokenizer.save(str(folder / "tokenizer.json"))


def end_turns_with_a_new_token(folder):
    add_token(folder, "<|eot|>")
    (folder / "chat_template.jinja").write_text(CHAT_TEMPLATE.replace("<|im_end|>", "<|eot|>"))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda folder: tiny_model(folder, vocab_size=256), "has 317 tokens, and its embeddings 256"),
        (end_turns_with_a_new_token, r"need the token '<\|eot\|>', which has the id 320"),
        (lambda folder: edit_json(folder / "config.json", pad_token_id=320), "has pad_token_id 320"),
        (lambda folder: edit_json(folder / "generation_config.json", eos_token_id=[128009]), "128009"),
        (lambda folder: edit_json(folder / "generation_config.json", eos_token_id="</s>"), "'</s>'"),
        (lambda folder: (folder / "generation_config.json").write_text("{"), "not usable JSON"),
        (lambda folder: (folder / "generation_config.json").write_text("{}", "utf-16"), "save it as UTF-8"),
        (lambda folder: edit_json(folder / "tokenizer_config.json", model_max_length="8k"), "length '8k'"),
    ],
)
def test_files_that_disagree_with_the_embeddings_are_refused_at_intake(damage, message, tmp_path):
    installation = quick_installation(tmp_path)
    damage(folder := tiny_model(tmp_path / "models/mixed"))

    with pytest.raises(BadInput, match=message):
        submitted(installation, model_repo=str(folder), formatter="tokenizer")


def test_files_with_a_byte_order_mark_are_taken_in(tmp_path):
    installation = quick_installation(tmp_path)
    for file in (folder := tiny_model(tmp_path / "models/windows")).glob("*.j*"):
        file.write_text(file.read_text("utf-8"), "utf-8-sig")

    taken_in = submitted(installation, model_repo=str(folder), formatter="tokenizer")

    assert submissions.load(installation.database, taken_in).pins.output_version == 4


def test_a_token_without_an_embedding_that_no_prompt_needs_is_noted(tmp_path):
    installation = quick_installation(tmp_path)
    add_token(folder := tiny_model(tmp_path / "models/gemma"), "<image_soft_token>")

    record = get_record(installation.database, submitted(installation, model_repo=str(folder)))

    assert "<image_soft_token>" in record.notes["tokenizer"]
