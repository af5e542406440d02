"""The functions that `dist_lp` exports."""

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Unpack

from dist_lp.api import keywords
from dist_lp.api.model import Model, PUModel
from dist_lp.api.signatures import with_options
from dist_lp.api.stored import version_number
from dist_lp.config.class_names import names_file
from dist_lp.config.resources import Resources
from dist_lp.model.version import Version
from dist_lp.operations.session import open_session
from dist_lp.storage.store import Store

if TYPE_CHECKING:
    from dist_lp.readers.inputs import Inputs

_MODELS = {"propagation": Model, "pu": PUModel}


@with_options
def fit(
    store: str | os.PathLike[str],
    *,
    labels: Any = None,
    features: Any = None,
    edges: Any = None,
    nodes: Any = None,
    prior_scores: Any = None,
    force: bool = False,
    **options: Unpack[keywords.Fit],
) -> Model:
    """Label every node from the given labels, and store the result as a new version.

    Give `features`, `edges` or both. `nodes` lists more nodes of an edge list. `prior_scores` are
    another model's probabilities, to correct and smooth. The options are the flags of
    `dist-lp fit`, such as `k=10`, `method="zhou"` or `memory="2GB"`. With `force`, the fit
    may drop labels that came from `update`. Without `labels`, `suggest` picks the first to give.
    """
    from dist_lp.readers.inputs import Inputs, labelled_table

    if labels is None:
        labels = labelled_table(features, nodes, options)
    listed = names_file(options.get("class_names"))
    inputs = Inputs(labels, features, edges, nodes, prior_scores, names_file=listed)
    return Model(*_fitted(store, "propagation", inputs, force, options))


@with_options
def fit_pu(
    store: str | os.PathLike[str],
    *,
    positives: Any = None,
    unlabelled: Any = None,
    features: Any = None,
    edges: Any = None,
    nodes: Any = None,
    positive_ids: Any = None,
    negative_ids: Any = None,
    force: bool = False,
    **options: Unpack[keywords.FitPU],
) -> PUModel:
    """Find the positives among unlabelled rows, and store the result as a new version.

    Give `positives` and `unlabelled`, or else `positive_ids` with `features`, `edges` or both.
    `negative_ids` are rows that are known not to be positive. The options are the flags of
    `dist-lp pu`, such as `prior=0.4` or `method="lap"`. With `force`, the fit may drop known
    positives and negatives that came from `update`.
    """
    from dist_lp.readers.inputs import Inputs, labelled_table

    if positive_ids is None and positives is None:
        positive_ids = labelled_table(features, nodes, options)
    inputs = Inputs.of_positives(
        positives, unlabelled, features, edges, nodes, positive_ids, negative_ids
    )
    return PUModel(*_fitted(store, "pu", inputs, force, options))


@with_options
def open(
    store: str | os.PathLike[str], at: int | None = None, **resources: Unpack[keywords.Run]
) -> Any:
    """Open version `at` of a store, or its newest, as a Model or a PUModel.

    `memory`, `workers`, `scheduler` and `cluster` apply to all that the model then does.
    """
    version = Version.open(Store(store), None if at is None else version_number(at))
    return _MODELS[version.kind](version, Resources.pick(resources))


@with_options
def knn(
    features: Any, k: int = 10, search: str = "auto", **options: Unpack[keywords.Knn]
) -> tuple[Any, Any]:
    """Return the numbers of each row's `k` nearest other rows, nearest first, and the distances.

    Both are Dask arrays with rows in the order of `features`. The options are those of `fit`
    that bear on reading and searching. Work goes through Dask's `temporary-directory`, which a
    cluster's workers must share.
    """
    import tempfile

    import dask.array as da
    from dask.config import get

    from dist_lp.operations.knn import nearest

    with (
        tempfile.TemporaryDirectory(
            prefix="dist-lp-", dir=get("temporary-directory", None)
        ) as folder,
        open_session(Store(folder), Resources.pick(options)) as session,
    ):
        indices, distances = nearest(session, features, {**options, "k": k, "search": search})
    return da.from_array(indices, name=False), da.from_array(distances, name=False)


def _fitted(
    location: str | os.PathLike[str],
    kind: str,
    inputs: "Inputs",
    force: bool,
    options: Mapping[str, Any],
) -> tuple[Version, Resources]:
    """Store a fit, and return what its model is made of."""
    from dist_lp.operations.fit import blank_version, fit

    store, resources = Store(location), Resources.pick(options)
    blank = blank_version(store, kind, inputs, options)
    with open_session(store, resources, vars(inputs).values()) as session:
        return fit(session, blank, inputs, "drop" if force else "refuse"), resources
