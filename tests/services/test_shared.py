"""Shared services from the first user to the last. Records and files are real, and the servers are stand-ins."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from modelyard.errors import ModelyardError
from modelyard.lifecycle import gpu_queue, stopping
from modelyard.lifecycle.capacity import gpus_of
from modelyard.lifecycle.giving_way import give_way
from modelyard.lifecycle.reaper import reap
from modelyard.pipeline import deploy, profile
from modelyard.submissions import figures
from modelyard.submissions.records import get_record
from tests.lifecycle.conftest import each_database, installation, scenario  # noqa: F401
from tests.support.installations import SHORT, job_for, tear_down
from tests.support.sharing import build, serve, shared_adapter, shared_base

# ruff: noqa: F811


@pytest.fixture
def yard(scenario):
    return scenario.installation


@pytest.fixture
def running(yard):
    return yard.platform.services


def configure(yard, **sharing):
    yard.settings = yard.settings.model_copy(
        update={"sharing": yard.settings.sharing.model_copy(update=sharing)}
    )


def test_a_base_its_variants_and_its_adapters_use_one_service_that_goes_with_the_last(
    scenario, yard, running
):
    scenario.configure(caps={"cpu": {"gpus": 1}})
    base = serve(yard, shared_base(yard))
    warmer = shared_base(yard, generation_params=SHORT | {"temperature": 1.5}, formatter="chatml")
    assert not build(yard, warmer)
    warmer, first, second = (serve(yard, each) for each in (warmer, *(shared_adapter(yard, n) for n in "ab")))

    (started,) = set(running.created)
    assert (started.model, started.room.rank, started.owner.submission_id) == (
        base.artifacts[0].uri,
        16,
        None,
    )
    assert first.artifacts[0].base_uri == second.artifacts[0].base_uri == started.model
    assert {each.endpoint for each in (base, warmer, first, second)} == {running.url(started.name)}
    assert running.catalogs[started.name] == {
        base.served_model: None,
        warmer.served_model: None,
        first.served_model: first.artifacts[0].uri,
        second.served_model: second.artifacts[0].uri,
    }
    assert figures.serving(second) == "shared with 3 others, on 1 replica"

    for leaving in (base, warmer, first):
        tear_down(yard, leaving.submission_id, "Done.")
    assert running.models(started.name) == {second.served_model}
    assert Path(started.model, "manifest.json").exists()
    assert not Path(first.artifacts[0].uri).exists()
    assert get_record(yard.database, first.submission_id).served_model is None

    tear_down(yard, second.submission_id, "Done.")
    assert running == {}
    assert list(Path(yard.settings.artifacts_url).iterdir()) == []


def test_joining_restarts_nothing_and_one_that_fails_leaves_no_trace(yard, running):
    first = serve(yard, shared_adapter(yard, "a"))
    running.created.clear()
    build(
        yard,
        failing := shared_adapter(yard, "b", replicas=2, generation_params=SHORT | {"max_input_tokens": 32}),
    )
    assert deploy.deploy(yard, job_for(failing)) == [name := first.service.name]
    assert (len(running.models(name)), running.replicas[name]) == (2, 2)

    stopping.fail(yard, failing, "It failed its checks.")

    assert (running.models(name), running.replicas[name], running.created) == ({first.served_model}, 1, [])
    assert yard.services.wanted(name).context_length == 68


def test_those_that_ask_at_once_fill_as_few_services_as_they_can_within_the_cap(each_database):
    yard = each_database.installation
    each_database.configure(caps={"cpu": {"gpus": 2}})
    configure(yard, max_adapters=2)
    arriving = [shared_adapter(yard, name) for name in "abcdef"]

    with ThreadPoolExecutor(6) as pool:
        causes = list(
            pool.map(lambda each: gpu_queue.ask_for_gpus(yard.database, each, yard.settings), arriving)
        )

    queue = gpu_queue.snapshot(yard.database, yard.settings)
    assert causes.count(None) == len(queue.starting) == 4
    assert gpus_of(queue.held, "cpu") == 2
    assert len(set(queue.waiting.values())) == 1, "the two that wait need one more service between them"


def test_one_user_of_a_full_service_gives_way_and_its_slot_goes_to_whoever_waited_longest(scenario, yard):
    scenario.configure(caps={"cpu": {"gpus": 1}})
    configure(yard, max_adapters=2)
    low, high = (serve(yard, shared_adapter(yard, name)).submission_id for name in "ab")
    first, second = (shared_adapter(yard, name) for name in "cd")

    def waits(submission_id):
        return bool(gpu_queue.ask_for_gpus(yard.database, submission_id, yard.settings))

    assert waits(first)
    queue = gpu_queue.snapshot(yard.database, yard.settings)
    assert give_way(queue, [low, high], (), yard.settings.lifecycle.caps) == {low: [first]}

    stopping.deactivate(yard, low, "It gave way.")
    assert [waits(second), waits(first)] == [True, False]


def test_a_newcomer_is_served_if_the_last_user_leaves_after_it_was_given_room(yard, running):
    leaving = serve(yard, shared_adapter(yard, "a"))
    build(yard, arriving := shared_adapter(yard, "b"))
    assert gpu_queue.ask_for_gpus(yard.database, arriving, yard.settings) is None
    tear_down(yard, leaving.submission_id, "Done.")
    assert running == {}

    record = serve(yard, arriving)

    assert running.catalogs == {record.service.name: {record.served_model: record.artifacts[0].uri}}


def test_one_that_stops_while_it_is_being_added_is_removed_again(yard, running, monkeypatch):
    first, add = serve(yard, shared_adapter(yard, "a")), running.add_model
    build(yard, cancelled := shared_adapter(yard, "b"))
    monkeypatch.setattr(
        running, "add_model", lambda *given: (stopping.fail(yard, cancelled, "No."), add(*given))
    )
    deploy.deploy(yard, job_for(cancelled))
    assert running.models(first.service.name) == {first.served_model}


def test_the_reaper_restores_a_lost_service_for_all_but_one_whose_files_are_gone(scenario, yard, running):
    damaged, *sound = (serve(yard, shared_adapter(yard, name)) for name in "abc")
    running.delete(name := damaged.service.name)
    Path(damaged.artifacts[0].uri, "manifest.json").unlink()

    with pytest.raises(ModelyardError, match=f"^{damaged.submission_id}: .* has no manifest"):
        reap(yard, lambda run: "ended")

    assert running.models(name) == {each.served_model for each in sound}
    assert scenario.statuses(*(each.submission_id for each in (damaged, *sound))) == [
        "inactive",
        *["deployed"] * 2,
    ]


def test_the_reaper_removes_the_names_replicas_and_catalogs_that_a_crash_left(yard, running):
    staying, leaving = (
        serve(yard, shared_adapter(yard, "a")),
        serve(yard, shared_adapter(yard, "b", replicas=2)),
    )
    stopping.mark(yard.database, leaving.submission_id, "inactive", "Its clean-up was killed.")
    used = Path(yard.services.wanted(name := staying.service.name).catalog)
    for catalog in (used, used.with_name("shared-gone")):
        catalog.mkdir(parents=True)
        (catalog / "name.json").touch()

    reap(yard, lambda run: "ended")

    assert (running.models(name), running.replicas[name]) == ({staying.served_model}, 1)
    assert list(used.parent.iterdir()) == [used]


@pytest.mark.parametrize(("neighbours", "words"), [(0, "alone"), (2, "beside 2 other adapters")])
def test_an_adapter_is_profiled_on_its_base_and_the_profile_says_in_what_company(
    yard, running, neighbours, words
):
    configure(yard, profile_neighbours=neighbours)
    record = serve(yard, shared_adapter(yard, "a"))
    task, artifact = job_for(record.submission_id, target="cpu"), record.artifacts[0]

    job = profile._start(yard, task)

    assert running.created[-1].model == artifact.base_uri
    asked = [job.endpoint.model, *job.workload.other_models]
    assert running.catalogs[profile.profiler_name(task)] == dict.fromkeys(asked, artifact.uri)
    assert len(asked) == 1 + neighbours
    assert figures.neighbours(get_record(yard.database, record.submission_id).profiles[0]) == words
