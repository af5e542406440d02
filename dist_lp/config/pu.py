"""Options of positive-unlabelled learning, and what each method takes when they are not given."""

from dataclasses import dataclass, replace
from typing import Any

from dist_lp.config.fields import Options, count, fraction, not_negative, option, shared
from dist_lp.config.propagation import SCALES, GraphOptions
from dist_lp.errors import OptionError

# The transport methods have the settings of Kageyama et al. A method uses only what it lists.
_SHARDED = {"noise": 0.0, "shard_rows": None}
_LAPLACIAN = {"eta_lap": 1.0, "max_steps": 300}
_GROUPS = {"eta_gl": 1e-3, "group_norm": "l2", "max_steps": 300}
_SETTINGS: dict[str, dict[str, Any]] = {
    "auto": {"scale": "rank", "k": 15, **_SHARDED},
    "ot": {"scale": "minmax", "k": 10, **_SHARDED},
    "gl": {"scale": "minmax", "k": 10, "tol": 1e-4, **_SHARDED, **_GROUPS},
    "lap": {"scale": "minmax", "k": 43, "tol": 5e-4, **_SHARDED, **_LAPLACIAN},
    "gl+lap": {"scale": "minmax", "k": 5, "tol": 1e-4, **_SHARDED, **_LAPLACIAN, **_GROUPS},
    "knn": {"scale": "rank", "k": 15},
    "gw": {"scale": "none", "k": 10, "tol": 1e-3, **_SHARDED, **_LAPLACIAN, "max_steps": 3000},
}
PU_METHODS = tuple(name for name in _SETTINGS if name != "auto")  # `fit` has an auto too
_BY_METHOD = sorted({name for settings in _SETTINGS.values() for name in settings})


@dataclass(frozen=True)
class TransportOptions(Options):
    """The options that label propagation does not have."""

    prior: float | None = option(
        None, "PU: share of positives among the unlabelled. Default: estimated.", parse=fraction
    )
    noise: float | None = option(
        None, "PU: mass of known positives that may go unmatched. Default: 0.", parse=not_negative
    )
    eta_lap: float | None = option(None, "PU: Laplacian weight. Default: 1.", parse=not_negative)
    eta_gl: float | None = option(None, "PU: group weight. Default: 0.001.", parse=not_negative)
    group_norm: str | None = option(None, "PU: group norm. Default: l2.", choices=("l2", "sqrt"))
    shard_rows: int | None = option(
        None, "PU: most unlabelled rows in a transport problem. Default: 1,000.", parse=count
    )
    max_steps: int | None = option(
        None, "PU: most Frank-Wolfe steps in a shard. Default: 300; for gw 3,000.", parse=count
    )


@dataclass(frozen=True)
class PUOptions(TransportOptions):
    """An option left at None takes the method's own setting: see `settled`."""

    method: str = option("auto", "How rows are scored.", choices=tuple(_SETTINGS))
    scale: str | None = option(
        None, "Scaling. Default: rank for auto and knn, none for gw, else minmax.", choices=SCALES
    )
    k: int | None = option(None, "Neighbours of each row. Default: by method.", parse=count)
    tol: float | None = option(
        None, "Frank-Wolfe gap to reach, as a share of the objective.", parse=fraction
    )
    search: str = shared(GraphOptions, "search")
    seed: int = shared(GraphOptions, "seed")
    block_rows: int | None = shared(GraphOptions, "block_rows")

    def __post_init__(self) -> None:
        super().__post_init__()
        noise = self.noise or 0.0
        if self.prior is None and noise >= 1:
            raise OptionError(f"--noise must be at most 1 - the prior, so below 1, not {noise:g}.")
        if self.prior is not None and (noise >= 1 or noise + self.prior > 1 + 1e-12):
            raise OptionError(
                f"--noise must be at most 1 - the prior, which is {1 - self.prior:g}, "
                f"not {noise:g}. Lower --noise or --prior."
            )
        if self.method == "gw" and self.prior is None:
            raise OptionError(
                "--method gw needs --prior: it cannot be estimated across two feature spaces."
            )

    @property
    def propagates(self) -> bool:
        """Whether scores are spread over the neighbour graph of all rows."""
        return self.method in ("auto", "knn")

    def unused(self, on_edges: bool) -> list[str]:
        """Return the options that were given, but mean nothing to the method or to edges."""
        given = (name for name in _BY_METHOD if getattr(self, name) is not None)
        return [name for name in given if on_edges or name not in _SETTINGS[self.method]]

    def settled(self) -> "PUOptions":
        """Fill in the method's settings, and clear the options that it does not use."""
        settings = _SETTINGS[self.method]
        chosen: dict[str, Any] = dict.fromkeys(_BY_METHOD)
        for name, default in settings.items():
            chosen[name] = default if getattr(self, name) is None else getattr(self, name)
        return replace(self, **chosen)

    def graph(self) -> GraphOptions:
        return GraphOptions.pick(self.settled().to_dict())
