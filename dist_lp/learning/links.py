"""What models see of edges that have directions, kinds or amounts.

A channel is the links of one direction, or of one kind and direction. A node shows its own
features, its edge features and, for each channel, the labels and the features of its partners.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.sparse import csr_array

from dist_lp.features.of_edges import edge_feature_names, summaries
from dist_lp.graph.links import Links, read_links
from dist_lp.kernels.arrays import Array, Matrix
from dist_lp.learning.inputs import NEARBY_WIDTH, Inputs, StoredInputs, means_over
from dist_lp.model.fields import Field
from dist_lp.model.selection import Selection
from dist_lp.model.slots import by_block
from dist_lp.model.version import Version

_DECIMALS = 6  # so that taking out a node's own label leaves no trace
_CHANNEL_COLUMNS = 256  # for all channels together, which leaves out the rarer kinds


@dataclass(frozen=True)
class LinkedLabels:
    """The labelled nodes' `targets`, and what each channel carries of them to their partners."""

    version: Version
    slots: Array  # rising
    targets: Array
    partners: Array  # rising
    reach: Sequence[Matrix]  # for each channel: partners by labels

    @classmethod
    def of(cls, version: Version, slots: Array, targets: Array) -> Self:
        links = read_links(Selection(version, slots))
        partners = np.unique(links.others)
        channels = _channels(version, links, len(slots), targets.shape[1])
        return cls(version, slots, targets, partners, [own[:, partners].T for own in channels])

    def view(self, nodes: Inputs, own: Array) -> Array:
        """Return the rows of some nodes, whose features are `own`. None shows its own label."""
        version, count = self.version, len(own)
        links, places = Links.none(version.edge_schema), np.empty((2, 0), int)
        if isinstance(nodes, StoredInputs):
            links, places = read_links(nodes.rows), np.array(nodes.rows.find(self.slots))
        given = np.zeros((count, self.targets.shape[1]))
        given[places[1]] = self.targets[places[0]]
        channels = _channels(version, links, count, self.targets.shape[1])
        columns = [own, summaries(version.edge_schema, links, count)]
        for channel, reach in zip(channels, self.reach, strict=True):
            near = means_over(channel, self.slots) @ self.targets
            fellows = self._fellows(means_over(channel, self.partners), reach, given)
            columns += [near.astype(np.float32), fellows.round(_DECIMALS).astype(np.float32)]
        if own.shape[1]:
            columns += _partners_features(version, channels)
        return np.hstack(columns, dtype=np.float32)

    def _fellows(self, shares: Matrix, reach: Matrix, given: Array) -> Array:
        """Return the mean label of the other nodes that have the same partners in a channel."""
        counts, sums = reach.sum(axis=1), reach @ csr_array(self.targets)
        as_stranger = (shares.multiply(1 / (counts + 1)) @ sums).toarray()
        shares = shares.multiply(1 / counts.clip(1))  # a labelled node is in the counts already
        as_labelled = (shares @ sums).toarray() - shares.sum(axis=1)[:, None] * given
        return np.asarray(np.where(given.any(axis=1, keepdims=True), as_labelled, as_stranger))


def link_width(version: Version) -> int:
    """Return about the most columns that links add to a node's row."""
    names = edge_feature_names(version.edge_schema)
    return len(names) + _CHANNEL_COLUMNS if names else 0


def _channels(version: Version, links: Links, count: int, classes: int) -> list[Matrix]:
    """Return for each channel a row of ones for each node, at the slots of its partners."""
    schema = version.edge_schema
    ways = range(2 if schema.directed else 1)
    width = len(ways) * (2 * classes + NEARBY_WIDTH * bool(version.column(Field.EMBEDDING)))
    kinds = min(len(schema.kinds), _CHANNEL_COLUMNS // width) if len(schema.kinds) > 1 else 0
    masks = [links.codes & 1 == way for way in ways]
    masks += [links.codes == 2 * kind + way for kind in range(kinds) for way in ways]
    cells = ((np.ones(mask.sum()), (links.rows[mask], links.others[mask])) for mask in masks)
    return [csr_array(own, shape=(count, version.slots)).sign() for own in cells]


def _partners_features(version: Version, channels: Sequence[Matrix]) -> list[Array]:
    """Return each channel's mean of the first few features, reading a block's rows at a time."""
    column = version.column(Field.EMBEDDING)
    partners = np.unique(np.concatenate([channel.indices for channel in channels]))
    shares = [means_over(channel, partners).tocsc() for channel in channels]
    means = np.zeros((len(channels), channels[0].shape[0], min(column.width, NEARBY_WIDTH)))
    for _, places, _ in by_block(partners, version.block_rows):
        rows = column.rows(partners[places])[:, :NEARBY_WIDTH]
        for mean, own in zip(means, shares, strict=True):
            mean += own[:, places[0] : places[-1] + 1] @ rows
    return list(means)
