"""The space that is kept for a full disk. `tests/on_cluster/faults` fills a real one."""

from types import SimpleNamespace

import pytest
import sqlalchemy as sa

from modelyard.db import reserve
from modelyard.db.database import Database
from modelyard.errors import ModelyardError

MIB = 1 << 20


def test_each_command_on_a_full_disk_frees_a_part_and_it_grows_back_when_there_is_room(tmp_path, monkeypatch):
    url, disk = f"sqlite:///{tmp_path}/modelyard.db", SimpleNamespace(free=100 * MIB)
    monkeypatch.setattr(reserve.shutil, "disk_usage", lambda _: disk)

    def size_after(call):
        call(url)
        return (tmp_path / "modelyard.db.reserve").stat().st_size / MIB

    assert [size_after(reserve.keep_reserve), size_after(reserve.use_reserve)] == [4, 4]
    assert not reserve.is_disk_full(url)
    disk.free = 0
    assert [size_after(reserve.use_reserve), size_after(reserve.use_reserve)] == [3.5, 3]
    disk.free = MIB
    assert reserve.is_disk_full(url)
    assert size_after(reserve.keep_reserve) == 3
    disk.free = 100 * MIB
    assert size_after(reserve.keep_reserve) == 4


def test_a_write_that_finds_no_room_names_the_disk(tmp_path):
    database = Database(f"sqlite:///{tmp_path}/modelyard.db", check=False)

    def write():
        with database.write(lock="test") as connection:
            connection.execute(sa.text("PRAGMA max_page_count = 1"))
            connection.execute(sa.text("CREATE TABLE more (text)"))

    with pytest.raises(ModelyardError, match=r"The disk of the database .* is full"):
        write()
    database.close()
