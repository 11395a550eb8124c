"""Who is served shared, and the room that a service of theirs gets."""

import pytest

from modelyard.errors import BadInput
from modelyard.lifecycle.operations import resubmit
from modelyard.submissions import submissions
from modelyard.submissions.intake import sizing
from modelyard.submissions.listing import list_records
from modelyard.submissions.records import get_record
from modelyard.submissions.schema import parse_submission
from tests.support.installations import quick_installation
from tests.support.sharing import shared_adapter, shared_base

UNSHAREABLE = {"targets": ("q_proj", "lm_head")}


@pytest.mark.parametrize(
    ("default", "asked", "served"),
    [
        (None, None, "dedicated"),
        (None, " Shared", "shared"),
        ("shared", None, "shared"),
        ("shared", "dedicated", "dedicated"),
    ],
)
def test_the_submission_chooses_or_else_the_setting(tmp_path, default, asked, served):
    installation = quick_installation(tmp_path, **{"default_serving": default} if default else {})
    record = get_record(installation.database, shared_adapter(installation, "a", serving=asked))
    assert (record.serving, record.notes) == (served, {})
    assert bool(record.artifacts[0].base_uri) == (served == "shared")


def test_what_cannot_be_shared_is_refused_if_it_asked_and_otherwise_dedicated_with_a_note(tmp_path):
    installation = quick_installation(tmp_path, default_serving="shared")
    with pytest.raises(BadInput, match=r"cannot be shared, since it targets lm_head.* Choose dedicated"):
        shared_adapter(installation, "head", UNSHAREABLE)
    assert list_records(installation.database) == []

    record = get_record(installation.database, shared_adapter(installation, "head", serving=None))

    assert (record.serving, record.artifacts[0].base_uri) == ("dedicated", None)
    assert "since it targets lm_head" in record.notes["serving"]


def test_a_resubmission_keeps_its_serving_and_replicas(tmp_path):
    installation = quick_installation(tmp_path)
    again = resubmit(installation, shared_adapter(installation, "a", replicas=2), "modelyard_submit")
    record = get_record(installation.database, again.submission_id)
    assert (record.serving, record.replicas) == ("shared", 2)


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"serving": "share"}, "Did you mean 'shared'"),
        ({"replicas": 0}, "replicas"),
        ({"replicas": True}, "should be a number"),
        ({"replicas": 1.5}, "replicas"),
    ],
)
def test_a_mistake_is_named(given, cause):
    with pytest.raises(BadInput, match=cause):
        parse_submission({"model_repo": "a/b"} | given)


@pytest.mark.parametrize(
    ("weights_gib", "rank", "gpus", "slots", "slot_rank"),
    [(10, 0, 1, 32, 16), (10, 40, 1, 29, 64), (62, 16, 1, 15, 16), (69.95, 16, 2, 32, 16)],
)
def test_adapters_get_a_quarter_of_the_spare_memory_and_at_least_one_fits(
    tmp_path, weights_gib, rank, gpus, slots, slot_rank
):
    installation = quick_installation(tmp_path)
    stored = submissions.load(installation.database, shared_base(installation))
    sharing = stored.pins.sharing.model_copy(update={"rank": rank, "bytes_per_rank": 8 * 2**20})
    weights = dict.fromkeys(stored.pins.weight_bytes, int(weights_gib * sizing.GIB))
    pins = stored.pins.model_copy(update={"sharing": sharing, "weight_bytes": weights})

    placement = sizing.place(installation.settings, pins, "s0", stored.generation_params, "a100")

    room = placement.adapter_room
    assert (placement.gpu_count, room.slots, room.rank) == (gpus, slots, slot_rank)
