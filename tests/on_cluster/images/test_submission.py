"""A real model, from Airflow's image to a chat with the gateway's."""

import json

import httpx
import pytest
import yaml

from modelyard.platforms.kubernetes.templates import overlay
from tests.on_cluster.harness.admin import MANIFESTS, NAMESPACE
from tests.on_cluster.images.build import INITIALIZER, image_name

KEY = "a-key-of-sixteen-letters"
GATEWAY = "deployment/modelyard-gateway"


@pytest.fixture(scope="module")
def gateway(cluster, airflow):
    """The address of the shipped Deployment's pod."""
    cluster.add_secret("modelyard-gateway", {"MODELYARD_GATEWAY_KEYS": KEY})
    deployment = next(yaml.safe_load_all((MANIFESTS / "gateway.yaml").read_text()))
    pod = {"spec": {"containers": [{"name": "gateway", "image": image_name("gateway")}]}}
    cluster.apply(overlay(deployment, {"spec": {"replicas": 1, "template": pod}}))
    cluster.kubectl("rollout", "status", GATEWAY, "--timeout=120s")
    (pod,) = cluster.list("pods", "app.kubernetes.io/name=modelyard-gateway")
    return f"http://{pod['status']['podIP']}:8800"


def test_it_ends_deployed_with_the_result_of_every_kind_of_pod(deployed):
    record = deployed.record()

    assert (record["status"], deployed.errors()) == ("deployed", [])
    assert deployed.xcom("quantize_cpu")["quality"]["kl"] > 0
    assert deployed.tasks()["profile_cpu.profile"]["operator"] == "ProfilePodOperator"
    assert [row["batch_size"] for row in record["latencies"]] == [1, 2]
    assert record["family_friendly_score"] is not None
    assert [(each["metric"], each["samples"]) for each in record["benchmark_scores"]] == [
        ("acc", 4),
        ("acc_norm", 4),
    ]
    assert record["steps"]["registry"]["endpoint"] == record["endpoint"]


def test_the_pods_ran_our_images_where_none_may_mount_the_machine(deployed, cluster):
    started = [event["message"] for event in cluster.list("events") if event["reason"] == "Pulled"]
    ours = {image_name(target) for target in ("airflow", "engine", "gateway", "benchmarks")}

    assert {message.split('"')[1] for message in started} == ours | {INITIALIZER}
    labels = cluster.get("namespace", NAMESPACE)["metadata"]["labels"]
    assert labels["pod-security.kubernetes.io/enforce"] == "baseline"


def test_the_gateway_answers_a_chat_and_takes_a_vote_on_it(deployed, gateway):
    question = {"role": "user", "content": "What is the capital of France?"}
    chat = {"model": deployed.id, "messages": [question], "temperature": 0, "max_tokens": 12}

    with httpx.Client(base_url=gateway, headers={"Authorization": f"Bearer {KEY}"}, timeout=120) as client:
        answer = client.post("/v1/chat/completions", json=chat)
        assert answer.is_success, answer.text
        vote = client.post("/api/feedback", json={"reply_id": answer.json()["id"], "thumbs_up": True})
        metrics = client.get("/metrics")

    assert "Paris" in answer.json()["choices"][0]["message"]["content"]
    assert (vote.is_success, metrics.is_success) == (True, True), vote.text


def test_the_gateways_image_also_migrates_and_keeps_keys(deployed, gateway, cluster):
    def modelyard(*arguments):
        return cluster.kubectl("exec", GATEWAY, "--", "modelyard", *arguments)

    modelyard("migrate")
    key = modelyard("keys", "add", "shop", "--metrics").strip()

    assert key
    assert "shop" in modelyard("keys", "list")


def test_the_doctor_finds_nothing_wrong_from_the_schedulers_container(deployed, cluster):
    doctor = "HF_TOKEN= modelyard doctor --json || true"  # The stand-in Hub cannot say whose a token is.
    report = cluster.kubectl("exec", "airflow", "-c", "scheduler", "--", "sh", "-c", doctor)

    assert [check for check in json.loads(report)["checks"] if check["status"] not in ("ok", "skipped")] == []
