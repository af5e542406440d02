"""`fit` and `open`."""

import os
from typing import Any, Unpack

from dist_lp.api import keywords
from dist_lp.api.model import Model
from dist_lp.api.pu import PUModel
from dist_lp.api.signatures import with_options
from dist_lp.api.stored import fitted, version_number
from dist_lp.config.class_names import names_file
from dist_lp.config.resources import Resources
from dist_lp.model.version import Version
from dist_lp.storage.store import Store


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
    return Model(*fitted(store, "propagation", inputs, force, options))


@with_options
def open(
    store: str | os.PathLike[str], at: int | None = None, **resources: Unpack[keywords.Run]
) -> Any:
    """Open version `at` of a store, or its newest, as a Model or a PUModel.

    `memory`, `workers`, `scheduler` and `cluster` apply to all that the model then does.
    """

    opened = Store(store)
    version = Version.open(opened, None if at is None else version_number(at))
    return model_of(version, Resources.pick(resources))


def model_of(version: Version, resources: Resources) -> Model | PUModel:
    return (PUModel if version.kind == "pu" else Model)(version, resources)
