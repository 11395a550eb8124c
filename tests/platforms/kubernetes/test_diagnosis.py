import pytest

from modelyard.errors import ModelyardError, NonRetryableError
from modelyard.platforms.kubernetes.diagnosis import Severity, cause_in, diagnose, job_failure
from tests.platforms.kubernetes.builders import RUNNING, ended, quantizer, waiting, with_status

POD = quantizer("l40s")
KSERVE_LOGS = "2026-01-02 03:04:05.678 1 storage.initializer ERROR [initializer-entrypoint:<module>():28]"
VLLM_LOG = """\
(EngineCore pid=71) ERROR 01-01 00:00:01 [core.py:900]     raise ValueError(
(EngineCore pid=71) ERROR 01-01 00:00:01 [core.py:900] ValueError: No available memory for the cache blocks.
(APIServer pid=1) Traceback (most recent call last):
(APIServer pid=1) RuntimeError: Engine core initialization failed. See root cause above.
"""
NO_NODE = {
    "type": "PodScheduled",
    "status": "False",
    "message": "0/9 nodes are available: 9 Insufficient nvidia.com/gpu. preemption: 0/9 nodes are available",
}
PREEMPTED = {"type": "DisruptionTarget", "status": "True", "reason": "PreemptionByScheduler"}


@pytest.mark.parametrize(
    ("pod", "severity", "words"),
    [
        (
            with_status(POD, "Failed", ended(2, "12%\nerror: No config.json.\n")),
            Severity.FATAL,
            "No config.json.",
        ),
        (
            with_status(POD, "Failed", ended(1, "error: The Hub is down.")),
            Severity.FAILED,
            "1: The Hub is down.",
        ),
        (
            with_status(POD, "Failed", ended(137, reason="OOMKilled")),
            Severity.FATAL,
            "out of memory at its limit of 9216Mi. Raise pools.l40s.quantizer_memory_gib",
        ),
        (
            with_status(POD, "Failed", ended(137), status={"reason": "Evicted", "message": "Low on memory."}),
            Severity.FAILED,
            "(Evicted): Low on memory.",
        ),
        (
            with_status(POD, "Failed", ended(2), conditions=[PREEMPTED]),
            Severity.FAILED,
            "PreemptionByScheduler",
        ),
        (
            with_status(POD, "Failed", status={"reason": "DeadlineExceeded"}),
            Severity.FAILED,
            "deadline of 7,200 s",
        ),
        (
            with_status(POD, "Pending", waiting("ErrImagePull", "x:1: not found")),
            Severity.FATAL,
            "example.com/x:1",
        ),
        (
            with_status(POD, "Pending", waiting("ImagePullBackOff", "429 Too Many Requests")),
            Severity.WAITING,
            "429",
        ),
        (
            with_status(POD, "Pending", waiting("CreateContainerConfigError", "no key")),
            Severity.FATAL,
            "no key",
        ),
    ],
)
def test_a_failure_is_named_and_is_fatal_only_if_it_would_recur(pod, severity, words):
    problem = diagnose(pod)

    assert problem.severity == severity
    assert words in problem.message


def test_an_unschedulable_pod_says_what_it_needs_and_what_the_scheduler_found():
    problem = diagnose(with_status(POD, "Pending", conditions=[NO_NODE]))

    assert problem.severity == Severity.WAITING
    assert "nvidia.com/gpu.product=NVIDIA-L40S" in problem.message
    assert problem.message.endswith("9 Insufficient nvidia.com/gpu.")


def test_a_pod_stuck_on_its_node_is_explained_by_its_latest_warning():
    events = [
        {"type": "Warning", "reason": "FailedMount", "message": "no such claim", "lastTimestamp": "2"},
        {"type": "Warning", "reason": "NetworkNotReady", "message": "no network", "lastTimestamp": "1"},
        {"type": "Normal", "reason": "Pulling", "message": "pulling", "lastTimestamp": "3"},
    ]

    assert (
        "no such claim"
        in diagnose(with_status(POD, "Pending", waiting("ContainerCreating")), events=events).message
    )


@pytest.mark.parametrize(
    ("pod", "kind"),
    [
        (None, ModelyardError),
        (with_status(POD, "Failed", ended(1, "error: The connection failed.")), ModelyardError),
        (with_status(POD, "Failed", ended(137), status={"reason": "Evicted"}), ModelyardError),
        (with_status(POD, "Pending", waiting("ErrImagePull", "503 Service Unavailable")), ModelyardError),
        (with_status(POD, "Failed", ended(2)), NonRetryableError),
        (with_status(POD, "Pending", conditions=[NO_NODE]), ModelyardError),
        (
            with_status(POD, "Pending", conditions=[NO_NODE | {"message": "9 didn't match the selector."}]),
            NonRetryableError,
        ),
    ],
)
def test_network_faults_evictions_and_busy_gpus_are_retried_and_bad_input_is_not(pod, kind):
    assert type(job_failure(pod, [], 900)) is kind


def test_a_pod_that_works_or_has_worked_has_no_problem():
    assert diagnose(with_status(POD, "Running", RUNNING, ready=True)) is None
    assert diagnose(with_status(POD, "Succeeded", ended(0, reason="Completed"))) is None


@pytest.mark.parametrize(
    ("log", "cause"),
    [
        (VLLM_LOG, "ValueError: No available memory for the cache blocks."),
        ("OSError: retrying\nerror: The bucket is missing.\n\n", "The bucket is missing."),
        (
            f"{KSERVE_LOGS} Storage initialization failed: S3 error [403]: Forbidden",
            "S3 error [403]: Forbidden",
        ),
        (f"{KSERVE_LOGS} Unexpected error during storage initialization: Read timeout", "Read timeout"),
        ("starting\nSegmentation fault\n", "Segmentation fault"),
        ("", "it printed nothing."),
    ],
)
def test_the_cause_is_picked_out_of_a_log(log, cause):
    assert cause_in(log) == cause
