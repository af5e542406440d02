"""What each given label adds to one node's scores.

F[i, c] = Σ_j G[i, j] · Y[j, c] for G = (1 - α)(I - αS)^-1. G is symmetric, so its row i is the
solution of one column that is seeded at i. With clamped rows the same holds among the free nodes,
and a label's part is what its neighbours hold of that solution.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from dist_lp.blocked.propagate.columns import precision, solve_to
from dist_lp.blocked.propagate.engine import Engine, open_engine
from dist_lp.blocked.propagate.reach import reached_components
from dist_lp.blocked.propagate.system import System
from dist_lp.blocked.rows import gather
from dist_lp.blocked.work import Work
from dist_lp.kernels.arrays import Array
from dist_lp.storage.manifest import Manifest


def influence(work: Work, manifest: Manifest, system: System, slot: int, tol: float) -> Array:
    """Return the part of F[slot] that each entry of the system's Y gives to its column."""
    node = np.array([slot])
    degree = gather(work.store, manifest, "degree", np.append(system.slots, slot))
    root = np.sqrt(np.where(degree > 0, degree, 1))
    seeds = system.values * root[:-1] ** (2 * system.power)
    if slot in system.clamped:
        return np.where(system.slots == slot, (1 - system.alpha) * seeds, 0)
    reached = reached_components(work.store, manifest, node)
    source = replace(
        system, power=-0.5, slots=node, columns=np.array([0]), values=np.ones(1), reached=reached
    )
    with open_engine(
        work, manifest, source, precision(work.store, manifest, source, tol)
    ) as engine:
        heard = engine.surviving(partial(_heard_at, engine, system.slots, tol))
    return np.asarray(heard.clip(0) * root[-1] * root[:-1] * seeds)


def _heard_at(engine: Engine, slots: Array, tol: float) -> Array:
    solve_to(engine, [0], tol)
    return engine.at(slots, heard=len(engine.system.clamped) > 0)[:, 0]
