import pytest
import torch
from tokenizers import Tokenizer, processors
from transformers import AutoConfig, AutoModelForSequenceClassification, AutoTokenizer

from modelyard.platforms.local.engine.classify import activate
from modelyard.platforms.local.engine.loading import load
from tests.platforms.local.engine.serving import serving
from tests.support.models import VOCABULARY, write_tokenizer

SIZES = {"vocab_size": VOCABULARY, "hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
BART = {"decoder_layers": 1, "encoder_ffn_dim": 32, "decoder_ffn_dim": 32, "init_std": 0.3}
TEXTS = ["Hello there, how are you today?", "The weather", "A premise<|im_end|><|im_end|>and a hypothesis"]


def classifier(folder, family, **overrides):
    torch.manual_seed(0)
    config = AutoConfig.for_model(family, intermediate_size=32, initializer_range=0.3, **SIZES, **overrides)
    AutoModelForSequenceClassification.from_config(config).save_pretrained(folder)
    write_tokenizer(folder)
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.post_processor = processors.BertProcessing(("<|im_end|>", 2), ("<|im_start|>", 1))
    tokenizer.save(str(folder / "tokenizer.json"))
    return folder


def classify(client, **body):
    return client.post("/classify", json=body).raise_for_status().json()


def probs(client, **body):
    return torch.tensor([row["probs"] for row in classify(client, **body)["data"]])


@pytest.mark.parametrize(
    ("family", "overrides"), [("bert", {"num_labels": 1}), ("bart", BART | {"num_labels": 3}), ("llama", {})]
)
def test_a_batch_scores_as_transformers_scores_each_text(tmp_path, family, overrides):
    folder = classifier(tmp_path, family, **overrides)
    inputs = AutoTokenizer.from_pretrained(folder)(TEXTS)["input_ids"]
    reference = AutoModelForSequenceClassification.from_pretrained(folder)
    logits = torch.cat([reference(torch.tensor([ids])).logits for ids in inputs]).detach()

    with serving(load(str(folder))) as client:
        reply = classify(client, input=TEXTS)
        torch.testing.assert_close(
            probs(client, input=inputs, use_activation=False), logits, atol=1e-4, rtol=0
        )

    expected = logits.sigmoid() if family == "bert" else logits.softmax(-1)
    assert reply["usage"]["prompt_tokens"] == sum(map(len, inputs))
    for index, (row, values) in enumerate(zip(reply["data"], expected, strict=True)):
        assert row == {
            "index": index,
            "label": f"LABEL_{values.argmax()}",
            "probs": pytest.approx(values.tolist(), abs=1e-4),
            "num_classes": len(values),
        }


def test_long_text_is_refused_or_truncated_inside_its_special_tokens(tmp_path):
    loaded = load(str(classifier(tmp_path, "bart", **BART)), max_model_len=6)
    text = TEXTS[0]
    ids = loaded.tokenizer.encode(text, add_special_tokens=False).ids

    with serving(loaded) as client:
        assert "maximum context length is 6" in client.post("/classify", json={"input": text}).text
        right = probs(client, input=text, truncate_prompt_tokens=-1)
        assert right.equal(probs(client, input=[1, *ids[:4], 2]))
        left = probs(client, input=text, truncate_prompt_tokens=5, truncation_side="left")
        assert left.equal(probs(client, input=[1, *ids[-3:], 2]))
        bare = client.post("/classify", json={"input": "a", "add_special_tokens": False})
        assert (bare.status_code, "end token" in bare.text) == (400, True)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, [0.5, 0.5]),
        ({"problem_type": "regression"}, [2, 2]),
        ({"problem_type": "multi_label_classification"}, [0.8808, 0.8808]),
        ({"sbert_ce_default_activation_function": "torch.nn.modules.linear.Identity"}, [2, 2]),
        (
            {"sentence_transformers": {"activation_fn": "torch.nn.modules.activation.Sigmoid"}},
            [0.8808, 0.8808],
        ),
    ],
)
def test_the_config_chooses_the_activation(settings, expected):
    activated = activate(torch.tensor([2.0, 2.0]), AutoConfig.for_model("bert", **settings))
    assert activated.tolist() == pytest.approx(expected, abs=1e-4)
