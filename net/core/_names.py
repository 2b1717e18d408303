"""Fresh names for execution steps and blobs."""

from collections.abc import Callable

from netbrew.net import scope
from netbrew.net._runtime import UniqueNames

step_names = UniqueNames()


class BlobNames:
    """One net's supply of blob names. Each series resumes where it stopped, so a long net is named in linear time."""

    def __init__(self, is_defined: Callable[[str], bool]) -> None:
        self._is_defined = is_defined
        self._reserved: set[str] = set()
        self._resume_at: dict[tuple[str, ...], int] = {}

    def for_output(self, stem: str, output_id: int | None) -> str:
        """`stem`, `stem_2`, ..., each followed by `:output_id` if there is one. It is yet to be scoped."""
        tail = "" if output_id is None else f":{output_id}"
        return self._first_free(scope.CurrentNameScope(), stem, "_", 2, tail)

    def numbered(self, stem: str) -> str:
        """`stem_0`, `stem_1`, ... It is yet to be scoped."""
        return self._first_free(scope.CurrentNameScope(), stem, "_", 0, bare_first=False)

    def near(self, full_name: str) -> str:
        """`full_name`, `full_name_auto_0`, ..."""
        return self._first_free("", full_name, "_auto_", 0)

    def reserve(self, full_name: str) -> None:
        """Never offer this name again, though no operator writes it yet."""
        self._reserved.add(full_name)

    def _first_free(
        self, prefix: str, stem: str, joint: str, first: int, tail: str = "", bare_first: bool = True
    ) -> str:
        series = (prefix, stem, joint, tail)
        number = self._resume_at.get(series, first - bare_first)
        while True:
            name = stem + tail if number < first else f"{stem}{joint}{number}{tail}"
            if prefix + name not in self._reserved and not self._is_defined(prefix + name):
                self._resume_at[series] = number
                return name
            number += 1
