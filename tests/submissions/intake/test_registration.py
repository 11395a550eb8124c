import json

import pytest

from modelyard.errors import BadInput
from modelyard.submissions import submissions
from modelyard.submissions.listing import list_records
from tests.support.hub import running_hub
from tests.support.installations import SHORT, quick_installation, submitted
from tests.support.models import tiny_adapter, tiny_model
from tests.support.records import record_json


@pytest.fixture
def installation(tmp_path):
    return quick_installation(tmp_path)


@pytest.fixture
def hub(tmp_path, monkeypatch):
    model = tiny_model(tmp_path / "hub/model", shards=2)
    repos = {"team/model": model, "team/gated": model, "team/ranker": tmp_path / "models/classifier"}
    with running_hub(repos, gated={"team/gated"}) as hub:
        monkeypatch.setenv("HF_ENDPOINT", hub.url)
        yield hub


def test_a_hub_repo_is_pinned_and_counted_from_its_headers(installation, hub):
    record = record_json(
        installation.database, submitted(installation, model_repo="team/model", targets=["A100", "L40S"])
    )
    assert (record["submission_id"], record["revision"]) == ("team-model_v1", hub.commit("team/model"))
    assert (record["model_architecture"], record["model_num_parameters"]) == ("LlamaForCausalLM", 377_472)
    assert [(each["target"], each["scheme"]) for each in record["artifacts"]] == [
        ("a100", "w8a8"),
        ("l40s", "fp8"),
    ]


def test_a_bad_conversation_set_is_refused_before_any_work(tmp_path):
    (path := tmp_path / "talks.jsonl").write_text('{"memory": "Kind."}\n{"memry": "Kind."}\n')
    installation = quick_installation(tmp_path, family_friendly={"conversations": str(path)})
    with pytest.raises(BadInput, match=r"talks\.jsonl.*line 2"):
        submitted(installation)
    assert list_records(installation.database) == []


def test_a_reward_model_on_the_hub_is_pinned_too(installation, hub):
    stored = submissions.load(installation.database, submitted(installation, reward_model="team/ranker"))
    assert stored.pins.reward.revision == hub.commit("team/ranker")


def test_a_folder_is_pinned_by_its_content(installation, tmp_path):
    def pinned():
        record = record_json(installation.database, submitted(installation))
        return record["revision"], record["artifacts"][0]["uri"]

    first = pinned()
    assert pinned() == first
    tiny_model(tmp_path / "models/tiny", seed=1)
    assert not set(pinned()) & set(first)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"model_repo": "team/absent"}, "team/absent"),
        ({"model_repo": "team/gated"}, "gated"),
        ({"model_repo": "team/ranker"}, "LlamaForSequenceClassification"),
        ({"model_repo": "team/model", "revision": "nope"}, "nope"),
        ({"model_repo": "/etc"}, "outside the allowed roots"),
        ({"model_repo": "s3://bucket/model"}, "outside the allowed roots"),
        ({"quantization": "q4", "calibration": "/etc/passwd"}, "calibration: /etc/passwd is outside"),
        ({"targets": ["l40"]}, "Did you mean 'l40s'"),
        ({"reward_model": "team/model"}, "Name a sequence classifier"),
        ({"reward_model": "https://huggingface.co/team/ranker/tree/v2"}, "reward_model: .*'v2'"),
        ({"reward_model": "logprobs"}, "Did you mean 'logprob'"),
        ({"generation_params": SHORT | {"max_input_tokens": 5000}}, "reads at most 4096 tokens"),
    ],
)
def test_a_refused_submission_names_the_cause_and_takes_no_version(installation, hub, fields, message):
    with pytest.raises(BadInput, match=message):
        submitted(installation, **fields)
    assert list_records(installation.database) == []


def test_neither_a_link_nor_an_adapter_leads_out_of_the_allowed_roots(installation, tmp_path):
    outside = tiny_model(tmp_path / "models-private/base")
    (tmp_path / "models/link").symlink_to(outside)
    adapter = tiny_adapter(tmp_path / "models/adapter", outside)
    assert json.loads((adapter / "adapter_config.json").read_text())["base_model_name_or_path"] == str(
        outside
    )
    tiny_adapter(tmp_path / "models/by-url", outside, base_name=f"file://{outside}")
    for name in ("link", "adapter", "by-url"):
        with pytest.raises(BadInput, match="outside the allowed roots"):
            submitted(installation, name)


def test_a_linked_file_does_not_lead_out_of_the_allowed_roots(installation, tmp_path):
    folder = tiny_model(tmp_path / "models/tiny")
    (tmp_path / "models/terms").write_text("Ours.")
    (folder / "LICENSE").symlink_to("../terms")
    submitted(installation)
    (tmp_path / "private").write_text("Hush.")
    (folder / "NOTICE").symlink_to(tmp_path / "private")
    with pytest.raises(BadInput, match=r"NOTICE leads to .*private, which is outside the allowed roots"):
        submitted(installation)


def test_a_snapshot_in_the_hubs_cache_may_link_to_its_blobs_and_no_further(tmp_path):
    repo = tmp_path / "cache/models--team--model"
    snapshot = tiny_model(repo / "snapshots/abc")
    for file in list(snapshot.iterdir()):
        blobs = repo.parent / "blobs/5e" if file.suffix == ".safetensors" else repo / "blobs"
        blobs.mkdir(parents=True, exist_ok=True)
        file.symlink_to(file.rename(blobs / file.name))
    installation = quick_installation(tmp_path, allowed_roots=[str(snapshot)])
    submitted(installation, model_repo=str(snapshot))
    (repo / "blobs/config.json").symlink_to((repo / "blobs/config.json").rename(tmp_path / "cache/token"))
    with pytest.raises(BadInput, match="outside the allowed roots"):
        submitted(installation, model_repo=str(snapshot))


@pytest.mark.parametrize(
    ("unset", "remedy"),
    [({"artifacts_url": ""}, "Set artifacts_url"), ({"kubernetes": {}}, "set kubernetes.image_registry")],
)
def test_a_cluster_that_is_not_set_up_refuses_at_intake(tmp_path, unset, remedy):
    installation = quick_installation(tmp_path, platform="kubernetes", **unset)
    with pytest.raises(BadInput, match=remedy):
        submitted(installation)
    assert list_records(installation.database) == []


def test_a_model_needs_its_tokenizer_and_the_chat_template_that_it_asks_for(installation, tmp_path):
    folder = tiny_model(tmp_path / "models/tiny")
    submitted(installation, formatter="tokenizer")
    (folder / "chat_template.jinja").unlink(missing_ok=True)
    (folder / "tokenizer_config.json").write_text("{}")
    with pytest.raises(BadInput, match="has no chat template"):
        submitted(installation, formatter="tokenizer")
    (folder / "tokenizer.json").unlink()
    with pytest.raises(BadInput, match="has no tokenizer"):
        submitted(installation)
