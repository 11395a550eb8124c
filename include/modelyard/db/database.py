"""Connections and transactions that behave alike on SQLite and PostgreSQL."""

import contextlib
import sqlite3
import time
import zlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite
from tenacity import retry, retry_if_exception_type, stop_after_delay, wait_random

from modelyard.db import migrations, route_changes, tables
from modelyard.db.url import parse_url
from modelyard.errors import ModelyardError

_BUSY_SECONDS = 60
# Without keepalives, a query to a server that has vanished would wait for hours.
_POSTGRESQL_TIMEOUTS = {
    "connect_timeout": 10,
    "keepalives_idle": 30,
    "keepalives_interval": 10,
    "keepalives_count": 3,
    "tcp_user_timeout": 60_000,
}


class Database:
    """Opening it gives an empty database the schema, and refuses another release's. See `modelyard.upgrade`."""

    def __init__(self, url: str, *, check: bool = True) -> None:
        self._engine = _engine(parse_url(url))
        self.name = self._engine.url.set(query={}).render_as_string(hide_password=True)
        if check:
            try:
                self.migrate(only_if_empty=True)
            except BaseException:
                self.close()
                raise

    def migrate(self, *, only_if_empty: bool = False) -> str | None:
        """Return the schema's version before."""
        with self.read() as connection:
            if migrations.version(connection) == migrations.HEAD:
                return migrations.HEAD
        try:
            with self.write(lock="schema") as connection:
                return migrations.upgrade(connection, only_if_empty=only_if_empty)
        except sa.exc.DBAPIError as error:
            raise ModelyardError(
                f"Cannot migrate the database {self.name}: {str(error.orig).splitlines()[0]}. It is unchanged. "
                "Check that this user owns it, and run `modelyard migrate`."
            ) from None

    @property
    def place(self) -> str:
        """A digest of where it is, which tells it from a copy. The copy has the same `installation`."""
        url = self._engine.url
        name = Path(str(url.database)).resolve() if url.get_backend_name() == "sqlite" else url.database
        address = f"{url.host or url.query.get('host')}:{url.port or 5432}/{name}"
        return f"{zlib.crc32(address.encode()):08x}"

    @cached_property
    def installation(self) -> str:
        return str(self.scalar(sa.select(tables.installation.c.id)))

    def rows(self, query: sa.Executable) -> list[Any]:
        """For a read of one statement, like the next three."""
        with self.read() as connection:
            return list(connection.execute(query))

    def first(self, query: sa.Executable) -> Any:
        return next(iter(self.rows(query)), None)

    def scalars(self, query: sa.Executable) -> list[Any]:
        return [row[0] for row in self.rows(query)]

    def scalar(self, query: sa.Executable) -> Any:
        return next(iter(self.scalars(query)), None)

    @contextlib.contextmanager
    def read(self) -> Iterator[sa.Connection]:
        try:
            connection = self._engine.connect()
        except sa.exc.DatabaseError as error:
            self._explain_full_disk(error)
            # An unknown option may be the end of a password that has an & in it.
            bad_option = isinstance(error, sa.exc.ProgrammingError)
            cause = "an option after its ? is invalid" if bad_option else str(error.orig).splitlines()[0]
            raise ModelyardError(
                f"Cannot open the database {self.name}: {cause}. Check database_url."
            ) from None
        try:
            with connection:
                yield connection
        except sa.exc.DBAPIError as error:
            self._explain_full_disk(error)
            if not error.connection_invalidated:
                raise
            raise ModelyardError(f"The connection to the database {self.name} broke. Try again.") from error

    def _explain_full_disk(self, error: sa.exc.DBAPIError) -> None:
        # SQLite calls it an I/O error if it cannot make the index of its log.
        if getattr(error.orig, "sqlite_errorcode", None) in (
            sqlite3.SQLITE_FULL,
            sqlite3.SQLITE_IOERR_SHMSIZE,
        ):
            raise ModelyardError(
                f"The disk of the database {self.name} is full. Free some space, as `modelyard teardown` does."
            ) from None

    @contextlib.contextmanager
    def write(self, lock: str) -> Iterator[sa.Connection]:
        """A transaction that no other with the same `lock` overlaps."""
        with self.read() as connection, connection.begin():
            if connection.dialect.name == "sqlite":
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            else:
                connection.execute(sa.select(sa.func.pg_advisory_xact_lock(zlib.crc32(lock.encode()))))
            yield connection
            has_gateways_to_wait_for = route_changes.publish(connection)
        if has_gateways_to_wait_for:
            time.sleep(route_changes.FRESH_SECONDS)

    def close(self) -> None:
        self._engine.dispose()


def transaction(
    within: Database | sa.Connection, lock: str
) -> contextlib.AbstractContextManager[sa.Connection]:
    """A new transaction, or the one that the caller is already in."""
    return within.write(lock) if isinstance(within, Database) else contextlib.nullcontext(within)


def add_to_rows(
    connection: sa.Connection, table: sa.Table, rows: Sequence[Mapping[str, Any]], sums: Collection[str]
) -> None:
    """Insert the rows. Where one exists, add to its columns `sums`, and replace the others."""
    if not rows:
        return
    insert = (sqlite if connection.dialect.name == "sqlite" else postgresql).insert(table)
    values = {
        column.name: column + insert.excluded[column.name]
        if column.name in sums
        else insert.excluded[column.name]
        for column in table.c
        if not column.primary_key
    }
    connection.execute(insert.on_conflict_do_update(index_elements=table.primary_key, set_=values), rows)


def _engine(url: sa.URL) -> sa.Engine:
    if url.get_backend_name() != "sqlite":
        url = url.set(drivername="postgresql+psycopg")
        # No prepared statements: behind PgBouncer, the next transaction may get another server connection.
        options = {**_POSTGRESQL_TIMEOUTS, "prepare_threshold": None}
        return sa.create_engine(url, pool_pre_ping=True, connect_args=options)
    Path(str(url.database)).parent.mkdir(parents=True, exist_ok=True)
    # The driver starts no transactions of its own, so that `write` can take the lock before it reads.
    engine = sa.create_engine(url, connect_args={"timeout": _BUSY_SECONDS, "isolation_level": None})
    sa.event.listen(engine, "connect", lambda connection, _: _prepare_sqlite(connection))
    return engine


# SQLite does not wait for the lock that a change of journal mode needs.
@retry(
    retry=retry_if_exception_type(sqlite3.OperationalError),
    wait=wait_random(0.01, 0.1),
    stop=stop_after_delay(5),
    reraise=True,
)
def _prepare_sqlite(connection: sqlite3.Connection) -> None:
    connection.execute("PRAGMA journal_mode = WAL")
    connection.execute("PRAGMA foreign_keys = ON")
