"""AdamW, and its choice of the parameters that decay."""

import fnmatch
from collections.abc import Iterable, Sequence
from typing import Any, Literal

from netbrew import ops
from netbrew.net import core
from netbrew.net.core._blob import Blob, as_list, name_of
from netbrew.net.optimizer._rule import Site, UpdateRule
from netbrew.ops._schema import did_you_mean
from netbrew.transforms._graph import split_replica


class AdamWOptimizer(UpdateRule):
    """PyTorch's AdamW: Adam, while each step also shrinks a parameter by the learning rate times `weight_decay`.

    `decayed` is "matrices" for the parameters with two or more axes, "all", or a list of their names or globs.
    A sparse gradient steps the whole table, as a dense one would, or with `lazy` only its own rows.
    """

    def __init__(
        self,
        alpha: float = 0.001,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-8,
        policy: str = "fixed",
        *,
        weight_decay: float = 0.01,
        decayed: Literal["matrices", "all"] | Iterable[Blob] = "matrices",
        lazy: bool = False,
        sparse_dedup_aggregator: str | None = None,
        adjustable_lr: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(alpha, policy, kwargs | {"adjustable_lr": adjustable_lr}, sparse_dedup_aggregator)
        kind = type(self).__name__
        for name, value in ("beta1", beta1), ("beta2", beta2):
            if not 0 <= value < 1:
                raise ValueError(f"{kind}: {name} must be at least 0 and below 1, not {value}")
        for name, value in ("epsilon", epsilon), ("weight_decay", weight_decay):
            if not value >= 0:
                raise ValueError(f"{kind}: {name} must be 0 or more, not {value}")
        if isinstance(decayed, str) and decayed not in ("matrices", "all"):
            raise ValueError(f'{kind}: decayed must be "matrices", "all" or a list of names, not {decayed!r}')
        self.beta1, self.beta2, self.epsilon = float(beta1), float(beta2), float(epsilon)
        self.weight_decay, self.lazy = float(weight_decay), lazy
        self.decayed = decayed if isinstance(decayed, str) else [name_of(blob) for blob in as_list(decayed)]

    def _check_names(self, parameters: Sequence[str]) -> None:
        for pattern in () if isinstance(self.decayed, str) else self.decayed:
            if not any(_matches(name, pattern) for name in parameters):
                raise ops.BlobError(f'decayed: "{pattern}" matches no parameter', did_you_mean(pattern, parameters))

    def _dense(self, site: Site, grad: core.BlobReference) -> None:
        self._step("AdamW", site, grad)

    def _sparse(self, site: Site, grad: core.GradientSlice) -> None:
        if self.lazy:
            self._step("SparseAdamW", site, *self._rows(site, grad))
            return
        rows, whole = self.dedup(site.net, self.sparse_dedup_aggregator, grad), f"{site.param}_dense_grad"
        self._dense(site, site.net.SparseToDense([*rows, site.param], site.net.NextBlob(whole), wrap_indices=True))

    def _step(self, op_type: str, site: Site, *grad: Any) -> None:
        rate, iteration = self._rate(site)
        carried = [site.param, self._state(site, "first_moment"), self._state(site, "second_moment")]
        getattr(site.net, op_type)(
            [*carried, *grad, rate, self._share(iteration)],
            carried,
            beta1=self.beta1,
            beta2=self.beta2,
            epsilon=self.epsilon,
            weight_decay=self.weight_decay if self.weight_decay and self._decays(site) else None,
        )

    def _decays(self, site: Site) -> bool:
        if isinstance(self.decayed, str):
            return self.decayed == "all" or site.rank > 1
        return any(_matches(str(site.param), pattern) for pattern in self.decayed)


def _matches(name: str, pattern: str) -> bool:
    """Whether it is that name or glob on any device, since the replicas must stay equal."""
    name, pattern = split_replica(name)[1], split_replica(pattern)[1]
    return name == pattern or fnmatch.fnmatchcase(name, pattern)
