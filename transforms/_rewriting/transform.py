"""`Transform`, the base of rules, passes and pipelines; and `Pass` and `Pipeline`."""

from __future__ import annotations

import abc
import copy
import hashlib
import inspect
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Self, overload

from netbrew.proto import caffe2_pb2
from netbrew.transforms._analysis import Shapes, tidy_weights
from netbrew.transforms._graph import NetLike, TransformError, names_of
from netbrew.transforms._rewriting.context import PassContext, Target
from netbrew.transforms._rewriting.report import Miss, Report, Skip
from netbrew.transforms._verify import NumericalVerifier

_MAX_ROUNDS = 50
_MAX_GROWTH = 50  # a net that a fixed-point pipeline makes this many times longer is taken to grow for ever


class Transform(abc.ABC):
    """A rule, a pass or a pipeline. Call `apply`, pass it as either hook, or join it to others with `+`."""

    name: str
    preserves = True
    """Whether the net computes the same afterwards. If not, the verifier doesn't compare across this transform."""

    def apply(
        self,
        net_def: Target,
        shapes: Shapes | None = None,
        keep: Iterable[Any] = (),
        init_net: NetLike | None = None,
        *,
        losses: Iterable[Any] = (),
        verify: bool = False,
        inputs: Mapping[Any, Any] | None = None,
        tolerance: float = 1e-3,
    ) -> Report:
        """Edit a NetDef, a Net or a model in place. After an error, it and the init net are as they were.

        `shapes` gives those of the inputs that you feed, and `keep` names blobs that must stay, besides the outputs.
        New weights are computed in `init_net`. A model brings its own init net, losses, parameters and gradients.

        With `verify`, or with arrays as `inputs`, the net is run before and after each step, on random values where
        none are given. Kept blobs, and the gradients of `losses`, must agree to within `tolerance` of their largest
        element.
        """
        verifier = NumericalVerifier(inputs or {}, tolerance) if verify or inputs is not None else None
        shapes = {**(verifier.shapes if verifier else {}), **(shapes or {})}
        return self._apply(PassContext(net_def, shapes, keep, init_net, losses), verifier)

    def __call__(self, model: Target, /, *hook_arguments: object) -> Any:
        """As a hook: `(model)`, or `(model, num_devices, device_prefix, device_type)`."""
        return self._apply(PassContext(model, hook_arguments=hook_arguments), None)

    def __add__(self, other: Callable[..., object]) -> Pipeline:
        return Pipeline([self, other])

    def __repr__(self) -> str:
        return f"<{self._title}>"

    @property
    def _title(self) -> str:
        return f"the {type(self).__name__.lower()} {self.name}"

    @property
    def _is_trusted(self) -> bool:
        """Whether it is known to preserve meaning, and not merely presumed to."""
        return self.preserves and self.__module__.startswith("netbrew.transforms.passes")

    def _apply(self, context: PassContext, verifier: NumericalVerifier | None) -> Report:
        with context.all_or_nothing():
            return self._run(context, verifier)

    def _run(self, context: PassContext, verifier: NumericalVerifier | None) -> Report:
        if verifier is None:
            return self._edit(context)
        if not self.preserves:
            report = self._edit(context)
            report.unverified = [f"{self._title} (it is meant to change the results)"]
            return report
        before = verifier.run_before(context.view())
        report = self._edit(context)
        report.verified, report.unverified = verifier.compare(self._title, before, context.view(), context.expendable)
        return report

    @abc.abstractmethod
    def _edit(self, context: PassContext) -> Report: ...

    def _describe(self, function: Callable[..., object], name: str | None = None) -> None:
        self.name = name or getattr(function, "__name__", type(function).__name__)
        self.__doc__, self.__module__ = function.__doc__, function.__module__


class Pass(Transform):
    """A function of a whole Graph. Calling it with keywords gives a pass with those options: `clip(limit=2)`."""

    def __init__(self, function: Callable[..., object], preserves: bool = True) -> None:
        self.function = function
        self.preserves = preserves
        self.options: dict[str, Any] = {}
        self._describe(function)

    def __call__(self, *hook_arguments: Any, **options: Any) -> Any:
        configured = self._with(options) if options else self
        return Transform.__call__(configured, *hook_arguments) if hook_arguments else configured

    def _with(self, options: dict[str, Any]) -> Self:
        self._require(inspect.signature(self.function).bind_partial, options)
        configured = copy.copy(self)
        configured.options = self.options | options
        return configured

    def _require(self, bind: Callable[..., object], options: dict[str, Any]) -> None:
        try:
            bind(None, **options)
        except TypeError as error:
            known = ", ".join(list(inspect.signature(self.function).parameters)[1:]) or "none"
            raise TypeError(f"{self._title}: {error}. Its options, given by keyword, are: {known}") from None

    def _edit(self, context: PassContext) -> Report:
        self._require(inspect.signature(self.function).bind, self.options)
        before = _digest(context)
        with context.editing(self._title) as graph, tidy_weights(graph, if_any_new=True):
            result = self.function(graph, **self.options)
        if isinstance(result, Report):
            return result
        report = Report(self.name, result if type(result) is int else int(_digest(context) != before))
        if isinstance(result, Skip):
            report.misses.append(Miss(f'net "{context.net_def.name}"', result.reason))
        return report


@overload
def graph_pass(function: Callable[..., object], /) -> Pass: ...
@overload
def graph_pass(*, preserves: bool = True) -> Callable[[Callable[..., object]], Pass]: ...
def graph_pass(function: Callable[..., object] | None = None, /, *, preserves: bool = True) -> Any:
    """Make a transform of a function that edits a Graph. Its further parameters are the pass's options.

        @graph_pass(preserves=False)
        def clip_gradients(graph, limit=1.0):
            for gradient in graph.gradients.values():
                graph.replace(gradient, graph.after(gradient).Clip(gradient, min=-limit, max=limit))

        model.AddGradientOperators([loss], net_transformer_fun=clip_gradients(limit=0.1))

    The function may return a count of its changes, a Skip or a Report. `preserves=False` says that results change.
    """
    return Pass(function, preserves) if function else lambda function: Pass(function, preserves)


class Function(Transform):
    """A plain function in a pipeline. It gets what the pipeline got: a NetDef, a Net or a model."""

    def __init__(self, function: Callable[..., object]) -> None:
        self.function = function
        self._describe(function)

    def _edit(self, context: PassContext) -> Report:
        before = _digest(context)
        arguments = context.hook_arguments or (1, "cpu", caffe2_pb2.PROTO_CPU)
        signature = inspect.signature(self.function)
        wants_more = not _accepts(signature, 1) or (context.hook_arguments and _accepts(signature, 4))
        context.call(self._title, self.function, arguments if wants_more else ())
        return Report(self.name, int(_digest(context) != before))


class Pipeline(Transform):
    """Rules, passes and plain functions, one after another. With `fixed_point`, again until none changes the net.

    `shapes`, `keep`, `verify`, `inputs` and `tolerance` are as for `apply`. Give them here to have them in a hook.
    """

    def __init__(
        self,
        steps: Iterable[Callable[..., object]],
        *,
        fixed_point: bool = False,
        name: str | None = None,
        shapes: Shapes | None = None,
        keep: Iterable[Any] = (),
        verify: bool = False,
        inputs: Mapping[Any, Any] | None = None,
        tolerance: float = 1e-3,
    ) -> None:
        self.steps = [as_transform(step) for step in steps]
        self.fixed_point = fixed_point
        self.name = name or " + ".join(step.name for step in self.steps)
        self.preserves = all(step.preserves for step in self.steps)
        self._shapes = {str(blob): shape for blob, shape in (shapes or {}).items()}
        self._keep = names_of(keep)
        self._verification = (inputs or {}, tolerance) if verify or inputs is not None else None

    @property
    def _is_trusted(self) -> bool:
        return self.preserves if self._verification else all(step._is_trusted for step in self.steps)

    def _edit(self, context: PassContext) -> Report:
        return self._run(context, None)

    def _run(self, context: PassContext, verifier: NumericalVerifier | None) -> Report:
        if self._verification and verifier is None:
            verifier = NumericalVerifier(*self._verification)
        context.shapes = {**(verifier.shapes if verifier else {}), **self._shapes, **context.shapes}
        context.keep += self._keep
        report = Report(self.name, steps=[Report(step.name) for step in self.steps])
        seen, longest = {_digest(context)}, _MAX_GROWTH * (len(context.net_def.op) + 20)
        while (busy := self._round(context, verifier, report)) and self.fixed_point:
            digest = _digest(context)
            if digest in seen or len(seen) == _MAX_ROUNDS or len(context.net_def.op) > longest:
                how = "brought back an earlier net" if digest in seen else "still changed the net"
                raise TransformError(
                    f"the pipeline doesn't settle: in round {len(seen)}, {' and '.join(busy)} {how}",
                    "A rule mustn't match its own result, nor undo another's.",
                )
            seen.add(digest)
        report.applied = sum(step.applied for step in report.steps)
        return report

    def _round(self, context: PassContext, verifier: NumericalVerifier | None, report: Report) -> list[str]:
        """Run each step once, and return those that changed the net."""
        busy = []
        for step, total in zip(self.steps, report.steps, strict=True):
            before = _digest(context)
            done = step._run(context, verifier)
            total.misses, total.steps = done.misses, done.steps if done.applied else total.steps or done.steps
            report.unverified = list(dict.fromkeys(report.unverified + done.unverified))
            report.verified = [name for name in done.verified or report.verified if name not in report.unverified]
            changed = _digest(context) != before
            total.applied += done.applied if changed or not self.fixed_point else 0
            busy += [step._title] * changed
        return busy


def is_trusted(step: object) -> bool:
    """Whether a hook is known to preserve meaning: it is verified, or is made of such built-in passes."""
    return as_transform(step)._is_trusted


def as_transform(step: object) -> Transform:
    """The step as a Transform: itself, or a plain function wrapped in one."""
    if isinstance(step, Transform):
        return step
    if not callable(step):
        hint = " Look a name up with find_pass." if isinstance(step, str) else ""
        raise TypeError(f"{step!r} isn't a rule, a pass or a function.{hint}")
    return Function(step)


def _accepts(signature: inspect.Signature, count: int) -> bool:
    try:
        signature.bind(*[None] * count)
    except TypeError:
        return False
    return True


def _digest(context: PassContext) -> tuple[bytes, int]:
    """A key that changes when the net does, or the init net gains or loses operators."""
    init_length = len(context.init_net.op) if context.init_net else 0
    return hashlib.sha1(context.net_def.SerializeToString()).digest(), init_length
