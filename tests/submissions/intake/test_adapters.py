"""An adapter's base, from the submission to the record."""

import pytest

from modelyard.artifacts.jobs import quantize_job
from modelyard.errors import BadInput
from modelyard.lifecycle.operations import resubmit
from modelyard.submissions import submissions
from modelyard.submissions.intake import idempotency, sizing
from modelyard.submissions.records import get_record
from modelyard.submissions.schema import parse_submission
from quantizer.cli import main
from quantizer.manifest import read_manifest
from quantizer.stores import open_store
from tests.quantizer.jobs import edit_json
from tests.support.hub import running_hub
from tests.support.installations import quick_installation, submitted
from tests.support.models import tiny_adapter, tiny_model


@pytest.fixture
def installation(tmp_path):
    return quick_installation(tmp_path)


@pytest.fixture
def base(tmp_path):
    return tiny_model(tmp_path / "models/base")


@pytest.fixture
def qlora(base):
    return str(tiny_adapter(base.with_name("qlora"), base, base_name=str(base.with_name("gone-4bit"))))


def test_a_named_base_is_pinned_recorded_and_resubmitted(installation, base, qlora, monkeypatch):
    with pytest.raises(BadInput, match="named with base_model in the submission"):
        submitted(installation, model_repo=qlora)

    with running_hub({"team/base": base}) as hub:
        monkeypatch.setenv("HF_ENDPOINT", hub.url)
        first = submitted(installation, model_repo=qlora, base_model="https://huggingface.co/team/base")
        second = resubmit(installation, first, "modelyard_submit").submission_id

    for record in (get_record(installation.database, each) for each in (first, second)):
        assert (record.base_model, record.base_repo) == ("team/base", "team/base")
        assert record.base_revision == hub.commit("team/base")


def test_a_base_that_the_adapter_names_is_recorded_but_not_resubmitted(installation, base):
    adapter = tiny_adapter(base.with_name("lora"), base, target_modules=["q_proj", "v_proj"])

    record = get_record(installation.database, submitted(installation, model_repo=str(adapter)))

    assert (record.base_model, record.base_repo) == (None, str(base))
    assert "v_proj" in record.notes["target_modules"]
    assert not record.as_submitted().get("base_revision")


def test_full_weights_are_compared_with_their_adapters_base_only_inside_the_roots(
    installation, base, tmp_path
):
    both = tiny_model(base.with_name("both"))
    with pytest.raises(BadInput, match="only a copy of its base"):
        submitted(installation, model_repo=str(tiny_adapter(both, base)))

    tiny_adapter(both, tiny_model(tmp_path / "outside"))
    record = get_record(installation.database, submitted(installation, model_repo=str(both)))

    assert "could not be compared" in record.notes["adapter_config.json"]


@pytest.mark.parametrize("changes", [{}, {"max_position_embeddings": 8192}])
def test_the_job_builds_the_artifact_that_intake_named(changes, installation, base, qlora):
    (config := base.with_name("qlora") / "config.json").write_text((base / "config.json").read_text())
    edit_json(config, **changes)
    stored = submissions.load(
        installation.database, submitted(installation, model_repo=qlora, base_model=str(base))
    )
    placement = sizing.place(installation.settings, stored.pins, "s0", stored.generation_params, "cpu")

    arguments = quantize_job(installation.settings, stored, stored.pins, placement, None).arguments

    assert main([word for word in arguments if word != "--check"] + ["--device", "cpu"]) == 0
    assert placement.uri.endswith(read_manifest(open_store(placement.uri)).key)
    assert stored.pins.output_version == (2 if changes else 1)


def test_a_base_and_named_templates_must_lie_under_the_allowed_roots(
    installation, base, qlora, tmp_path_factory
):
    outside = tiny_model(tmp_path_factory.mktemp("outside"))
    with pytest.raises(BadInput, match=r"^base_model: .* is outside the allowed roots"):
        submitted(installation, model_repo=qlora, base_model=str(outside))

    (base / "additional_chat_templates").mkdir()
    (base / "additional_chat_templates/tools.jinja").symlink_to(outside / "config.json")
    with pytest.raises(BadInput, match=r"tools\.jinja leads to .* is outside the allowed roots"):
        submitted(installation, model_repo=str(base))


def test_the_base_is_part_of_what_an_idempotency_key_stands_for(installation):
    given = (parse_submission({"model_repo": "a/lora", "base_model": base}) for base in (None, "a/b", "a/c"))

    assert len({idempotency.for_json(installation.database, "key", each) for each in given}) == 3


def test_a_bases_url_may_name_its_revision():
    given = parse_submission({"model_repo": "a/lora", "base_model": "https://huggingface.co/a/base/tree/v2"})

    assert (given.base_model, given.base_revision) == ("a/base", "v2")
