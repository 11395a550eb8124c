from tests.on_cluster.harness.traffic import ask
from tests.on_cluster.test_sharing import yard  # noqa: F401 (a fixture)
from tests.support.sharing import serve, shared_adapter


def test_the_sidecar_from_the_gateways_image_brings_an_adapter_to_the_engines(yard):  # noqa: F811
    record = serve(yard, shared_adapter(yard, "a"))

    assert isinstance(ask(record.endpoint, record.served_model), tuple)
