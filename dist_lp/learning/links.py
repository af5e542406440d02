"""What models see of edges that have directions, kinds or amounts.

A channel is the links of one direction, or of one kind and direction. A node shows its own
features, its edge features and, for each channel, the labels and the features of its partners.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
from scipy.sparse import csr_array

from dist_lp.execution.shuffle import Message
from dist_lp.execution.work import Work
from dist_lp.features.of_edges import edge_feature_names, summaries
from dist_lp.graph.links import Links, read_links
from dist_lp.kernels.arrays import Array, Matrix
from dist_lp.kernels.matrices import distinct
from dist_lp.learning.inputs import NEARBY_WIDTH, Inputs, StoredInputs, means_over
from dist_lp.model.column import Written
from dist_lp.model.fields import Field
from dist_lp.model.selection import Selection
from dist_lp.model.slots import by_block
from dist_lp.model.version import Version
from dist_lp.storage.draft import Draft

_DECIMALS = 6  # so that taking out a node's own label leaves no trace
_FEW_BLOCKS = 8  # each of which may as well read all the others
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
        channels = _channels(version, links, len(slots), _channel_count(version, targets.shape[1]))
        return cls(version, slots, targets, partners, [own[:, partners].T for own in channels])

    def view(self, nodes: Inputs, own: Array) -> Array:
        """Return the rows of some nodes, whose features are `own`. None shows its own label."""
        version, count = self.version, len(own)
        links, places = Links.none(version.edge_schema), np.empty((2, 0), int)
        if isinstance(nodes, StoredInputs):
            links, places = read_links(nodes.rows), np.array(nodes.rows.find(self.slots))
        given = np.zeros((count, self.targets.shape[1]))
        given[places[1]] = self.targets[places[0]]
        channels = _channels(version, links, count, len(self.reach))
        columns = [own, summaries(version.edge_schema, links, count)]
        for channel, reach in zip(channels, self.reach, strict=True):
            near = means_over(channel, self.slots) @ self.targets
            fellows = self._fellows(means_over(channel, self.partners), reach, given)
            columns += [near.astype(np.float32), fellows.round(_DECIMALS).astype(np.float32)]
        if own.shape[1]:
            columns.append(_partner_means(version, nodes, channels))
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


def _channel_count(version: Version, classes: int) -> int:
    schema = version.edge_schema
    ways = 2 if schema.directed else 1
    width = ways * (2 * classes + NEARBY_WIDTH * bool(version.column(Field.EMBEDDING)))
    kinds = min(len(schema.kinds), _CHANNEL_COLUMNS // width) if len(schema.kinds) > 1 else 0
    return ways * (1 + kinds)


def _channels(version: Version, links: Links, rows: int, count: int) -> list[Matrix]:
    """Return for each channel a row of ones for each node, at the slots of its partners."""
    ways = range(2 if version.edge_schema.directed else 1)
    masks = [links.codes & 1 == way for way in ways]
    masks += [
        links.codes == 2 * kind + way for kind in range(count // len(ways) - 1) for way in ways
    ]
    cells = ((np.ones(mask.sum()), (links.rows[mask], links.others[mask])) for mask in masks)
    return [csr_array(own, shape=(rows, version.slots)).sign() for own in cells]


def with_partner_means(work: Work, version: Version, classes: int) -> Version:
    """Store the column `partners`, without which each block would read the features of all others.

    Every edge is a link at both ends, so a block knows which other blocks need which of its rows.
    """
    count, column = _channel_count(version, classes), version.column(Field.PARTNERS)
    if not version.column(Field.EMBEDDING) or len(version.blocks) <= _FEW_BLOCKS:
        return version
    if column and column.width >= count * _seen_width(version):
        return version
    send = partial(_send_features, version)
    write = partial(_write_means, work.draft, version, count)
    return version.with_blocks(
        work.exchange("features", send, version.blocks, write, len(version.blocks))
    )


def with_changed_partners(draft: Draft, base: Version, version: Version) -> Version:
    """Bring the column `partners` up to date after a small change."""
    if not (column := version.column(Field.PARTNERS)):
        return version
    described, *linked = (
        version.column(name).changed_slots(base.column(name))
        for name in (Field.FEATURES, Field.LINKS, Field.LINK_CODES)
    )
    around = read_links(Selection(version, described)).others
    slots = np.unique(np.concatenate([*linked, around, np.arange(base.slots, version.slots)]))
    links, count = read_links(Selection(version, slots)), column.width // _seen_width(version)
    means = _means(version, _channels(version, links, len(slots), count))
    return version.with_rows(draft, Field.PARTNERS, slots, means)


def _seen_width(version: Version) -> int:
    return min(version.column(Field.EMBEDDING).width, NEARBY_WIDTH)


def _partner_means(version: Version, nodes: Inputs, channels: Sequence[Matrix]) -> Array:
    column, width = version.column(Field.PARTNERS), len(channels) * _seen_width(version)
    if isinstance(nodes, StoredInputs) and column and column.width >= width:
        return np.asarray(nodes.rows.read(Field.PARTNERS)[:, :width])
    return _means(version, channels)


def _send_features(version: Version, block: int) -> Iterator[Message]:
    rows = Selection.of_block(version, block)
    links, features = read_links(rows), rows.read(Field.EMBEDDING)[:, :NEARBY_WIDTH]
    for other, places, _ in by_block(links.others, version.block_rows):
        own = distinct(links.rows[places])
        yield other, [rows.slots[own], features[own]]


def _write_means(
    draft: Draft, version: Version, count: int, block: int, parts: Iterator[list[Array]]
) -> Written:
    links = read_links(Selection.of_block(version, block))
    means = _means(version, _channels(version, links, version.rows(block), count), parts)
    return {Field.PARTNERS: draft.put(Field.PARTNERS, means)}


def _means(
    version: Version, channels: Sequence[Matrix], parts: Iterable[list[Array]] | None = None
) -> Array:
    """Return each channel's mean of the partners' first few features, side by side.

    `parts` has the partners' slots and features, a block's at a time. By default they are read.
    """
    partners = distinct(np.concatenate([channel.indices for channel in channels]))
    if parts is None:
        blocks = (partners[places] for _, places, _ in by_block(partners, version.block_rows))
        parts = ([own, version.column(Field.EMBEDDING).rows(own)] for own in blocks)
    shares = [means_over(channel, partners).tocsc() for channel in channels]
    means = np.zeros((len(channels), channels[0].shape[0], _seen_width(version)))
    for slots, features in parts:
        first = np.searchsorted(partners, slots[0])
        for mean, own in zip(means, shares, strict=True):
            mean += own[:, first : first + len(slots)] @ features[:, :NEARBY_WIDTH]
    return np.hstack(list(means), dtype=np.float32)
