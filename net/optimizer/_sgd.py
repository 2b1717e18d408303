"""Stochastic gradient descent."""

from typing import Any

from netbrew.net import core
from netbrew.net.optimizer._rule import Site, UpdateRule, one


class SgdOptimizer(UpdateRule):
    """Plain steps, or steps with `momentum`, which is Nesterov's unless `nesterov=False`."""

    def __init__(
        self,
        base_learning_rate: float = 0.01,
        policy: str = "fixed",
        momentum: float = 0.0,
        nesterov: bool = True,
        sparse_dedup_aggregator: str | None = None,
        lars: float | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(base_learning_rate, policy, kwargs, sparse_dedup_aggregator, lars)
        if not momentum >= 0:
            raise ValueError(f"{type(self).__name__}: the momentum must be 0 or more, not {momentum}")
        self.momentum = momentum
        self.nesterov = nesterov

    def _dense(self, site: Site, grad: core.BlobReference) -> None:
        rate, unit = self._weights(site)
        if self.momentum:
            self._step("MomentumSGDUpdate", site, grad, self._state(site, "momentum"), rate, site.param)
        else:
            site.net.WeightedSum([site.param, unit, grad, rate], site.param)

    def _sparse(self, site: Site, grad: core.GradientSlice) -> None:
        rate, unit = self._weights(site)
        if self.momentum:
            velocity = self._state(site, "momentum")
            indices, values = self._rows(site, grad)
            self._step("SparseMomentumSGDUpdate", site, values, velocity, rate, site.param, indices)
        else:
            # Plain steps add up, so repeated rows are merged only on request.
            grad = self.dedup(site.net, self.sparse_dedup_aggregator, grad)
            site.net.ScatterWeightedSum([site.param, unit, *grad, rate], site.param)

    def _weights(self, site: Site) -> tuple[core.BlobReference, core.BlobReference]:
        """The momentum operators subtract their step, while the weighted sums add it."""
        rate, _ = self._rate(site, sign=1 if self.momentum else -1)
        return rate, self._share(one(site.init_net))

    def _step(self, op_type: str, site: Site, grad: Any, velocity: Any, rate: Any, param: Any, *indices: Any) -> None:
        inputs, outputs = [grad, velocity, rate, param, *indices], [grad, velocity, param]
        getattr(site.net, op_type)(inputs, outputs, momentum=float(self.momentum), nesterov=self.nesterov)


class MultiPrecisionSgdOptimizer(SgdOptimizer):
    """Steps the float32 copy of a parameter made by `PseudoFP16Initializer`, and rounds it. Others step as usual."""

    def __init__(
        self, base_learning_rate: float = 0.1, momentum: float = 0.0, policy: str = "fixed", *args: Any, **kwargs: Any
    ) -> None:
        super().__init__(base_learning_rate, policy, momentum, *args, **kwargs)
        self._refuse(lars=self.lars is not None)

    def _dense(self, site: Site, grad: core.BlobReference) -> None:
        if (full := _float32_copy(site)) is None:
            super()._dense(site, grad)
            return
        self._other_state[str(full)] = None
        rate, _ = self._rate(site, sign=1)
        velocity = self._state(site, "momentum", like=full)
        self._step("MomentumSGDUpdate", site, site.net.HalfToFloat(grad, grad + "_fp32"), velocity, rate, full)
        site.net.FloatToHalf(full, site.param)

    def _sparse(self, site: Site, grad: core.GradientSlice) -> None:
        if _float32_copy(site) is not None:
            raise self._no_sparse_update(site, ", in float16,")
        super()._sparse(site, grad)


def _float32_copy(site: Site) -> core.BlobReference | None:
    return (site.info.blob_copy or {}).get(core.DataType.FLOAT)
