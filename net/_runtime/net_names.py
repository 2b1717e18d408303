"""The names of this process's nets. A workspace finds nets by name, so no two may share one."""

from netbrew.ops._schema import new_lock


class UniqueNames:
    """Gives each name out once, and a name with a suffix to whoever asks for it again."""

    def __init__(self) -> None:
        self._lock = new_lock()
        self._used: set[str] = set()
        self._last_suffix: dict[str, int] = {}
        self.first_claims: dict[str, str] = {}
        """For each name that was asked for since this was cleared, the one that the first to ask got."""

    def claim(self, base: str) -> str:
        """The first unused one of `base`, `base_1`, `base_2`, ..."""
        with self._lock:
            name = base
            while name in self._used:
                self._last_suffix[base] = self._last_suffix.get(base, 0) + 1
                name = f"{base}_{self._last_suffix[base]}"
            self._used.add(name)
            self.first_claims.setdefault(base, name)
            return name


net_names = UniqueNames()
