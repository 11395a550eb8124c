"""A real model, from a REST trigger to `deployed`, through pods."""

import hashlib
import json

import httpx
import pytest
from tokenizers import Tokenizer

from modelyard.platforms.interface import Owner, Role
from modelyard.submissions import ids
from tests.on_cluster.conftest import AWKWARD_TEXT
from tests.on_cluster.harness import real_model
from tests.platforms.kubernetes.builders import OWNER, quantizer, service
from tests.support.servers import wait_for


def test_it_ends_deployed_with_a_profile_and_a_score(deployed):
    record = deployed.record()

    assert (record["status"], record["gpu_counts"]) == ("deployed", {"CPU": 1})
    assert [row["batch_size"] for row in record["latencies"]] == [1, 2]
    assert deployed.xcom("profile_cpu.profile")["latencies"] == record["latencies"]
    assert record["family_friendly_score"] is not None


def test_the_gpu_time_of_its_pod_and_of_each_service_is_on_record(deployed):
    record = deployed.record()
    seconds = {each["stage"]: each["gpu_hours"] * 3600 for each in record["gpu_usage"]}
    took = {each["stage"]: each["seconds"] for each in record["stages"]}

    assert set(seconds) == {"quantize", "serving", "reward", "safety", "profile"}
    assert 1 <= seconds["quantize"] <= took["quantize_cpu"] + 1  # A pod's times are in whole seconds.
    assert 0 < seconds["profile"] <= took["profile_cpu.profile"]
    assert (record["gpu_hours"], record["cost"]) == (pytest.approx(sum(seconds.values()) / 3600), None)


def test_a_pod_quantized_it_into_a_new_bucket(deployed, minio):
    result = deployed.xcom("quantize_cpu")

    def read(name):
        return (
            minio.client()
            .get_object(Bucket="modelyard", Key=f"artifacts/{result['key']}/{name}")["Body"]
            .read()
        )

    files = json.loads(read("manifest.json"))["files"]
    assert {name: hashlib.sha256(read(name)).hexdigest() for name in files} == {
        n: f["sha256"] for n, f in files.items()
    }
    assert json.loads(read("config.json"))["quantization_config"]["format"] == "int-quantized"
    assert result["quality"]["kl"] > 0
    assert f"Wrote s3://modelyard/artifacts/{result['key']}" in deployed.log("quantize_cpu")


@pytest.mark.parametrize("task_id", ["quantize_cpu", "wait_ready"])
def test_the_waits_were_deferred(deployed, task_id):
    assert "Pausing task as DEFERRED" in deployed.log(task_id)


def test_a_pod_serves_that_artifact(deployed, cluster):
    (pod,) = cluster.list("pods", f"{deployed.selector},modelyard/role=live")
    request = {"model": ids.service_name(deployed.id), "prompt": "The capital of France is", "temperature": 0}

    answer = httpx.post(f"http://{pod['status']['podIP']}:8080/v1/completions", json=request, timeout=120)

    assert "Paris" in answer.json()["choices"][0]["text"]
    download = cluster.kubectl("logs", pod["metadata"]["name"], "-c", "storage-initializer")
    assert f"Successfully copied {deployed.record()['artifacts'][0]['uri']}/ to /mnt/models" in download


def test_only_the_model_and_its_reward_model_are_left(deployed, cluster):
    installation = cluster.list("isvc", deployed.selector)[0]["metadata"]["labels"]["modelyard/installation"]

    def roles(kind):
        found = cluster.list(kind, f"modelyard/installation={installation}")
        return sorted(item["metadata"]["labels"]["modelyard/role"] for item in found)

    wait_for(lambda: roles("isvc") == roles("pods") == ["live", "scorer"], "the others to go", every=1)


def test_a_formatters_text_reaches_the_model_unchanged_by_way_of_the_ingress(deployed, ingress):
    conversation = {"memory": "Kind.", "chat_history": [{"sender": "User", "message": "Hello"}]}
    ingress.passed.clear()

    reply = deployed.airflow.request(
        "POST", f"/modelyard/api/submissions/{deployed.id}/chat", json=conversation
    )

    (tokens,) = [
        json.loads(body)["prompt"] for name, body in ingress.passed if name == ids.service_name(deployed.id)
    ]
    received = Tokenizer.from_file(f"{real_model.folder()}/tokenizer.json").decode(tokens)
    assert received.startswith(f"{AWKWARD_TEXT}Kind.")
    assert reply["model_input"] == received


def test_the_reaper_removes_our_orphans_and_nothing_else(deployed, cluster, settings):
    def everything():
        found = cluster.list("isvc,pods", "!serving.kserve.io/inferenceservice")
        return {item["metadata"]["name"] for item in found if "deletionTimestamp" not in item["metadata"]}

    ours = cluster.list("isvc", deployed.selector)[0]["metadata"]["labels"]["modelyard/installation"]
    ended, unknown = Owner(ours, deployed.id, *deployed.run), Owner(ours, "unknown_v1")
    # No node is of their pool, so none of them starts.
    orphans = [
        quantizer("a100", settings, owner=ended),
        service("a100", settings, name="ended-profiler", role=Role.PROFILER, owner=ended),
        service("a100", settings, name="unknown-v1", owner=unknown),
        service("a100", settings, name="unused-scorer", role=Role.SCORER, owner=Owner(ours)),
    ]
    others = [quantizer("a100", settings, owner=OWNER), service("a100", settings, name="theirs", owner=OWNER)]
    for manifest in others:
        cluster.apply(manifest)
    before = everything()
    for manifest in orphans:
        cluster.apply(manifest)

    assert (
        deployed.airflow.outcome("modelyard_reaper", deployed.airflow.start("modelyard_reaper")) == "success"
    )

    assert everything() == before
    cluster.kubectl("delete", "isvc,pods", "--selector", f"modelyard/installation={OWNER.installation}")
