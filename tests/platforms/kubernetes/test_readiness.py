import pytest

from modelyard.platforms.interface import State
from modelyard.platforms.kubernetes.readiness import judge
from tests.platforms.kubernetes.builders import (
    RUNNING,
    container_status,
    ended,
    service,
    waiting,
    with_status,
)

SERVICE, OLDER = service(), service(context_length=64)
BACKOFF = waiting("CrashLoopBackOff")


def pod_of(owner, *status, **details):
    return with_status(
        {"metadata": owner["metadata"], "spec": owner["spec"]["predictor"]}, *status, **details
    )


def reported(ready, transition="InProgress", failure=None, message=""):
    conditions = [
        {"type": kind, "status": str(ready), "message": message} for kind in ("PredictorReady", "Ready")
    ]
    model = {"transitionStatus": transition} | ({"lastFailureInfo": failure} if failure else {})
    return SERVICE | {"status": {"conditions": conditions, "modelStatus": model}}


def test_it_is_ready_when_kserve_and_a_pod_agree():
    pods = [pod_of(SERVICE, "Running", RUNNING, ready=True)]

    assert judge(reported(True), pods) == (State.READY, "")
    assert judge(reported(False), pods)[0] == State.STARTING


@pytest.mark.parametrize("new_is_ready", [False, True])
def test_it_is_not_ready_while_the_previous_spec_answers(new_is_ready):
    pods = [
        pod_of(OLDER, "Running", RUNNING, ready=True),
        pod_of(SERVICE, "Running", RUNNING, ready=new_is_ready),
    ]

    assert judge(reported(True), pods)[0] == State.STARTING


@pytest.mark.parametrize(
    ("state", "restarts", "expected"),
    [
        (BACKOFF, 0, State.STARTING),
        (RUNNING, 1, State.STARTING),
        (BACKOFF, 1, State.FAILED),
        (RUNNING, 2, State.FAILED),
    ],
)
def test_the_second_crash_fails_it_though_kserve_says_ready(state, restarts, expected):
    pod = pod_of(SERVICE, "Running", state, last=ended(1, "KeyError: 'lm_head'"), restarts=restarts)

    assert judge(reported(True), [pod]) == (
        expected,
        "The container kserve-container exited with code 1: KeyError: 'lm_head'",
    )


@pytest.mark.parametrize(
    ("cause", "expected"),
    [
        ("EndpointConnectionError: Could not connect to the endpoint URL", State.STARTING),
        ("ClientError: An error occurred (SlowDown) when calling GetObject", State.STARTING),
        ("Read timeout on endpoint URL", State.STARTING),
        ("S3 error [503]: Service Unavailable", State.STARTING),
        ("S3 error [429]: Too Many Requests", State.STARTING),
        ("Failed to connect to S3 endpoint 'models'.", State.STARTING),
        ("Failed to download 1 files: a/model.safetensors: Max Retries Exceeded", State.STARTING),
        ("S3 error [403]: Forbidden", State.FAILED),
        ("ClientError: An error occurred (AccessDenied) when calling GetObject", State.FAILED),
        ("RuntimeError: No model found in s3://connect-models/a/", State.FAILED),
    ],
)
def test_a_download_outlasts_an_outage_of_s3_but_not_a_refusal(cause, expected):
    initializer = container_status("storage-initializer", BACKOFF, last=ended(1, cause), restarts=4)
    pod = pod_of(SERVICE, "Pending", status={"initContainerStatuses": [initializer]})

    state, detail = judge(reported(False, "BlockedByFailedLoad"), [pod])

    assert (state, detail.endswith(cause)) == (expected, True)


def test_one_replica_that_serves_outweighs_one_that_crashes():
    crashing = pod_of(SERVICE, "Running", BACKOFF, last=ended(1), restarts=5)

    assert (
        judge(reported(True), [crashing, pod_of(SERVICE, "Running", RUNNING, ready=True)])[0] == State.READY
    )


def test_the_failure_of_a_previous_spec_does_not_count_against_its_repair():
    pods = [pod_of(OLDER, "Running", BACKOFF, last=ended(2), restarts=5), pod_of(SERVICE, "Running", RUNNING)]

    assert judge(reported(False, "BlockedByFailedLoad"), pods) == (
        State.STARTING,
        "The server is loading the model.",
    )


def test_an_evicted_pod_does_not_count_against_its_replacement():
    evicted = pod_of(SERVICE, "Failed", ended(2), status={"reason": "Evicted"})

    assert (
        judge(reported(False), [evicted, pod_of(SERVICE, "Running", RUNNING)])[1]
        == "The server is loading the model."
    )


@pytest.mark.parametrize(
    ("download", "state", "words"),
    [
        (container_status("storage-initializer", RUNNING), State.STARTING, "downloading the artifact"),
        (
            container_status(
                "storage-initializer", BACKOFF, last=ended(1, "RuntimeError: No model"), restarts=1
            ),
            State.FAILED,
            "RuntimeError: No model",
        ),
    ],
)
def test_the_download_is_reported(download, state, words):
    pod = pod_of(SERVICE, "Pending", waiting("PodInitializing"), status={"initContainerStatuses": [download]})

    found, detail = judge(reported(False), [pod])

    assert found == state
    assert words in detail


@pytest.mark.parametrize(
    ("found", "state", "words"),
    [
        (SERVICE, State.STARTING, "controller has not taken the service up"),
        (reported(False, message="exceeded quota"), State.STARTING, "exceeded quota"),
        (
            reported(False, "InvalidSpec", {"reason": "InvalidGPUAllocation", "message": "odd"}),
            State.FAILED,
            "odd",
        ),
    ],
)
def test_without_pods_kserve_has_the_word(found, state, words):
    assert judge(found, [])[0] == state
    assert words in judge(found, [])[1]
