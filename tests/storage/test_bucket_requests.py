"""What a command asks of a bucket, counted by a proxy before a real MinIO."""

import os

import numpy as np
import pandas as pd

from dist_lp.storage.files import open_files
from tests.services import proxy
from tests.workloads import dist_lp_json, fit_poisson


def ring(nodes):
    """Each node is joined to the next four, with weights that do not compress."""
    sources = np.repeat(np.arange(nodes), 4)
    weights = np.random.default_rng(0).uniform(1, 2, len(sources))
    targets = (sources + np.tile(np.arange(1, 5), nodes)) % nodes
    return pd.DataFrame({"source": sources, "target": targets, "weight": weights})


def traffic_of(*arguments):
    with proxy(os.environ["AWS_ENDPOINT_URL"]) as traffic:
        dist_lp_json(*arguments, env=os.environ | {"AWS_ENDPOINT_URL": traffic.url})
    return traffic


def test_an_update_and_a_look_up_read_a_small_part_of_the_store(bucket, tmp_path):
    nodes = 200_000
    labels = {node: node // 20_000 for node in range(0, nodes, 50)}
    fit_poisson(bucket, edges=ring(nodes), labels=labels, alpha=0.9, block_rows=16_384)
    size = sum(file.size for file in open_files(bucket).walk(""))
    (tmp_path / "edges.csv").write_text(f"source,target\n1001,1010\n{nodes},1003\n")

    update = traffic_of("update", bucket, "--add-edges", tmp_path / "edges.csv")
    get = traffic_of("get", bucket, nodes)
    assert len(update.requests) < 100
    assert update.received < size / 10
    assert len(get.requests) < 30
    assert get.received < 500_000
