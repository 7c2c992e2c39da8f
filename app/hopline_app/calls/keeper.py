"""Keeps records and audio without ever making a call wait. What cannot be kept is counted, logged and dropped."""

import queue
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta

import sqlalchemy as sql
from prometheus_client import Counter

from hopline_app.calls.record import WholeRecord
from hopline_app.calls.recordings import Recordings
from hopline_app.calls.store import Store
from hopline_app.calls.tape import Tape
from hopline_app.core.errors import ServiceError
from hopline_app.core.logs import log
from hopline_app.settings import Settings

_KEPT = Counter("hopline_store_kept", "Records and recordings that were stored", ["what"])
_LOST = Counter("hopline_store_lost", "Records and recordings that could not be stored", ["what"])

_MOST_RECORDS, _MOST_TAPES, _MOST_BLOCKS = 5000, 200, 2000
_EXPIRE_EVERY_S = 600
_STALE_AUDIO_S = 30  # a record waits no longer than this for its audio to be stored
_FAREWELL_S = 5


class Keeper:
    def __init__(self, settings: Settings) -> None:
        """Raises `ServiceError` for a setting that can never work. A database that is only down is no reason."""
        self._record_age, self._audio_age = timedelta(settings.keep_records_days), timedelta(settings.keep_audio_days)
        self.store, self.recordings = _open_store(settings), _open_recordings(settings)
        # Each has a thread, so that a bucket that hangs holds up neither the records nor the calls' tapes.
        self._blocks: queue.Queue[Callable[[], None]] = queue.Queue(_MOST_BLOCKS)
        self._tapes: queue.Queue[tuple[WholeRecord, Tape, float]] = queue.Queue(_MOST_TAPES)
        self._records: queue.Queue[WholeRecord] = queue.Queue(_MOST_RECORDS)
        self._troubled: set[str] = set()
        for what in ("record", "audio"):
            _KEPT.labels(what), _LOST.labels(what)

    def start(self) -> None:
        for work in (self._write_block, self._store_tape, self._store_records, self._expire):
            threading.Thread(target=_for_ever, args=[work], name="hopline-store", daemon=True).start()

    def finish(self) -> None:
        """Wait a little for what is queued."""
        deadline = time.monotonic() + _FAREWELL_S
        while left := sum(each.unfinished_tasks for each in (self._blocks, self._tapes, self._records)):
            if time.monotonic() > deadline:
                log.warning("the store is too slow, so the last %d records are lost", left)
                return
            time.sleep(0.02)

    def later(self, work: Callable[[], None]) -> bool:
        """For a tape's writing, which is done in order. False if too much is waiting."""
        with suppress(queue.Full):
            self._blocks.put_nowait(work)
            return True
        return False

    def keep(self, record: WholeRecord, tape: Tape | None) -> None:
        """The record is stored after its audio, so that it never promises any that is not there."""
        if tape is None:
            self._queue(record)
        elif not self.later(lambda: self._queue_tape(record, tape)):
            self._lose("audio", 1, "the temporary folder is too slow")
            self._queue(record)

    def records_since(self) -> datetime:
        return datetime.now(UTC) - self._record_age

    def audio_since(self) -> datetime:
        return datetime.now(UTC) - min(self._audio_age, self._record_age)

    def _queue(self, record: WholeRecord) -> None:
        try:
            self._records.put_nowait(record)
        except queue.Full:
            self._lose("record", 1, "the database is too slow")

    def _queue_tape(self, record: WholeRecord, tape: Tape) -> None:
        try:
            self._tapes.put_nowait((record, tape, time.monotonic()))
        except queue.Full:
            self._lose("audio", 1, "the recordings are stored too slowly")
            self._queue(record)

    def _write_block(self) -> None:
        try:
            self._blocks.get()()
        finally:
            self._blocks.task_done()

    def _store_tape(self) -> None:
        record, tape, queued_at = self._tapes.get()
        with self._counted("audio", 1), tempfile.TemporaryFile() as flac:
            assert self.recordings
            if time.monotonic() > queued_at + _STALE_AUDIO_S:
                raise TimeoutError("the recordings are stored too slowly")
            tape.write_flac(flac)
            flac.seek(0)
            self.recordings.put(record, flac)
            record.has_audio = True
        self._queue(record)
        self._tapes.task_done()
        tape.discard()

    def _store_records(self) -> None:
        records = [self._records.get()]
        records += [self._records.get() for _ in range(self._records.qsize())]
        with self._counted("record", len(records)):
            self.store.add(records)
        for _ in records:
            self._records.task_done()

    def _expire(self) -> None:
        with _logged("old records were not deleted"):
            while self.store.expire(self.records_since()):
                time.sleep(0.05)
        with _logged("old recordings were not deleted"):
            if self.recordings:
                self.recordings.expire(self.audio_since())
        time.sleep(_EXPIRE_EVERY_S)

    @contextmanager
    def _counted(self, what: str, count: int) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._lose(what, count, str(error))
        else:
            _KEPT.labels(what).inc(count)
            if what in self._troubled:
                self._troubled.remove(what)
                log.info("the store works again", extra={"fields": {"what": what}})

    def _lose(self, what: str, count: int, cause: str) -> None:
        _LOST.labels(what).inc(count)
        if what not in self._troubled:
            self._troubled.add(what)
            log.warning("the store is losing calls", extra={"fields": {"what": what, "cause": cause}})


def _for_ever(work: Callable[[], None]) -> None:
    while True:
        with _logged("the store failed"):
            work()


@contextmanager
def _logged(text: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        log.warning(text, extra={"fields": {"cause": str(error)}})


def _open_store(settings: Settings) -> Store:
    if settings.database_url is None:
        assert settings.calls
        try:
            settings.calls.mkdir(0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise ServiceError("invalid_setting", f"cannot keep calls in {settings.calls}: {error.strerror}") from None
        url = sql.URL.create("sqlite", database=str(settings.calls.resolve() / "calls.sqlite"))
    else:
        url = sql.URL.create("unknown")
        with suppress(sql.exc.ArgumentError, ValueError):
            url = sql.make_url(settings.database_url.get_secret_value())
        if url.get_backend_name() not in ("postgres", "postgresql"):
            raise ServiceError("invalid_setting", "HOPLINE_DATABASE_URL: expected postgresql://USER:PASSWORD@HOST/NAME")
        url = url.set(drivername="postgresql+psycopg")
    store = Store(url)
    try:
        store.check()
    except ServiceError as error:
        if error.code == "store_too_new" or (settings.database_url is None and "not a database" in str(error)):
            raise
        log.warning("%s", error)
    return store


def _open_recordings(settings: Settings) -> Recordings | None:
    if url := settings.recordings_url:
        if "://" in url and not url.startswith(("s3://", "file://")):
            raise ServiceError("invalid_setting", "HOPLINE_RECORDINGS_URL: expected s3://BUCKET/FOLDER, or a folder")
        return Recordings(url)
    return Recordings(str(settings.calls.resolve() / "recordings")) if settings.calls else None
