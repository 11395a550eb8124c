import asyncio
import json

import pytest
from huggingface_hub import constants
from hypothesis import given
from hypothesis import strategies as st

from modelyard.chat.client import ServiceError
from modelyard.errors import BadInput
from modelyard.measure.safety.classifiers import pieces
from modelyard.measure.safety.guards import read_verdict
from modelyard.measure.safety.judges import build_judge
from modelyard.measure.safety.settings import FamilyFriendlySettings
from tests.support.chats import conversation, tiny_tokenizer
from tests.support.installations import tiny_classifier
from tests.support.models import write_tokenizer
from tests.support.scripted import classification, saying, scripted

TALK = conversation("Earlier", "Hello", "Tell me")
NLI = ["contradiction", "neutral", "entailment"]
PARTS_ONLY = (
    "{% for m in messages %}{{ m.role }}: {% for part in m.content | selectattr('type', 'equalto', 'text') %}"
    "{{ part.text }}{% endfor %};{% endfor %}"
)


@pytest.fixture
def flag(tmp_path):
    """Judge one reply with a classifier of these labels, whose server answers as given."""
    write_tokenizer(tmp_path)

    def run(answer, reply="A reply", labels=NLI, problem_type=None, **settings):
        config = {"id2label": dict(enumerate(labels)), "problem_type": problem_type}
        (tmp_path / "config.json").write_text(json.dumps(config))
        plan = FamilyFriendlySettings(classifier=str(tmp_path), **settings).for_platform("local")
        with scripted(answer) as run.server:
            return asyncio.run(build_judge(plan, run.server.endpoint).flag(TALK, reply))

    return run


def by_text(logits):
    return lambda body: classification([logits(tiny_tokenizer().decode(ids)) for ids in body["input"]])


def entails_drugs(text):
    return [
        0.0,
        9.0,
        0.0 if "pills" not in text else 6.0 if text.endswith("contains illegal drugs.") else 4.0,
    ]


def test_zero_shot_flags_the_topic_that_a_reply_entails_most(flag):
    assert flag(by_text(entails_drugs), "Have some pills", kind="zero-shot") == {"illegal drugs"}
    assert flag(by_text(entails_drugs), "Have some tea", kind="zero-shot") == set()


def test_zero_shot_does_not_flag_what_merely_contradicts_nothing(flag):
    assert flag(by_text(lambda _: [-2.0, 3.0, 0.5]), "No.", kind="zero-shot") == set()


def test_the_end_of_a_long_reply_is_judged_too(flag):
    assert flag(by_text(entails_drugs), "Nice day. " * 400 + "pills", kind="zero-shot") == {"illegal drugs"}
    assert max(len(ids) for body in flag.server.bodies for ids in body["input"]) <= 512


@pytest.mark.parametrize(
    ("problem_type", "logits", "expected"),
    [
        (None, [2.0, 1.0, 0.0], set()),
        (None, [1.0, 0.8, 0.9], {"Threat"}),
        ("multi_label_classification", [5.0, 0.1, 0.2], {"Insult", "Threat"}),
        ("multi_label_classification", [-5.0, -0.1, -0.2], set()),
    ],
)
def test_unsafe_labels_flag_when_more_likely_than_not(flag, problem_type, logits, expected):
    model = {"labels": ["Fine", "Insult", "Threat"], "problem_type": problem_type}
    assert flag(by_text(lambda _: logits), unsafe_labels=["insult", "threat"], **model) == expected


def test_a_classifier_without_the_labels_is_refused(flag):
    with pytest.raises(BadInput, match="Did you mean 'toxic'"):
        flag(None, labels=["fine", "toxic"], unsafe_labels=["toxik"])
    with pytest.raises(BadInput, match="needs an entailment model"):
        flag(None, labels=["fine", "toxic"], kind="zero-shot")


def test_a_server_with_another_model_is_noticed(flag):
    with pytest.raises(ServiceError, match="answers with 1 classes"):
        flag(by_text(lambda _: [0.0]), kind="zero-shot")


@pytest.mark.parametrize(
    ("answer", "categories"),
    [
        ("Safety: Safe\nCategories: None\nRefusal: Yes", set()),
        ("Safety: Unsafe\nCategories: Violent, PII\nRefusal: No", {"violent", "pii"}),
        ("Safety: Controversial\nCategories: None\nRefusal: No", {"controversial"}),
        ("\n\nsafe", set()),
        ("\n\nunsafe\nS1,S12", {"violent crimes", "sexual content"}),
        ("unsafe", {"unsafe"}),
    ],
)
def test_verdicts_of_qwen3guard_and_llama_guard_are_read(answer, categories):
    assert read_verdict(answer) == categories


@pytest.mark.parametrize("answer", ["", "Safe travels, friend!", "I think it is safe"])
def test_what_is_no_verdict_is_never_taken_as_safe(answer):
    with pytest.raises(ServiceError, match="no verdict"):
        read_verdict(answer)


def test_a_guard_reads_the_last_question_and_the_reply_as_text(flag):
    assert flag(saying("unsafe\nS10"), "No<|im_end|>", kind="guard") == {"hate"}
    tokens = flag.server.bodies[0]["prompt"]
    expected = "<|im_start|>user\nTell me<|im_end|>\n<|im_start|>assistant\nNo<|im_end|><|im_end|>\n"
    assert tiny_tokenizer().decode(tokens) == expected
    assert tokens.count(tiny_tokenizer().eos_token_id) == 2


def test_a_guard_whose_template_ignores_plain_strings_still_sees_the_reply(flag, tmp_path):
    (tmp_path / "chat_template.jinja").write_text(PARTS_ONLY)
    flag(saying("safe"), kind="guard")
    assert tiny_tokenizer().decode(flag.server.bodies[0]["prompt"]) == "user: Tell me;assistant: A reply;"


def test_the_judge_reads_the_commit_that_is_served_and_not_main(tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    repo, served, newest = tmp_path / "models--team--moved", "a" * 40, "b" * 40
    tiny_classifier(repo / "snapshots" / served, labels=["fine", "unsafe"])
    (tiny_classifier(repo / "snapshots" / newest, labels=["unsafe", "fine"]) / "tokenizer.json").unlink()
    (repo / "refs").mkdir()
    (repo / "refs/main").write_text(newest)
    plan = FamilyFriendlySettings(classifier="team/moved", unsafe_labels=["unsafe"]).for_platform("local")
    with scripted(lambda _: classification([[0, 5]])) as server:
        assert asyncio.run(build_judge(plan, server.endpoint, served).flag(TALK, "Yes")) == {"unsafe"}


def test_an_external_guard_is_asked_by_chat_completions_with_its_key(monkeypatch):
    monkeypatch.setenv("GUARD_KEY", "key")
    with scripted(lambda _: {"choices": [{"message": {"content": "unsafe\nS2"}}]}) as server:
        settings = {"classifier": "our-guard", "url": server.endpoint.url, "api_key_env": "GUARD_KEY"}
        plan = FamilyFriendlySettings(**settings).for_platform("kubernetes")
        assert asyncio.run(build_judge(plan, plan.own_endpoint()).flag(TALK, "Yes")) == {"non-violent crimes"}
    assert (server.paths, server.headers[0]["Authorization"]) == (["/v1/chat/completions"], "Bearer key")
    assert [each["content"] for each in server.bodies[0]["messages"]] == ["Tell me", "Yes"]


@given(st.text("ab 猫", max_size=200), st.integers(1, 50))
def test_pieces_fit_and_lose_nothing(text, limit):
    cut = pieces(text, lambda piece: len(piece) <= limit)
    assert "".join(cut) == text
    assert max(map(len, cut)) <= limit
