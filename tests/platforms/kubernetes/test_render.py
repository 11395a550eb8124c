import pytest
import yaml

from modelyard.errors import BadInput
from modelyard.platforms.kubernetes.preview import guess_pins, preview
from modelyard.settings.schema import Settings
from modelyard.submissions.schema import parse_submission
from tests.platforms.kubernetes.builders import container, settings
from tests.support.hub import running_hub
from tests.support.installations import environment_for, modelyard, tiny_submission
from tests.support.models import tiny_adapter, tiny_model


def test_with_no_settings_and_no_access_it_renders_and_says_what_it_made_up(tmp_path):
    file = tmp_path / "submission.json"
    file.write_text('{"model_repo": "org/private-70B", "quantization": "none"}')

    with running_hub({}) as hub:
        done = modelyard("render", file, env=environment_for(tmp_path) | hub.environment)

    pod, live, profiler = yaml.safe_load_all(done.stdout)
    assert (pod["kind"], live["kind"], profiler["kind"]) == ("Pod", "InferenceService", "InferenceService")
    assert live["metadata"]["name"] == "org-private-70b-v1"
    assert live["metadata"]["labels"]["modelyard/target"] == "a100"
    assert container(live)["resources"]["limits"]["nvidia.com/gpu"] == "2"
    assert all(words in done.stderr for words in ("image_registry", "artifacts_url", "guess, for 70B"))


def readable(root):
    changes = {"artifacts_url": "s3://ours/artifacts", "allowed_roots": [str(root)]}
    return settings().model_copy(update=changes)


def test_each_service_reads_what_its_targets_pod_writes(tmp_path):
    submission = parse_submission(tiny_submission(tmp_path, targets=["l40s", "a100"]))

    objects, notes = preview(readable(tmp_path), submission, 1)

    fp8, int8 = (container(pod)["args"][1] + "/" for pod in objects[:2])
    read = [v["value"] for isvc in objects[2:] for v in container(isvc)["env"] if v["name"] == "STORAGE_URI"]
    assert fp8.startswith("s3://ours/artifacts/fp8-")
    assert read == [fp8, fp8, int8]
    assert notes == []


def test_a_shared_adapters_services_read_its_base_and_a_catalog_each(tmp_path):
    adapter = tiny_adapter(tmp_path / "adapter", tiny_model(tmp_path / "base"))
    submission = parse_submission({"model_repo": str(adapter), "serving": "shared", "replicas": 3})

    (pod, live, profiler), _ = preview(readable(tmp_path), submission, 1)

    base = container(pod)["args"][container(pod)["args"].index("--base-artifact") + 1]
    for each in (live, profiler):
        assert {"name": "STORAGE_URI", "value": f"{base}/"} in container(each)["env"]
        assert each["metadata"]["annotations"]["modelyard/catalog"].endswith(each["metadata"]["name"])
    assert [each["spec"]["predictor"]["minReplicas"] for each in (live, profiler)] == [3, 1]
    assert "modelyard/submission" not in live["metadata"]["labels"]


def test_the_pods_of_steps_benchmarks_and_profiles_are_shown_in_order(tmp_path):
    pod = {"image": "evals:3", "command": ["evaluate"]}
    given = {
        "platform": "kubernetes",
        "allowed_roots": [str(tmp_path)],
        "kubernetes": {"profile_in_pod": True},
        "evaluation": {"tasks": ["gsm8k"]},
        "steps": [
            {"name": "late", "when": "after_deployed", **pod},
            {"name": "inline", "function": "team:check"},
            {"name": "early", **pod},
        ],
    }

    objects, _ = preview(Settings.model_validate(given), parse_submission(tiny_submission(tmp_path)), 1)

    kinds = [each["metadata"]["labels"]["modelyard/role"] for each in objects]
    assert kinds == ["quantize", "live", "step", "step", "benchmarks", "profiler", "profile"]
    assert [each["metadata"]["name"].split("-")[1] for each in objects[2:4]] == ["early", "late"]


def test_what_intake_would_refuse_is_refused(tmp_path):
    submission = parse_submission(tiny_submission(tmp_path, generation_params={"max_input_tokens": 10**6}))

    with pytest.raises(BadInput, match="reads at most"):
        preview(readable(tmp_path), submission, 1)


@pytest.mark.parametrize(
    ("repo", "billions"),
    [
        ("a/Llama-3.1-70B", 70),
        ("a/Mixtral-8x7B", 56),
        ("a/SmolLM2-135M", 0.135),
        ("a/b-1.5b", 1.5),
        ("a/b-4bit", 7),
    ],
)
def test_a_size_is_guessed_from_the_name(repo, billions):
    assert guess_pins(parse_submission({"model_repo": repo})).num_parameters == billions * 10**9
