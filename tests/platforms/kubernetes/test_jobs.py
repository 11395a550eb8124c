import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from kubernetes.utils import parse_quantity

from modelyard.errors import BadInput
from modelyard.platforms.interface import BenchmarksJob, Owner, ProfileJob, StepJob
from modelyard.platforms.kubernetes.jobs import job_pod, profile_pod
from modelyard.platforms.kubernetes.owners import owner_of
from modelyard.steps.settings import Step
from modelyard.submissions.ids import submission_id
from tests.platforms.kubernetes.builders import GIB, OWNER, container, quantizer, settings

SETTINGS = settings()


@pytest.mark.parametrize(
    ("target", "image", "gpus"),
    [
        ("a100", "quantizer-cuda", {"nvidia.com/gpu": "1"}),
        ("l40s", "quantizer-cuda", {"nvidia.com/gpu": "1"}),
        ("mi300x", "quantizer-rocm", {"amd.com/gpu": "1"}),
        ("cpu", "engine", {}),
    ],
)
def test_each_pool_gets_its_own_image_gpu_and_toleration(target, image, gpus):
    pod = quantizer(target)

    assert container(pod)["image"] == f"registry.example.com/ml/modelyard-{image}:1"
    assert {k: v for k, v in container(pod)["resources"]["limits"].items() if k.endswith("/gpu")} == gpus
    assert [toleration["key"] for toleration in pod["spec"].get("tolerations", [])] == list(gpus)


@pytest.mark.parametrize(("target", "insists"), [("mi300x", True), ("l40s", True), ("cpu", False)])
def test_a_pod_that_holds_a_gpu_does_not_fall_back_to_the_cpu(target, insists):
    assert ("--device cuda" in " ".join(container(quantizer(target))["args"])) == insists


def test_an_image_of_ours_needs_a_registry_unless_the_pool_names_one():
    with pytest.raises(BadInput, match=r"modelyard-quantizer-cuda.*kubernetes\.image_registry"):
        quantizer(given=settings(image_registry=""))

    named = settings({"a100": {"quantizer_image": "mine:2"}}, image_registry="")
    assert container(quantizer(given=named))["image"] == "mine:2"


@pytest.mark.parametrize(
    ("source_gib", "options", "disk_gib", "streams"),
    [(24, [], 25, False), (140, [], 1, True), (140, ["--calibration", "s3://a/text"], 43, True)],
)
def test_a_pod_fits_a_node_of_32_gib_and_asks_for_the_disk_that_it_uses(
    source_gib, options, disk_gib, streams
):
    pod = quantizer(source_bytes=source_gib * GIB, arguments=["org/model", "s3://a/b", *options])

    amounts = container(pod)["resources"]
    assert pod["spec"]["volumes"] == [{"name": "scratch", "emptyDir": {}}]
    assert 4 * GIB < parse_quantity(amounts["limits"]["memory"]) <= 24 * GIB
    assert parse_quantity(amounts["requests"]["ephemeral-storage"]) == disk_gib * GIB
    assert ("--stream" in container(pod)["args"]) == streams


def test_secrets_are_named_and_optional_so_that_a_cloud_role_can_replace_them():
    main = container(quantizer(given=settings(hub_secret="hub", s3_secret="keys")))

    token = next(variable for variable in main["env"] if variable["name"] == "HF_TOKEN")
    assert token["valueFrom"]["secretKeyRef"] == {"name": "hub", "key": "HF_TOKEN", "optional": True}
    assert main["envFrom"] == [{"secretRef": {"name": "keys", "optional": True}}]


def test_the_owner_can_be_read_back_from_the_pod():
    assert owner_of(quantizer()) == OWNER


def as_the_kubelet_expands(text):
    return re.sub(r"\$\$|\$\(HF_TOKEN\)", lambda found: "$" if found[0] == "$$" else "the token", text)


@given(st.lists(st.sampled_from(["$", "(", ")", "$(HF_TOKEN)", "{{ x }}", "a"])).map("".join))
def test_an_argument_survives_the_expansion_of_variables(text):
    assert (
        as_the_kubelet_expands(container(quantizer(given=SETTINGS, arguments=[text, "s3://a/b"]))["args"][0])
        == text
    )


@given(st.from_regex(r"[A-Za-z0-9][\w.-]{0,40}/[\w.-]{0,60}[a-z]", fullmatch=True).filter(str.isascii))
def test_names_and_labels_are_valid_for_any_repo(repo):
    metadata = quantizer(given=SETTINGS, owner=Owner("0123abcd", submission_id(repo, 12)))["metadata"]

    assert re.fullmatch(r"[a-z][-a-z0-9]{0,52}[a-z0-9]", metadata["name"])
    assert all(re.fullmatch(r"[a-z0-9]([-\w]{0,61}[a-z0-9])?", text) for text in metadata["labels"].values())


def test_a_step_with_capitals_in_its_name_gets_a_pod_with_a_valid_one():
    step = Step(name="PII_Scan", image="scan:1", command=["scan"])
    pod = job_pod(SETTINGS, StepJob.of(step, OWNER, "{}"))
    assert pod["metadata"]["name"] == "step-pii-scan-org-model-v1"


@pytest.mark.parametrize(("gb", "given", "seconds"), [(16, None, 7200), (470, None, 28_200), (470, 60, 60)])
def test_a_large_source_gets_the_time_to_be_read(gb, given, seconds):
    pod = quantizer(given=settings(quantize_deadline_seconds=given), source_bytes=gb * 10**9)
    assert pod["spec"]["activeDeadlineSeconds"] == seconds


def test_a_profile_pod_goes_beside_its_service_and_takes_no_gpu():
    pod = profile_pod(SETTINGS, ProfileJob(OWNER, "l40s", "e30=", "p-1", 60))

    (preference,) = pod["spec"]["affinity"]["podAffinity"]["preferredDuringSchedulingIgnoredDuringExecution"]
    assert list(preference["podAffinityTerm"]["labelSelector"]["matchLabels"].values()) == ["p-1"]
    assert pod["spec"]["nodeSelector"] == SETTINGS.pools["l40s"].node_selector
    assert list(container(pod)["resources"]["limits"]) == ["memory"]


def test_the_harness_runs_in_its_own_image_on_any_node_with_no_gpu():
    pod = job_pod(SETTINGS, BenchmarksJob(OWNER, "e30=", "s3://artifacts/a"))

    assert container(pod)["image"] == "registry.example.com/ml/modelyard-benchmarks:1"
    assert [*container(pod)["command"], *container(pod)["args"]] == [
        "python",
        "-m",
        "modelyard.harness",
        "e30=",
    ]
    assert (list(container(pod)["resources"]["limits"]), pod["spec"].get("nodeSelector")) == (
        ["memory"],
        None,
    )
    assert owner_of(pod) == OWNER
