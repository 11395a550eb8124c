import subprocess
import sys

import pytest
from huggingface_hub import constants

from modelyard.chat.tokenizer import load_tokenizer
from modelyard.errors import BadInput
from tests.support.hub import running_hub
from tests.support.models import tiny_model

TURN = [{"role": "user", "content": "Hello"}]


@pytest.fixture
def model(tmp_path):
    return tiny_model(tmp_path / "model")


@pytest.fixture
def hub(model, tmp_path, monkeypatch):
    with running_hub({"acme/tiny": model}) as running:
        monkeypatch.setattr(constants, "ENDPOINT", running.url)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
        template = running.url + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        yield running


def test_a_folder_is_read_once_with_its_chat_template(model):
    tokenizer = load_tokenizer(model)
    assert tokenizer.apply_chat_template(TURN, tokenize=False) == "<|im_start|>user\nHello<|im_end|>\n"
    assert load_tokenizer(str(model)) is tokenizer


def test_threads_may_share_a_processs_first_load(model):
    script = (
        "import sys; from concurrent.futures import ThreadPoolExecutor as Threads;"
        "from modelyard.chat.tokenizer import load_tokenizer;"
        "print(len(list(Threads(4).map(load_tokenizer, sys.argv[1:] * 4))))"
    )
    assert subprocess.check_output([sys.executable, "-c", script, model], text=True) == "4\n"


def test_the_hub_is_asked_for_no_weights(hub, model):
    assert load_tokenizer("acme/tiny").encode("Hello") == load_tokenizer(model).encode("Hello")
    assert hub.bytes_sent("tokenizer.json") > 0
    assert hub.bytes_sent(".safetensors") == 0


def test_a_missing_repo_is_bad_input(hub):
    with pytest.raises(BadInput, match="does not exist on the Hub, or is private"):
        load_tokenizer("acme/absent")


@pytest.mark.servers
def test_s3_is_asked_for_no_weights(minio, model):
    client, bucket, fetched = minio.client(), minio.new_bucket(), []
    for path in model.iterdir():
        client.put_object(Bucket=bucket, Key=f"tiny/{path.name}", Body=path.read_bytes())
    client.meta.events.register(
        "provide-client-params.s3.GetObject", lambda params, **_: fetched.append(params["Key"])
    )
    tokenizer = load_tokenizer(f"s3://{bucket}/tiny", s3_client=client)
    assert tokenizer.apply_chat_template(TURN) == load_tokenizer(model).apply_chat_template(TURN)
    assert "tiny/tokenizer.json" in fetched
    assert "tiny/model.safetensors" not in fetched


def test_a_folder_without_a_valid_tokenizer_is_bad_input(tmp_path):
    with pytest.raises(BadInput, match="holds no tokenizer"):
        load_tokenizer(tmp_path)
    (tmp_path / "tokenizer.json").write_text("{")
    with pytest.raises(BadInput, match="cannot be read"):
        load_tokenizer(tmp_path)
