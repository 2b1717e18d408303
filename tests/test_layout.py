"""Each folder imports only from those above it, and no modules import each other in a circle."""

import ast
import graphlib
from pathlib import Path

ROOT = Path(__file__).parent.parent
FOLDERS = ["proto", "ops", "transforms", "net"]
MODULES = {
    ".".join(("netbrew", *path.relative_to(ROOT).with_suffix("").parts)).removesuffix(".__init__"): path
    for folder in FOLDERS
    for path in (ROOT / folder).rglob("*.py")
}


def imports(statements):
    for node in statements:
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            members = (f"{node.module}.{alias.name}" for alias in node.names)
            yield from (member if member in MODULES else node.module for member in members)


def test_folders_import_only_from_those_above():
    for module, path in MODULES.items():
        allowed = FOLDERS[: FOLDERS.index(module.split(".")[1]) + 1]
        used = {name.split(".")[1] for name in imports(ast.walk(ast.parse(path.read_bytes()))) if name in MODULES}
        assert used <= set(allowed), module


def test_no_import_cycle():
    graph = {module: set(imports(ast.parse(path.read_bytes()).body)) for module, path in MODULES.items()}
    assert set(graphlib.TopologicalSorter(graph).static_order()) >= set(MODULES)
