"""Models whose only vocabulary is a SentencePiece tokenizer.model."""

import json
from importlib.resources import files

import pytest
import sentencepiece

from tests.quantizer.jobs import quantize
from tests.shipping.installed import ROOT, Environment, brought, listed
from tests.support.models import tiny_model

TEXT = "Hello there, how are you?"


@pytest.fixture
def source(tmp_path):
    folder = tiny_model(tmp_path / "source", vocab_size=400)
    (folder / "tokenizer.json").unlink()
    (folder / "tokenizer_config.json").write_text(json.dumps({"tokenizer_class": "LlamaTokenizer"}))
    sentencepiece.SentencePieceTrainer.train(
        input=files("quantizer.quality") / "check.txt",
        model_prefix=folder / "tokenizer",
        model_type="bpe",
        vocab_size=400,
        byte_fallback=True,
        minloglevel=2,
    )
    return folder


def test_the_quantizers_extra_is_enough_to_check_the_model(source, tmp_path):
    assert {"sentencepiece", "protobuf"} <= brought(listed("quantizer"))

    assert quantize(source, tmp_path / "out", check=True).manifest.check["kl"] < 0.01


def test_the_gateways_extra_is_enough_to_load_the_artifacts_tokenizer(source, tmp_path):
    quantize(source, tmp_path / "out")
    script = (
        "from modelyard.chat.tokenizer import load_tokenizer;"
        f"print(load_tokenizer('out').encode({TEXT!r}, add_special_tokens=False))"
    )

    gateway = Environment(tmp_path / "gateway", "gateway")
    ran = gateway.run("python", "-c", script, home=tmp_path, PYTHONPATH=str(ROOT / "include"))

    stock = sentencepiece.SentencePieceProcessor(str(source / "tokenizer.model"))
    assert json.loads(ran.stdout) == stock.encode(TEXT)
