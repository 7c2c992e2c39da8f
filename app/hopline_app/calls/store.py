"""The records, in SQLite or PostgreSQL. Every method may wait, so none is for the event loop."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any

import sqlalchemy as sql
from sqlalchemy import BigInteger, Boolean, Column, Index, Integer, Table, Text

from hopline_app.calls.record import StoredRecord, WholeRecord
from hopline_app.core.errors import ServiceError

VERSION = 1
_PATIENCE_S = 5
_EXPIRED_AT_ONCE = 500
_SCHEMA_LOCK = 0x686F706C
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)

_SCHEMA = sql.MetaData()
_VERSION = Table("hopline_schema", _SCHEMA, Column("version", Integer, primary_key=True, autoincrement=False))
_CALLS = Table(
    "hopline_calls",
    _SCHEMA,
    Column("session_id", Text, primary_key=True),
    Column("started_us", BigInteger, nullable=False),
    Column("call_id", Text),
    Column("relay", Text),
    Column("has_audio", Boolean, nullable=False),
    Column("record", Text, nullable=False),
    Index("hopline_calls_by_time", "started_us", "session_id"),
    Index("hopline_calls_by_relay", "relay", "started_us", "session_id"),
    Index("hopline_calls_by_id", "call_id", "started_us", "session_id"),
)
# A row for each flag of a call, so that a rare one is found as quickly as a common one.
_FLAGS = Table(
    "hopline_flags",
    _SCHEMA,
    Column("session_id", Text, sql.ForeignKey(_CALLS.c.session_id, ondelete="CASCADE"), primary_key=True),
    Column("flag", Text, primary_key=True),
    Column("started_us", BigInteger, nullable=False),
    Column("relay", Text),
    Index("hopline_flags_by_time", "flag", "started_us", "session_id"),
    Index("hopline_flags_by_relay", "flag", "relay", "started_us", "session_id"),
)


@dataclass(frozen=True)
class Search:
    call_id: str | None = None
    relay: str | None = None
    flag: str | None = None
    since: datetime | None = None
    until: datetime | None = None
    last_seen: str = ""
    """With `until`, the session at that very time after which to go on."""
    limit: int = 50


class Store:
    """Each method raises `ServiceError` while the database cannot be used, and works again once it can."""

    def __init__(self, url: sql.URL) -> None:
        if url.get_backend_name() == "sqlite":
            self._engine = sql.create_engine(url, connect_args={"timeout": _PATIENCE_S}, hide_parameters=True)
            sql.event.listen(self._engine, "connect", _set_up_sqlite)
        else:
            patience = {"connect_timeout": _PATIENCE_S, "tcp_user_timeout": 4000 * _PATIENCE_S}
            options: dict[str, Any] = {"pool_pre_ping": True, "pool_timeout": _PATIENCE_S, "hide_parameters": True}
            self._engine = sql.create_engine(url, connect_args=patience, **options)
        self._has_schema = threading.Event()

    def check(self) -> None:
        with self._transaction():
            pass

    def add(self, records: Sequence[WholeRecord]) -> None:
        """All or none."""
        calls, flags = [], []
        for record in records:
            keys = {"session_id": record.session_id, "started_us": _us(record.started_at), "relay": record.relay}
            text = record.model_dump_json(exclude={"has_audio"})
            calls.append(keys | {"call_id": record.call_id, "has_audio": record.has_audio, "record": text})
            flags += [keys | {"flag": flag} for flag in record.flags]
        with self._transaction() as connection:
            connection.execute(_CALLS.insert(), calls)
            if flags:
                connection.execute(_FLAGS.insert(), flags)

    def search(self, search: Search) -> list[StoredRecord]:
        """Newest first."""
        query, by = sql.select(_CALLS.c.record, _CALLS.c.has_audio), _CALLS.c
        if search.call_id is not None:
            # A database left to choose may go through every call of the relay or the flag, for their order's sake.
            found = sql.select(_CALLS).where(sql.or_(by.call_id == search.call_id, by.session_id == search.call_id))
            by = found.cte().prefix_with("MATERIALIZED").c  # type: ignore[assignment]
            query = sql.select(by.record, by.has_audio)
        if search.flag is not None:
            query = query.where(_FLAGS.c.session_id == by.session_id, _FLAGS.c.flag == search.flag)
            by = _FLAGS.c if search.call_id is None else by
        if search.relay is not None:
            query = query.where(by.relay == search.relay)
        if search.since:
            query = query.where(by.started_us >= _us(search.since))
        if search.until:
            query = query.where(sql.tuple_(by.started_us, by.session_id) < (_us(search.until), search.last_seen))
        with self._transaction() as connection:
            rows = connection.execute(query.order_by(by.started_us.desc(), by.session_id.desc()).limit(search.limit))
            return [StoredRecord.model_validate_json(text).model_copy(update={"has_audio": has}) for text, has in rows]

    def get(self, session_id: str) -> WholeRecord | None:
        with self._transaction() as connection:
            row = connection.execute(sql.select(_CALLS).where(_CALLS.c.session_id == session_id)).first()
        if row is None:
            return None
        return WholeRecord.model_validate_json(row.record).model_copy(update={"has_audio": row.has_audio})

    def delete(self, session_id: str) -> None:
        with self._transaction() as connection:
            connection.execute(_CALLS.delete().where(_CALLS.c.session_id == session_id))

    def expire(self, before: datetime) -> bool:
        """Delete some of the records that are older, and tell whether there are more. Writers wait meanwhile."""
        old = sql.select(_CALLS.c.session_id).where(_CALLS.c.started_us < _us(before)).limit(_EXPIRED_AT_ONCE)
        with self._transaction() as connection:
            return connection.execute(_CALLS.delete().where(_CALLS.c.session_id.in_(old))).rowcount == _EXPIRED_AT_ONCE

    @contextmanager
    def _transaction(self) -> Iterator[sql.Connection]:
        try:
            if not self._has_schema.is_set():
                self._make_schema()
            with self._engine.begin() as connection:
                yield connection
        except sql.exc.SQLAlchemyError as error:
            cause = str(getattr(error, "orig", error)).partition("\n")[0]
            raise ServiceError("store_unavailable", f"the database of calls cannot be used: {cause}") from None

    def _make_schema(self) -> None:
        with self._engine.begin() as connection:
            # Workers and replicas start together.
            is_sqlite = self._engine.name == "sqlite"
            connection.exec_driver_sql(
                "BEGIN IMMEDIATE" if is_sqlite else f"SELECT pg_advisory_xact_lock({_SCHEMA_LOCK})"
            )
            _VERSION.create(connection, checkfirst=True)
            if (version := connection.scalar(sql.select(_VERSION))) is None:
                _SCHEMA.create_all(connection)
                connection.execute(_VERSION.insert().values(version=VERSION))
            elif version > VERSION:
                raise ServiceError("store_too_new", f"the database of calls has version {version}; upgrade Hopline")
        self._has_schema.set()


def _set_up_sqlite(connection: Any, record: object) -> None:
    connection.executescript("PRAGMA journal_mode = WAL; PRAGMA foreign_keys = ON; PRAGMA secure_delete = ON")


def _us(time: datetime) -> int:
    return (time - _EPOCH) // timedelta(microseconds=1)
