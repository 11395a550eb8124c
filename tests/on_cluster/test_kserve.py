"""`KServe` against the real API server, under the shipped role, with no Airflow."""

import dataclasses

import httpx
import pytest
from kubernetes.client import ApiException, CoreV1Api

from modelyard.errors import NonRetryableError
from modelyard.platforms.interface import Role, Service, State
from modelyard.platforms.kubernetes.api import PERMISSIONS, Api
from modelyard.platforms.kubernetes.kserve import KServe
from modelyard.platforms.kubernetes.settings import KubernetesSettings
from tests.on_cluster.harness.admin import AIRFLOW_ACCOUNT, NAMESPACE
from tests.platforms.kubernetes.builders import OWNER, quantizer, service_spec
from tests.support.models import tiny_model
from tests.support.servers import wait_for

# No node has this pool's label, so its services cost nothing.
PENDING = service_spec("a100")


def tiny(name, model):
    return service_spec(
        "cpu", name=name, model=model, context_length=64, num_parameters=10**5, weight_bytes=10**6
    )


def settled(serving, name):
    wait_for(lambda: serving.status(name).state != State.STARTING, f"{name} to settle", 120, every=0.5)
    return serving.status(name)


def test_the_shipped_role_grants_what_we_use_and_nothing_else(cluster, client):
    bound = [
        b for b in cluster.list("rolebindings") if any(s["name"] == AIRFLOW_ACCOUNT for s in b["subjects"])
    ]
    rules = [rule for binding in bound for rule in cluster.get("role", binding["roleRef"]["name"])["rules"]]

    granted = {
        (g, r, v)
        for rule in rules
        for g in rule["apiGroups"]
        for r in rule["resources"]
        for v in rule["verbs"]
    }
    assert granted == {(*resource, verb) for resource, verbs in PERMISSIONS.items() for verb in verbs}
    with pytest.raises(ApiException, match=f"{AIRFLOW_ACCOUNT}.* cannot list"):
        CoreV1Api(client).list_namespaced_secret(NAMESPACE)
    with pytest.raises(NonRetryableError, match=r"cannot list.*rbac\.yaml"):
        Api(client, "default").pods("")


def test_creating_again_changes_nothing_and_a_new_spec_is_applied(cluster, serving):
    def generation():
        return cluster.get("isvc", PENDING.name)["metadata"]["generation"]

    serving.create(PENDING)
    serving.create(dataclasses.replace(PENDING, owner=dataclasses.replace(OWNER, run_id="another")))

    assert generation() == 1
    assert serving.list() == [Service(PENDING.name, Role.LIVE, OWNER)]

    serving.create(dataclasses.replace(PENDING, context_length=2048))

    assert generation() == 2


def test_a_service_made_just_after_one_of_its_name_was_deleted_lasts(cluster, serving):
    serving.create(PENDING)
    old = cluster.get("isvc", PENDING.name)["metadata"]["uid"]
    wait_for(lambda: "unschedulable" in serving.status(PENDING.name).detail, "its pod")

    serving.delete(PENDING.name)
    serving.delete(PENDING.name)
    assert serving.status(PENDING.name).state == State.ABSENT
    serving.create(PENDING)

    metadata = cluster.get("isvc", PENDING.name)["metadata"]
    assert metadata["uid"] != old
    assert "deletionTimestamp" not in metadata


def test_another_installations_service_is_neither_seen_nor_touched(client, settings, serving):
    serving.create(PENDING)
    other = KServe(client, settings, "ffff0000", {})

    other.delete(PENDING.name)
    with pytest.raises(NonRetryableError, match="not this installation's"):
        other.create(PENDING)

    assert (other.list(), other.status(PENDING.name).state) == ([], State.ABSENT)
    assert serving.status(PENDING.name).state == State.STARTING


def test_a_misspelt_field_is_refused_by_name(client, settings):
    kubernetes = KubernetesSettings(
        image_registry="localhost", pod_template={"spec": {"nodeSelecter": {"zone": "a"}}}
    )
    careless = settings.model_copy(update={"kubernetes": kubernetes})

    with pytest.raises(NonRetryableError, match="nodeSelecter"):
        KServe(client, careless, OWNER.installation, {}).create(service_spec(name="misspelt"))
    with pytest.raises(NonRetryableError, match="nodeSelecter"):
        Api(client, NAMESPACE).check_pod(quantizer(given=careless))


def test_a_missing_artifact_fails_with_the_downloads_error_and_its_repair_serves(serving, minio, tmp_path):
    bucket = minio.new_bucket()
    for path in tiny_model(tmp_path).iterdir():
        minio.client().upload_file(str(path), bucket, f"model-v10/{path.name}")

    serving.create(tiny("repaired", f"s3://{bucket}/model-v1"))
    status = settled(serving, "repaired")

    assert status.state == State.FAILED
    assert status.detail == (
        "KServe could not download the artifact with the service account modelyard-serving: "
        "Failed to fetch model. No model found in model-v1/."
    )

    serving.create(tiny("repaired", f"s3://{bucket}/model-v10"))
    status = settled(serving, "repaired")

    assert status.state == State.READY, status.detail
    request = {"model": status.endpoint.model, "prompt": "Hello", "max_tokens": 2}
    url = f"{status.endpoint.url}/v1/completions"
    assert httpx.post(url, json=request, headers=status.endpoint.headers, timeout=30).json()["choices"]


def test_a_missing_image_fails_the_service_though_kserve_is_still_in_progress(cluster, client, settings):
    main = {"name": "main", "imagePullPolicy": "Never", "resources": {"requests": {"cpu": "10m"}}}
    kubernetes = KubernetesSettings(image_registry="localhost", pod_template={"spec": {"containers": [main]}})
    serving = KServe(client, settings.model_copy(update={"kubernetes": kubernetes}), OWNER.installation, {})

    serving.create(tiny("no-image", "s3://models/any"))
    status = settled(serving, "no-image")

    assert status.state == State.FAILED
    assert "The image localhost/modelyard-engine:" in status.detail
    assert cluster.get("isvc", "no-image")["status"]["modelStatus"]["transitionStatus"] == "InProgress"
    serving.delete("no-image")


def test_an_argument_reaches_the_program_unexpanded(cluster, client, settings):
    text = "{{ x }} {% $(HF_TOKEN) $$(HF_TOKEN) $$ $"
    pod = quantizer("cpu", settings, arguments=[text, "s3://a/b"])
    pod["spec"]["containers"][0]["command"] = [
        "python",
        "-c",
        "import os, sys; print(os.getuid(), sys.argv[1])",
    ]
    name, api = pod["metadata"]["name"], Api(client, NAMESPACE)

    cluster.apply(pod)
    wait_for(lambda: api.pod(name)["status"]["phase"] == "Succeeded", "the pod")

    assert api.log(name, "main") == f"2000 {text}\n"
    api.delete_pod(name)
