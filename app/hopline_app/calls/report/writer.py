"""The page and the table. The reviews wait in a file, so that memory does not grow with their number."""

import codecs
import csv
import heapq
import json
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import jinja2

from hopline_app.calls.record import Record
from hopline_app.calls.report.review import AUDIO_FOLDER, Review
from hopline_dsp.atomic import replacing

_FIRST_TO_HEAR = 10
_TEMPLATES = jinja2.Environment(loader=jinja2.PackageLoader("hopline_app.calls", "report"), autoescape=True)


class Report:
    def __init__(self, scratch: IO[str]) -> None:
        self._scratch = scratch
        self.calls = self.failures = self.with_reference = 0
        self.seconds = self.removed_speech_s = 0.0
        self.flagged: Counter[str] = Counter()
        self._falls_db: Counter[str] = Counter()
        self._first: list[tuple[tuple[float, ...], str, str | None, list[str]]] = []

    def add(self, review: Review) -> None:
        print(review.model_dump_json(), file=self._scratch)
        self.calls, self.with_reference = self.calls + 1, self.with_reference + review.has_reference
        self.seconds += review.duration_s
        self.removed_speech_s += (review.removed_speech_s or 0) * ("other_voice" in review.flags)
        self.flagged.update(review.flags)
        self._falls_db.update({flag: fall for flag, fall in review.falls_db.items() if flag in review.flags})
        if review.flags:
            # Where Hopline may have done harm, and then where it has done most.
            urgency = ("caller_may_be_lost" in review.flags, review.removed_speech_s or 0, len(review.flags))
            self._first = heapq.nlargest(
                _FIRST_TO_HEAR, [*self._first, (urgency, review.session_id, review.call_id, [*review.flags])]
            )

    def add_failure(self, problem: str) -> None:
        print(json.dumps({"problem": problem}), file=self._scratch)
        self.failures += 1

    def fall_db(self, flag: str) -> float | None:
        return self._falls_db[flag] / self.flagged[flag] if flag in self._falls_db else None

    def write(self, out: Path, title: str, pipeline: str) -> None:
        with replacing(out / "calls.csv") as file:
            # With a byte order mark, since Excel otherwise misreads names that are not ASCII.
            table = csv.writer(codecs.getwriter("utf-8-sig")(file))
            table.writerow(Record.model_fields)
            table.writerows([_cell(call[name]) for name in Record.model_fields] for call in self._entries("call_id"))
        with replacing(out / "index.html") as file:
            lists = {"calls": self._entries("call_id"), "failures": self._entries("problem"), "first": self._first}
            named = {"report": self, "title": title, "pipeline": pipeline, "audio": AUDIO_FOLDER}
            _TEMPLATES.get_template("page.html").stream(**lists, **named).dump(file, "utf-8", "replace")

    def _entries(self, with_key: str) -> Iterator[dict[str, Any]]:
        self._scratch.seek(0)
        yield from (entry for entry in map(json.loads, self._scratch) if with_key in entry)


def _cell(value: object) -> object:
    """A spreadsheet would run text that begins like a formula."""
    if isinstance(value, list):
        return " ".join(value)
    return f"'{value}" if isinstance(value, str) and value.lstrip()[:1] in "=+-@" else value
