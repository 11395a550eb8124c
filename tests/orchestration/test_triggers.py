import asyncio

from modelyard.orchestration import triggers
from tests.support.installations import environment_for, quick_installation, submitted


def test_a_typo_in_the_settings_keeps_the_queue_waiting_until_it_is_fixed(tmp_path, monkeypatch):
    async def fix(_seconds):
        pauses.append(environment_for(tmp_path))

    pauses, trigger = [], triggers.GpuCapacityTrigger(submitted(quick_installation(tmp_path)))
    monkeypatch.setenv("MODELYARD_SETTINGS", environment_for(tmp_path, lifecycel={})["MODELYARD_SETTINGS"])
    monkeypatch.setattr(triggers.asyncio, "sleep", fix)

    async def events():
        return [event.payload async for event in trigger.run()]

    assert (asyncio.run(events()), len(pauses)) == ([{"failure": None}], 1)
