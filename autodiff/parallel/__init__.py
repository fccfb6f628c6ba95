"""The gradient of a sum over shards of data, on the workers of a Dask cluster.

`step` drives the cluster, `shards` splits and places the data, `tasks` outlasts workers that die,
`shipping` packs code together with its source, and `worker` is what runs on the other side.
`cluster` starts local workers when there is no client.
"""

from autodiff.parallel.step import Step, value_and_grad

__all__ = ["Step", "value_and_grad"]
