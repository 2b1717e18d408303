"""A training log, as Caffe2's example trainers keep one."""

import logging
import socket
import time
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from typing import Any

__all__ = ["ExternalLogger", "ModelTrainerLog"]

_logger = logging.getLogger(__name__)


class ExternalLogger(ABC):
    """Another destination for a ModelTrainerLog's rows."""

    @abstractmethod
    def set_runtime_args(self, runtime_args: dict[str, Any]) -> None: ...

    @abstractmethod
    def log(self, log_dict: dict[str, Any]) -> None: ...


class ModelTrainerLog:
    """Writes `<expname>_<date>_<time>.log`: a line of the run's arguments, a header, and comma-separated rows."""

    def __init__(
        self, expname: str, runtime_args: object, external_loggers: Iterable[ExternalLogger] | None = None
    ) -> None:
        self.experiment_id = f"{expname}_{time.strftime('%Y%m%d_%H%M%S')}"
        self.filename = f"{self.experiment_id}.log"
        self.headers: list[str] | None = None
        self.external_loggers = list(external_loggers or ())
        self._start = self._last_time = time.time()
        self._last_input_count = 0

        self.logstr(f"# {runtime_args}")
        for logger in self.external_loggers:
            arguments = runtime_args if isinstance(runtime_args, Mapping) else vars(runtime_args)
            logger.set_runtime_args(
                {**arguments, "experiment_id": self.experiment_id, "hostname": socket.gethostname()}
            )

    def logstr(self, str: str) -> None:
        with open(self.filename, "a", encoding="utf-8") as file:
            file.write(str + "\n")
        _logger.info(str)

    def log(self, input_count: int, batch_count: int, additional_values: Mapping[str, Any]) -> None:
        """Add a row. The counts are totals since the start."""
        now = time.time()
        elapsed = now - self._last_time
        row = {
            "time_spent": elapsed,
            "cumulative_time_spent": now - self._start,
            "input_count": input_count - self._last_input_count,
            "cumulative_input_count": input_count,
            "cumulative_batch_count": batch_count,
            "inputs_per_sec": (input_count - self._last_input_count) / elapsed if elapsed > 0 else 0.0,
            **dict(sorted(additional_values.items())),
        }
        self._last_time, self._last_input_count = now, input_count
        if self.headers != list(row):
            self.headers = list(row)
            self.logstr(",".join(row))
        self.logstr(",".join(map(str, row.values())))
        for logger in self.external_loggers:
            logger.log(row)
