import pytest
from pydantic import ValidationError

from tests.platforms.kubernetes.builders import OWNER, container, quantizer, service, settings

TEMPLATE = {
    "metadata": {"labels": {"team": "chat", "modelyard/installation": "theirs"}},
    "spec": {
        "priorityClassName": "batch",
        "tolerations": [{"key": "spot", "operator": "Exists"}],
        "volumes": [{"name": "certificates", "configMap": {"name": "ca"}}],
        "containers": [
            {
                "name": "main",
                "volumeMounts": [{"name": "certificates", "mountPath": "/certificates"}],
                "resources": {"limits": {"cpu": 16}},
            }
        ],
    },
}


@pytest.mark.parametrize("render", [quantizer, service])
def test_a_template_adds_to_what_we_render(render):
    plain, rendered = render(), render(given=settings(pod_template=TEMPLATE))

    spec = rendered["spec"].get("predictor", rendered["spec"])
    assert rendered["metadata"]["labels"]["team"] == "chat"
    assert [toleration["key"] for toleration in spec["tolerations"]] == ["nvidia.com/gpu", "spot"]
    assert len(spec["containers"]) == 1
    assert len(spec["volumes"]) == len(container(rendered)["volumeMounts"]) == 2
    assert container(rendered)["args"] == container(plain)["args"]
    assert container(rendered)["resources"]["limits"] == container(plain)["resources"]["limits"] | {
        "cpu": "16"
    }


def test_a_template_cannot_disown_a_pod():
    labels = quantizer(given=settings(pod_template=TEMPLATE))["metadata"]["labels"]

    assert labels["modelyard/installation"] == OWNER.installation


def test_a_volume_of_the_same_name_replaces_ours():
    on_disk = {"name": "scratch", "hostPath": {"path": "/nvme"}}

    assert quantizer(given=settings(pod_template={"spec": {"volumes": [on_disk]}}))["spec"]["volumes"] == [
        on_disk
    ]


def test_a_pools_template_wins_over_the_sites_and_stays_in_its_pool():
    given = settings(
        {"a100": {"pod_template": {"spec": {"priorityClassName": "high"}}}}, pod_template=TEMPLATE
    )

    assert quantizer("a100", given)["spec"]["priorityClassName"] == "high"
    assert quantizer("l40s", given)["spec"]["priorityClassName"] == "batch"


@pytest.mark.parametrize(
    ("template", "remedy"),
    [
        ({"volumes": []}, "metadata and spec"),
        ({"metadata": {"name": "mine"}}, "labels and annotations"),
        ({"spec": {"containers": [{"name": "base"}]}}, "named 'main'"),
    ],
)
def test_a_template_of_the_wrong_shape_is_refused_with_the_right_one(template, remedy):
    with pytest.raises(ValidationError, match=remedy):
        settings(pod_template=template)


def test_a_namespace_too_long_for_kserves_host_names_is_refused():
    with pytest.raises(ValidationError, match="at most 20"):
        settings(namespace="n" * 21)


def test_a_site_can_add_a_pool_without_gpus():
    given = settings({"arm": {"gpu_name": "Graviton", "memory_gib": 64, "gpu_resource": ""}})

    assert container(service("arm", given, gpu_count=0))["command"][-1] == "modelyard.engine"
