"""Optimizers that scale each step by the history of the gradients. In all of them `alpha` is the learning rate."""

from collections.abc import Sequence
from typing import Any

from netbrew.net import core
from netbrew.net.optimizer._rule import Site, UpdateRule, one


class _InPlaceRule(UpdateRule):
    """An update by one operator, which reads and writes the parameter and its state."""

    engine = ""

    def _update(
        self,
        op_type: str,
        site: Site,
        state: Sequence[core.BlobReference],
        inputs: Sequence[Any],
        reports: Sequence[str] = (),
        **arguments: Any,
    ) -> None:
        carried = [site.param, *state]
        outputs = [*carried, *(f"{site.param}_{suffix}" for suffix in reports)]
        getattr(site.net, op_type)([*carried, *inputs], outputs, engine=self.engine or None, **arguments)

    def _row_state(self, site: Site, suffix: str, **fill: Any) -> core.BlobReference:
        """State with one number for each of the parameter's rows."""
        if site.info.shape is not None:
            return self._state(site, suffix, like=[], shape=site.info.shape[:1], **fill)
        shape = site.init_net.Shape(site.param, f"{site.param}_shape")
        rows = site.init_net.Slice(shape, f"{site.param}_numrows", starts=[0], ends=[1])
        return self._state(site, suffix, like=rows, input_as_shape=1, **fill)


def _reports(effective_lr: bool, effective_lr_and_update: bool) -> list[str]:
    """The suffixes of an update's extra outputs."""
    return ["effective_lr", "update"][: 2 if effective_lr_and_update else int(effective_lr)]


class AdagradOptimizer(_InPlaceRule):
    """Divides by the root of the summed squares. `rowWise` keeps one sum a row for parameters with sparse gradients.

    `weight_decay` spares parameters with one axis, such as biases.
    """

    def __init__(
        self,
        alpha: float = 0.01,
        epsilon: float = 1e-4,
        decay: float = 1.0,
        weight_decay: float = 0.0,
        policy: str = "fixed",
        sparse_dedup_aggregator: str | None = None,
        rowWise: bool = False,
        engine: str = "",
        lars: float | None = None,
        output_effective_lr: bool = False,
        output_effective_lr_and_update: bool = False,
        pruning_options: object = None,
        swa_options: object = None,
        ema_options: object = None,
        weight_scale: object = None,
        counter_halflife: float = -1,
        **kwargs: Any,
    ) -> None:
        self._refuse(pruning_options=pruning_options, swa_options=swa_options, ema_options=ema_options)
        self._refuse(weight_scale=weight_scale, counter_halflife=counter_halflife > 0)
        super().__init__(alpha, policy, kwargs, sparse_dedup_aggregator, lars)
        self.epsilon, self.decay, self.weight_decay = float(epsilon), float(decay), float(weight_decay)
        self.rowWise = rowWise
        self.engine = engine
        self._reports = _reports(output_effective_lr, output_effective_lr_and_update)

    def _dense(self, site: Site, grad: core.BlobReference) -> None:
        rate, _ = self._rate(site)
        squares = self._state(site, "squared_sum")
        self._update("Adagrad", site, [squares], [grad, rate], self._reports, decay=self.decay, **self._arguments(site))

    def _sparse(self, site: Site, grad: core.GradientSlice) -> None:
        if self.decay != 1:
            raise self._no_sparse_update(site, f" with decay={self.decay}")
        rate, _ = self._rate(site)
        squares = self._row_state(site, "avg_squared_sum") if self.rowWise else self._state(site, "squared_sum")
        op_type = "RowWiseSparseAdagrad" if self.rowWise else "SparseAdagrad"
        self._update(op_type, site, [squares], [*self._rows(site, grad), rate], **self._arguments(site))

    def _arguments(self, site: Site) -> dict[str, Any]:
        decays = self.weight_decay and site.rank != 1
        return {"epsilon": self.epsilon, "weight_decay": self.weight_decay if decays else None}


class AdadeltaOptimizer(_InPlaceRule):
    """Scales by the ratio of the recent steps' size to the recent gradients'."""

    def __init__(
        self,
        alpha: float = 0.01,
        epsilon: float = 1e-4,
        decay: float = 0.95,
        policy: str = "fixed",
        sparse_dedup_aggregator: str | None = None,
        engine: str = "",
        **kwargs: Any,
    ) -> None:
        super().__init__(alpha, policy, kwargs, sparse_dedup_aggregator)
        self.epsilon, self.decay = float(epsilon), float(decay)
        self.engine = engine

    def _dense(self, site: Site, grad: core.BlobReference) -> None:
        self._step("Adadelta", site, grad)

    def _sparse(self, site: Site, grad: core.GradientSlice) -> None:
        self._step("SparseAdadelta", site, *self._rows(site, grad))

    def _step(self, op_type: str, site: Site, *grad: Any) -> None:
        rate, _ = self._rate(site)
        moments = [self._state(site, "squared_moment"), self._state(site, "squared_moment_update")]
        self._update(op_type, site, moments, [*grad, rate], epsilon=self.epsilon, decay=self.decay)


class AdamOptimizer(_InPlaceRule):
    """Steps by the gradients' running mean over the root of their running mean square.

    Two options are for parameters with sparse gradients. `rowWise` keeps one mean square a row. With `use_smart_decay`
    a row makes up for the steps that it missed, and the means aren't corrected for bias.
    """

    def __init__(
        self,
        alpha: float = 0.001,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-8,
        policy: str = "fixed",
        use_lr_adaption: bool = False,
        lr_alpha: float = 0.01,  # this and the next count only with use_lr_adaption
        normalized_lr_adaption: bool = True,
        sparse_dedup_aggregator: str | None = None,
        rowWise: bool = False,
        engine: str = "",
        enableRAdam: bool = False,
        use_smart_decay: bool = False,
        **kwargs: Any,
    ) -> None:
        self._refuse(use_lr_adaption=use_lr_adaption)
        if sum(map(bool, (rowWise, enableRAdam, use_smart_decay))) > 1:
            raise NotImplementedError(
                f"{type(self).__name__} takes only one of rowWise, enableRAdam and use_smart_decay"
            )
        super().__init__(alpha, policy, kwargs, sparse_dedup_aggregator)
        self.beta1, self.beta2, self.epsilon = float(beta1), float(beta2), float(epsilon)
        self.rowWise, self.enableRAdam, self.use_smart_decay = rowWise, enableRAdam, use_smart_decay
        self.engine = engine

    def _dense(self, site: Site, grad: core.BlobReference) -> None:
        if self.enableRAdam:
            raise NotImplementedError(f'enableRAdam is for sparse gradients only, and "{site.param}" has a dense one')
        self._step("Adam", site, grad)

    def _sparse(self, site: Site, grad: core.GradientSlice) -> None:
        rows = self._rows(site, grad)
        if self.rowWise:
            self._step("RowWiseSparseAdam", site, *rows)
        elif self.use_smart_decay:
            self._step("SmartDecaySparseAdam", site, *rows)
        else:
            self._step("SparseAdam", site, *rows, enableRAdam=self.enableRAdam)

    def _step(self, op_type: str, site: Site, *grad: Any, **arguments: Any) -> None:
        rate, iteration = self._rate(site)
        state = [self._state(site, "first_moment")]
        if op_type == "RowWiseSparseAdam":
            state.append(self._row_state(site, "avg_second_moment"))
        else:
            state.append(self._state(site, "second_moment"))
        if op_type == "SmartDecaySparseAdam":
            state.append(self._row_state(site, "last_seen", value=0, dtype=core.DataType.INT64))
        inputs = [*grad, rate, self._share(iteration)]
        self._update(
            op_type, site, state, inputs, beta1=self.beta1, beta2=self.beta2, epsilon=self.epsilon, **arguments
        )


class WngradOptimizer(_InPlaceRule):
    """Divides by one number for each parameter, which starts at `moment_init` and grows with the gradients' norm."""

    def __init__(
        self,
        alpha: float = 1.0,
        epsilon: float = 1e-9,
        policy: str = "fixed",
        sparse_dedup_aggregator: str | None = None,
        engine: str = "",
        moment_init: float = 100.0,
        lars: float | None = None,
        output_effective_lr: bool = False,
        output_effective_lr_and_update: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(alpha, policy, kwargs, sparse_dedup_aggregator, lars)
        if not moment_init > 0:
            raise ValueError(f"{type(self).__name__}: moment_init must be positive, not {moment_init}")
        self.epsilon, self.moment_init = float(epsilon), float(moment_init)
        self.engine = engine
        self._reports = _reports(output_effective_lr, output_effective_lr_and_update)

    def _dense(self, site: Site, grad: core.BlobReference) -> None:
        self._step("Wngrad", site, [grad], self._reports)

    def _sparse(self, site: Site, grad: core.GradientSlice) -> None:
        self._step("SparseWngrad", site, self._rows(site, grad))

    def _step(self, op_type: str, site: Site, grad: Sequence[Any], reports: Sequence[str] = ()) -> None:
        rate, _ = self._rate(site)
        moment = self._state(site, "moment", like=[], shape=[1], value=self.moment_init)
        self._update(op_type, site, [moment], [*grad, rate], reports, epsilon=self.epsilon)


class FtrlOptimizer(_InPlaceRule):
    """Follow the regularised leader, with the L1 penalty `lambda1` and the L2 penalty `lambda2`. It has no schedule."""

    _how_to_adjust = "Its alpha stays as it was built."

    def __init__(
        self,
        alpha: float = 0.01,
        beta: float = 1e-4,
        lambda1: float = 0.0,
        lambda2: float = 0.0,
        sparse_dedup_aggregator: str | None = None,
        engine: str = "",
    ) -> None:
        super().__init__(alpha, "fixed", {}, sparse_dedup_aggregator)
        self.beta, self.lambda1, self.lambda2 = float(beta), float(lambda1), float(lambda2)
        self.engine = engine

    def _dense(self, site: Site, grad: core.BlobReference) -> None:
        self._step("Ftrl", site, grad)

    def _sparse(self, site: Site, grad: core.GradientSlice) -> None:
        self._step("SparseFtrl", site, *self._rows(site, grad))

    def _step(self, op_type: str, site: Site, *grad: Any) -> None:
        self._refuse(**{"max_gradient_norm or allow_lr_injection": self._lr_multiplier})
        sums = self._state(site, "ftrl_nz", extra_shape=[2])
        alpha = float(self.base_learning_rate)
        self._update(
            op_type, site, [sums], grad, alpha=alpha, beta=self.beta, lambda1=self.lambda1, lambda2=self.lambda2
        )


class RmsPropOptimizer(UpdateRule):
    """Divides by the root of the gradients' running mean square. Dense gradients only."""

    def __init__(
        self,
        alpha: float = 0.01,
        decay: float = 0.9,
        momentum: float = 0.0,
        epsilon: float = 1e-5,
        policy: str = "fixed",
        engine: str = "",
        **kwargs: Any,
    ) -> None:
        super().__init__(alpha, policy, kwargs)
        self.decay, self.momentum, self.epsilon = float(decay), float(momentum), float(epsilon)

    def _dense(self, site: Site, grad: core.BlobReference) -> None:
        rate, _ = self._rate(site, sign=1)
        squares, velocity = self._state(site, "mean_squares"), self._state(site, "momentum")
        step, _, _ = site.net.RmsProp(
            [grad, squares, velocity, one(site.init_net)],
            [f"{site.param}_grad_o", squares, velocity],
            decay=self.decay,
            momentum=self.momentum,
            epsilon=self.epsilon,
        )
        site.net.MomentumSGDUpdate([step, velocity, rate, site.param], [step, velocity, site.param])
