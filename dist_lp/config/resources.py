"""Where work runs, and how much memory it may use."""

import re
from dataclasses import dataclass
from typing import Any

from dist_lp.config.fields import Options, count, option
from dist_lp.errors import OptionError


def byte_size(value: Any) -> int:
    """Read 512MB, 1.5GB, 2GiB or a number of bytes."""
    match = re.fullmatch(
        r"(\d+\.?\d*(?:e\+?\d+)?)\s*(?:([kmgt])(i?))?b?", str(value).strip().lower()
    )
    if match is None:
        raise ValueError("a size such as 800MB or 2GiB")
    digits, prefix, binary = match.groups()
    return int(float(digits) * (1024 if binary else 1000) ** " kmgt".index(prefix or " "))


def format_size(size: float) -> str:
    """Write a size as `byte_size` reads it, rounded up."""
    for unit, name in ((10**9, "GB"), (10**6, "MB"), (10**3, "kB")):
        if size >= unit:
            return f"{-(-size * 100 // unit) / 100:g}{name}"
    return f"{int(size)}B"


@dataclass(frozen=True)
class Resources(Options):
    """With none of these, work runs on the current Client, or else on this machine's cores."""

    memory: int | None = option(
        None, "Memory of the whole process, or of each worker, such as 2GB.", parse=byte_size
    )
    workers: int | None = option(None, "Threads here, or workers on a cluster.", parse=count)
    scheduler: str | None = option(None, "Address of a running Dask scheduler.")
    cluster: str | None = option(None, "Cluster file: start this cluster for the command.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.scheduler and self.cluster:
            raise OptionError("Give --scheduler or --cluster, not both.")
