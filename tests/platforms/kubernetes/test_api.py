import json

import pytest
from kubernetes.client import ApiClient, Configuration

from modelyard.errors import ModelyardError, NonRetryableError
from modelyard.platforms.kubernetes.api import Api, refusal
from tests.support.servers import free_port


@pytest.mark.parametrize(
    ("status", "body", "retried", "words"),
    [
        (404, b"404 page not found\n", False, "KServe and the namespace are installed"),
        (403, json.dumps({"message": 'User "a" cannot create resource "pods"'}), False, "rbac.yaml"),
        (403, json.dumps({"message": "exceeded quota: gpus"}), True, "exceeded quota: gpus"),
        (503, "<html>Unavailable</html>", True, "answers 503"),
    ],
)
def test_a_refusal_is_explained_and_retried_only_if_it_may_pass(status, body, retried, words):
    error = refusal(status, body)

    assert words in str(error)
    assert isinstance(error, NonRetryableError) != retried


def test_a_cluster_that_does_not_answer_is_not_taken_for_an_empty_one():
    api = Api(ApiClient(Configuration(host=f"http://127.0.0.1:{free_port()}")), "modelyard")

    with pytest.raises(ModelyardError, match=r"does not answer.*kubernetes\.conn_id"):
        api.service("any")
