"""The record of a run, and what a run remembers so that the next has less to do."""

import hashlib
import json
import re
import socket
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from typing import Any

from dist_lp.errors import DistLPError, InputError, OptionError
from dist_lp.jobs.checks import CheckError
from dist_lp.jobs.spec import Job
from dist_lp.operations.added_labels import OrphanError
from dist_lp.readers.sources import expand
from dist_lp.storage.draft import check_vacant
from dist_lp.storage.store import Store

_LATEST = "latest"
_MEMO = "memo"
_PLACE = re.compile(r"[,:]? ((line|row) \d+(,\d{3})*)")  # as it follows a file's name


@contextmanager
def recorded(store: Store, job: Job, record: dict[str, Any]) -> Iterator[None]:
    """Store `record` now, and again at the end. So a run that is killed stays "running"."""
    check_vacant(store)
    started, clock = datetime.now(UTC), time.monotonic()
    name = f"{started:%Y%m%dT%H%M%S.%fZ}-{uuid.uuid4().hex[:6]}"
    record |= {
        "run": name,
        "status": "running",
        "job": str(job.path),
        "host": socket.gethostname(),
        "started": started.isoformat(timespec="seconds"),
    }

    def save() -> None:
        for copy in (name, _LATEST):
            store.write_run(copy, record)

    def finish(status: str) -> None:
        record["finished"] = datetime.now(UTC).isoformat(timespec="seconds")
        record.update(status=status, duration=round(time.monotonic() - clock, 3))
        save()

    save()
    try:
        yield
    except BaseException as error:
        record["error"] = _without_cells(error, job)
        with suppress(DistLPError):  # as on a full disk, which the first error reports
            finish(_status(error))
        raise
    finish("held" if "held" in record else "ok")


def _without_cells(error: BaseException, job: Job) -> str:
    """Describe an error for a record, which outlives the data. A refusal may quote an input."""
    if not isinstance(error, DistLPError):
        return type(error).__name__
    if isinstance(error, OrphanError):
        return "The inputs lack nodes that `update` labelled. The run's own output lists them."
    message = str(error)
    if not isinstance(error, InputError | OptionError):
        return message
    try:
        locations = filter(None, [*job.inputs.values(), job.export.join])
        names = [file.name for location in locations for file in expand(location)]
    except DistLPError as unlisted:  # it says which input is missing, and has read none
        return str(unlisted)
    where = max((name for name in names if name in message), key=len, default="")
    if where and (place := _PLACE.match(message.partition(where)[2])):
        where += f", {place[1]}"
    cause = f"An input was refused: {where}" if where else "The inputs or options were refused"
    return f"{cause}. The run's own output says why."


def _status(error: BaseException) -> str:
    if isinstance(error, CheckError | OrphanError):
        return "rejected"
    return "failed" if isinstance(error, Exception) else "interrupted"


def digest(*facts: Any) -> str:
    return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()[:32]


class Memo:
    """Digests of what earlier runs found to be in order. Losing them costs only time."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._known = store.read_run(_MEMO)

    def holds(self, subject: str, *facts: Any) -> bool:
        return self._known.get(subject) == digest(*facts)

    def note(self, subject: str, *facts: Any) -> None:
        if not self.holds(subject, *facts):
            self._known[subject] = digest(*facts)
            self._store.write_run(_MEMO, self._known)
