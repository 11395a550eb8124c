import os

import pytest

from modelyard.errors import BadInput
from modelyard.submissions.intake import idempotency
from modelyard.submissions.intake.registration import take_in
from modelyard.submissions.schema import parse_submission
from tests.support.hub import running_hub
from tests.support.installations import SHORT, quick_installation
from tests.support.models import tiny_adapter, tiny_model


@pytest.fixture
def installation(tmp_path):
    return quick_installation(tmp_path)


def submit(installation, repo, key="ci-1", **fields):
    given = parse_submission({"model_repo": str(repo), "generation_params": SHORT} | fields)
    return take_in(
        installation, given, idempotency.for_json(installation.database, key, given), by_weights=True
    )


def test_a_key_follows_a_folders_weights_and_not_their_times(installation, tmp_path):
    folder = tiny_model(tmp_path / "models/tiny")
    first = submit(installation, folder)
    for file in folder.iterdir():
        os.utime(file, (1, 1))
    assert submit(installation, folder) == first
    tiny_model(folder, seed=1)
    assert [submit(installation, folder) for _ in range(2)] == ["models-tiny_v2"] * 2
    tiny_model(folder)
    assert submit(installation, folder) == first


def test_a_key_follows_a_branch_on_the_hub(installation, tmp_path, monkeypatch):
    folder = tiny_model(tmp_path / "hub/model")
    with running_hub({"team/model": folder}) as hub:
        monkeypatch.setenv("HF_ENDPOINT", hub.url)
        assert [submit(installation, "team/model") for _ in range(2)] == ["team-model_v1"] * 2
        tiny_model(folder, seed=1)
        assert submit(installation, "team/model") == "team-model_v2"


@pytest.mark.servers
def test_a_key_follows_the_files_of_an_s3_prefix(tmp_path, minio, monkeypatch):
    def submit_weights(seed):
        for file in tiny_model(tmp_path / "upload", seed=seed).iterdir():
            client.upload_file(str(file), bucket, f"team/model/{file.name}")
        return submit(installation, f"s3://{bucket}/team/model")

    for name, value in minio.environment.items():
        monkeypatch.setenv(name, value)
    client, bucket = minio.client(), minio.new_bucket()
    installation = quick_installation(tmp_path, allowed_roots=[f"s3://{bucket}", str(tmp_path)])
    assert [submit_weights(seed) for seed in (0, 0, 1)] == ["team-model_v1", "team-model_v1", "team-model_v2"]


def test_a_key_follows_an_adapters_base(installation, tmp_path):
    base = tiny_model(tmp_path / "models/base")
    adapter = tiny_adapter(tmp_path / "models/adapter", base)
    assert [submit(installation, adapter) for _ in range(2)] == ["models-adapter_v1"] * 2
    tiny_model(base, seed=1)
    assert submit(installation, adapter) == "models-adapter_v2"


def test_a_key_is_for_one_json_however_that_is_written(installation, tmp_path):
    folder = tiny_model(tmp_path / "models/tiny")
    first = submit(installation, folder)
    assert submit(installation, folder, quantization="S0", developer_uid=None) == first
    with pytest.raises(BadInput, match=f"used for a different submission, {first}"):
        submit(installation, folder, quantization="q4")
    assert submit(installation, folder, key="ci-2") != first


def test_a_refused_submission_does_not_use_up_its_key(installation, tmp_path):
    with pytest.raises(BadInput):
        submit(installation, tmp_path / "models/absent")
    assert submit(installation, tiny_model(tmp_path / "models/tiny")) == "models-tiny_v1"
