import pytest

from modelyard.errors import BadInput
from modelyard.submissions.schema import parse_submission

TOKEN = "hf_" + "aB3" * 12


def parse(**fields):
    return parse_submission({"model_repo": "owner/name"} | fields)


def test_only_the_repo_is_required():
    submission = parse()
    assert (submission.revision, submission.quantization, submission.model_name) == ("main", "s0", "name")
    assert submission.generation_params.model_dump() == {
        "temperature": 1.0,
        "top_p": 1.0,
        "min_p": 0.0,
        "top_k": 40,
        "presence_penalty": 0.0,
        "frequency_penalty": 0.0,
        "repetition_penalty": 1.0,
        "stopping_words": None,
        "max_input_tokens": 1024,
        "best_of": 8,
        "max_output_tokens": 64,
    }


def test_fields_that_a_form_left_blank_take_their_defaults():
    assert parse(revision="", model_name=None, formatter=" ", generation_params=None) == parse()


@pytest.mark.parametrize(
    ("pasted", "revision"),
    [
        ("https://huggingface.co/owner/name", "main"),
        (" huggingface.co/owner/name/ ", "main"),
        ("https://hf.co/owner/name?library=transformers#usage", "main"),
        ("https://huggingface.co/owner/name.git", "main"),
        ("https://huggingface.co/owner/name/tree/step-200", "step-200"),
        ("https://huggingface.co/owner/name/tree/refs%2Fpr%2F3", "refs/pr/3"),
        ("https://huggingface.co/owner/name/blob/abc123/config.json", "abc123"),
    ],
)
def test_a_pasted_url_gives_its_repo_and_revision(pasted, revision):
    submission = parse(model_repo=pasted)
    assert (submission.model_repo, submission.revision) == ("owner/name", revision)


@pytest.mark.parametrize("targets", [["A100", " l40s", "a100"], "A100, L40S"])
def test_targets_are_read_as_people_write_them(targets):
    assert parse(targets=targets).targets == ["a100", "l40s"]


def test_parameters_pasted_from_chaiverse_as_text_work():
    pasted = "{'temperature': 0.9, 'stopping_words': ['\\n', '</s>'], 'best_of': 4}"
    params = parse(generation_params=pasted).generation_params
    assert (params.temperature, params.stopping_words, params.best_of) == (0.9, ["\n", "</s>"], 4)


def test_a_filled_in_submission_reads_back_as_itself():
    submission = parse(formatter="chatml", targets=["cpu"], quantization="Q4")
    assert parse_submission(submission.model_dump(mode="json")) == submission


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"model_repo": None}, "model_repo: is required"),
        ({"model_repo": "three/part/name"}, "is not a Hub repo"),
        ({"model_repo": "C:\\models\\mine"}, "is not a Hub repo"),
        ({"model_repo": "https://huggingface.co/datasets/a/b"}, "datasets"),
        ({"model_repo": "https://huggingface.co/a/b/tree/main/checkpoint-9"}, "subfolder"),
        ({"model_repo": "https://huggingface.co/a/b/tree/v1", "revision": "v2"}, "Keep one"),
        ({"model_repo": "s3://bucket/allowed/../other"}, "no '..'"),
        ({"quantisation": "q4"}, "Did you mean 'quantization'"),
        ({"quantization": "int4"}, "Choose from: s0, q4, none"),
        ({"temperature": 0.5}, "belongs inside 'generation_params'"),
        ({"generation_params": {"temprature": 1}}, "Did you mean 'temperature'"),
        (
            {"generation_params": {"top_p": 1.5}},
            "generation_params.top_p: should be less than or equal to 1, not 1.5",
        ),
        ({"generation_params": {"temperature": float("nan")}}, "finite"),
        ({"generation_params": {"best_of": True}}, "should be a number"),
        ({"generation_params": {"max_tokens": 9}}, "Did you mean 'max_output_tokens'"),
        ({"generation_params": [1]}, "should be an object"),
        ({"formatter": "chatlm"}, "Did you mean 'chatml'"),
        (
            {"formatter": {"bot_template": "{botname}"}},
            "formatter.bot_template: unknown placeholder {botname}. Did",
        ),
        ({"formatter": {"bot_template": "{message.__class__}"}}, "unknown placeholder"),
        ({"formatter": {"memory_template": "{message}"}}, "bot_template and user_template only"),
        ({"formatter": {"bot_template": "{{ message }}"}}, "is no placeholder. Write {message}."),
        ({"formatter": {"bot_template": "{{bot_name}}"}}, "is no placeholder. Write {bot_name}."),
        ({"model_repo": "s3:/bucket/model"}, "should be a folder or an s3:// prefix"),
        ({"calibration": "/data/text.txt"}, "calibration is for q4"),
        ({"model_name": "two\nlines"}, "one line"),
        ({"model_repo": ".\new\tiny"}, "Write a path with /"),
    ],
)
def test_a_mistake_gets_one_message_that_names_it(fields, message):
    with pytest.raises(BadInput) as raised:
        parse(**fields)
    assert message in str(raised.value)
    assert "\n" not in str(raised.value)


@pytest.mark.parametrize(
    "fields",
    [
        {"hf_token": "anything" + TOKEN[3:]},
        {"model_name": TOKEN},
        {"generation_params": {"stopping_words": [TOKEN]}},
        {"model_repo": f"https://me:{TOKEN[3:]}@huggingface.co/a/b"},
        {TOKEN: "x"},
    ],
)
def test_a_token_is_refused_and_never_repeated(fields):
    with pytest.raises(BadInput, match="looks like a token") as raised:
        parse(**fields)
    assert TOKEN[3:] not in str(raised.value)
