"""A cluster file, and the keywords that it gives to a Dask cluster class."""

import inspect
import pkgutil
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import dask
from dask.utils import parse_timedelta
from distributed import LocalCluster, Nanny, SpecCluster, SSHCluster, Worker
from distributed.deploy.cluster import Cluster

from dist_lp.config.documents import keys_of, naming, read_document, table
from dist_lp.config.fields import Options, count, option, positive, refuse_unknown
from dist_lp.config.resources import Resources, byte_size
from dist_lp.errors import OptionError
from dist_lp.execution.machine import core_count, memory_limit

TIMEOUT_KEY = "dist-lp.worker-timeout"  # in Dask's configuration
LOOPBACK = "127.0.0.1"
_ANY_LOOPBACK_PORT = f"{LOOPBACK}:0"  # None would not do: Dask then listens on *:8787
_TYPES = {"local": "distributed.LocalCluster", "slurm": "dask_jobqueue.SLURMCluster"}
# Ctrl-C reaches every process of the terminal. Only the client should act on it.
_IGNORE_INTERRUPTS = "import signal; signal.signal(signal.SIGINT, signal.SIG_IGN)"
# The memory plan keeps a worker within its limit. Dask would pause it for good at 80% of that.
WORKER_CONFIG = {
    "distributed.worker.memory.spill": False,
    "distributed.worker.memory.pause": False,
    "distributed.worker.memory.terminate": 1.0,
    "distributed.worker.profile.enabled": False,  # it takes a twentieth of a core
    "distributed.admin.tick.interval": "500ms",  # and at 20 ms, this takes a hundredth
}


def duration(value: Any) -> float:
    try:
        return positive(parse_timedelta(value))
    except (IndexError, KeyError, TypeError, ValueError):
        raise ValueError("a time such as '90s' or '30m'") from None


@dataclass(frozen=True)
class ClusterKeys(Options):
    type: str = option("local", "local, slurm, or the full name of a Dask cluster class.")
    workers: int | None = option(None, "Worker processes.", parse=count)
    threads: int | None = option(None, "Threads of each worker.", parse=count)
    memory: int | None = option(None, "Memory of each worker.", parse=byte_size)
    timeout: float | None = option(None, "Longest wait for workers.", parse=duration)


@dataclass(frozen=True)
class Recipe:
    """Start `cls(**keywords)`, then scale it to `workers` if that is known."""

    cls: Callable[..., Any]
    keywords: dict[str, Any]
    workers: int | None
    timeout: float | None
    jobs: int = 0  # that a batch queue runs, to give that many workers


def read_recipe(path: Path, resources: Resources) -> Recipe:
    """Read a cluster file. The flags --workers and --memory override it."""
    document = read_document(path)
    with naming(path):
        refuse_unknown(document, [*ClusterKeys.names(), "options"], "key")
        flags = {name: value for name, value in resources.to_dict().items() if value}
        keys = keys_of(ClusterKeys, document | flags)
        cls = _cluster_class(keys.type)
        options = table(document, "options", _keywords_of(cls))
        options = _with_uuid(options, uuid.uuid4().hex[:10])
        _check_types(options, n_workers=int, threads_per_worker=int)
        workers = keys.workers or options.get("n_workers")
        if LocalCluster in _bases(cls):
            options = _local(keys, options)
            workers = options["n_workers"]
        elif hasattr(cls, "job_cls"):
            queue = options.get("config_name") or cls.job_cls.default_config_name()
            options = _queued(keys, options, queue)
            workers, options["n_workers"] = workers or 1, 0
            return Recipe(cls, options, workers, keys.timeout, -(-workers // options["processes"]))
        elif unused := sorted({"threads", "memory"} & document.keys()):
            raise OptionError(
                f"{unused[0]} is for local and queued clusters. Size the workers of "
                f"{keys.type} with its own keywords, under [options]."
            )
        elif cls is SSHCluster:
            _check_types(options, scheduler_options=dict, worker_options=dict)
            for name in ("scheduler_options", "worker_options"):
                options[name] = {"dashboard_address": _ANY_LOOPBACK_PORT, **options.get(name, {})}
    return Recipe(cls, options, workers, keys.timeout)


def _cluster_class(name: str) -> Any:
    """Return a class, which need not derive from Dask's, or a function such as SSHCluster."""
    if "." not in name:
        refuse_unknown([name], _TYPES, "cluster type")
    full_name = _TYPES.get(name, name)
    try:
        cls = pkgutil.resolve_name(full_name)
    except (AttributeError, ImportError, ValueError) as error:
        fix = "Install dist-lp[slurm]" if name == "slurm" else "Check the name, or install it"
        raise OptionError(f"Cannot import {full_name}: {error}. {fix}.") from None
    if not (callable(cls) and (hasattr(cls, "scheduler_address") or name.endswith("Cluster"))):
        raise OptionError(f"{name} is not a Dask cluster class, as distributed.LocalCluster is.")
    return cls


def _bases(cls: Any) -> tuple[type, ...]:
    return getattr(cls, "__mro__", ())


def _keywords_of(cls: Any) -> list[str] | None:
    """Dask's classes hand the keywords they do not know to their bases, or to their workers.

    Returns None if only the class can judge them, as when a gateway's server declares its own.
    """
    takers = [cls, *_bases(cls), *_bases(getattr(cls, "job_cls", None))]
    if LocalCluster in takers:
        takers += [Nanny, Worker]
    if cls is SSHCluster:
        takers += [SpecCluster, Cluster]
    names = []
    for taker in takers:
        for parameter in inspect.signature(taker).parameters.values():
            if parameter.kind not in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL):
                names.append(parameter.name)
            elif Cluster not in takers:
                return None
    return names


def _with_uuid(value: Any, unique: str) -> Any:
    """Fill in each {uuid}, so that two commands can give their clusters different names."""
    if isinstance(value, dict):
        return {key: _with_uuid(member, unique) for key, member in value.items()}
    if isinstance(value, list):
        return [_with_uuid(member, unique) for member in value]
    return value.replace("{uuid}", unique) if isinstance(value, str) else value


def _check_types(options: dict[str, Any], **types: type) -> None:
    """Refuse wrong values of the keywords that are worked on here, before the class sees them."""
    wanted = {int: "a whole number from 1 up", list: "a list", dict: "a table"}
    for name, kind in types.items():
        value = options.get(name)
        if name in options and (type(value) is not kind or (type(value) is int and value < 1)):
            raise OptionError(f"{name} must be {wanted[kind]}, not {value!r}.")


def _local(keys: ClusterKeys, options: dict[str, Any]) -> dict[str, Any]:
    """LocalCluster's own ports are on loopback unless it is given a host or an interface."""
    threads = keys.threads or options.get("threads_per_worker")
    workers = keys.workers or options.get("n_workers") or max(1, core_count() // (threads or 1))
    return {
        "dashboard_address": _ANY_LOOPBACK_PORT,
        "worker_dashboard_address": _ANY_LOOPBACK_PORT,
        "protocol": "tls" if dask.config.get("distributed.comm.require-encryption") else "tcp",
        "silence_logs": "ERROR",
        "preload": [_IGNORE_INTERRUPTS] if options.get("processes", True) else None,
        **options,
        "n_workers": workers,
        "threads_per_worker": threads or max(1, core_count() // workers),
        "memory_limit": keys.memory or options.get("memory_limit", memory_limit() // workers),
    }


def _queued(keys: ClusterKeys, options: dict[str, Any], queue: str) -> dict[str, Any]:
    """Keywords for dask-jobqueue: one worker a job, unless the options say otherwise."""

    def setting(name: str) -> Any:
        return options.get(name, dask.config.get(f"jobqueue.{queue}.{name}", None))

    _check_types(options, processes=int, cores=int, scheduler_options=dict)
    _check_types(options, worker_extra_args=list, job_script_prologue=list)
    processes = options.get("processes", 1)
    memory = f"{keys.memory * processes}B" if keys.memory else setting("memory")
    if memory is None:
        raise OptionError('A queued worker must ask for memory. Add memory = "4GB", or --memory.')
    scheduler = {"dashboard_address": _ANY_LOOPBACK_PORT, **(setting("scheduler_options") or {})}
    arguments = ["--dashboard-address", _ANY_LOOPBACK_PORT]  # of a repeated flag, the last counts
    if not (setting("interface") or {"host", "interface"} & scheduler.keys()):
        scheduler["host"] = LOOPBACK
        arguments += ["--host", LOOPBACK]
    exports = [f"export DASK_{k.upper().replace('.', '__')}={v}" for k, v in WORKER_CONFIG.items()]
    return {
        **(
            {"protocol": "tls://"} if dask.config.get("distributed.comm.require-encryption") else {}
        ),
        **options,
        "processes": processes,
        "cores": keys.threads * processes if keys.threads else setting("cores") or processes,
        "memory": memory,
        "scheduler_options": scheduler,
        "worker_extra_args": [*arguments, *(setting("worker_extra_args") or [])],
        "job_script_prologue": [*exports, *(setting("job_script_prologue") or [])],
    }
