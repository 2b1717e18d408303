"""The folders' order, no import cycle, and a plain line between what is public and what is private."""

import ast
import graphlib
import importlib
import inspect
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
FOLDERS = ["proto", "ops", "transforms", "net"]
PATHS = {
    ".".join(("netbrew", *path.relative_to(ROOT).with_suffix("").parts)).removesuffix(".__init__"): path
    for folder in FOLDERS
    for path in (ROOT / folder).rglob("*.py")
    if path.parent != ROOT / "proto" / "_schema"  # generated
}
# In the order in which they may import each other. The modules at a folder's top may use all its rooms.
ROOMS = [
    *("ops._schema", "ops._ir", "ops._cpu", "ops._library"),
    *("transforms._graph", "transforms._analysis", "transforms.autodiff", "transforms._verify"),
    *("transforms._rewriting", "transforms.show", "transforms._quantize", "transforms.passes"),
    *("net._runtime", "net.eager._autograd", "net.eager._modules", "net.eager._tracing", "net.onnx", "net._cli"),
]
TREES = {module: ast.parse(path.read_bytes()) for module, path in PATHS.items()}
PUBLIC = sorted(module for module in TREES if "._" not in module and not module.endswith("_pb2"))

# Attributes with an underscore that may be used outside the package that defines them.
OF_LIBRARIES = {"_cache", "_exit", "_fields", "_getframe", "_getvalue", "_insert", "_rebuild", "_reduce", "_replace"}
OF_LIBRARIES |= {"_asdict", "_at_fork_reinit", "_field_defaults", "_current_frames"}
# For hooks, Parallelize and saving.
OF_MODELS = {"_devices", "_device_prefix", "_device_type", "_frozen", "_losses", "_parameters_info", "_trains_in_part"}
OF_MODELS |= {"_computed_params", "_own_state", "_rename_parameter"}
OF_NETS = {"_overwrite", "_proto"}  # likewise


def is_private(name):
    return name.startswith("_") and not name.endswith("__")


def is_own(attribute):
    return isinstance(attribute.value, ast.Name) and attribute.value.id == "self"


def running(node):
    """The nodes under this one, but for those that only a type checker reads."""
    if not (isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"):
        yield node
        for child in ast.iter_child_nodes(node):
            yield from running(child)


def imports(nodes):
    """netbrew's modules that they import. Plug-ins, which are found by name at run time, don't count."""
    names = set()
    for node in nodes:
        if isinstance(node, ast.Import):
            names.update(alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            members = (f"{node.module}.{alias.name}" for alias in node.names)
            names.update(member if member in TREES else node.module for member in members)
    return names & TREES.keys()


def attributes_defined(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.ClassDef):
            yield from (member.name for member in node.body if isinstance(member, ast.FunctionDef))
            yield from (ast.unparse(member.target) for member in node.body if isinstance(member, ast.AnnAssign))
        elif isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store) and is_own(node):
            yield node.attr


def test_folders_import_only_from_those_above():
    for module, tree in TREES.items():
        allowed = FOLDERS[: FOLDERS.index(module.split(".")[1]) + 1]
        assert {name.split(".")[1] for name in imports(ast.walk(tree))} <= set(allowed), module


def room_of(module):
    module = module.replace("ops.vector", "ops._cpu")  # the back end's public part
    return next((room for room in ROOMS if f"{module}.".startswith(f"netbrew.{room}.")), None)


def test_rooms_import_only_from_those_above():
    upward = [
        (module, name)
        for module, tree in TREES.items()
        for name in imports(ast.walk(tree))
        if room_of(module) and room_of(name) and ROOMS.index(room_of(name)) > ROOMS.index(room_of(module))
    ]
    assert upward == []


def test_others_use_only_what_a_rooms_door_lists():
    strays = []
    for module, tree in TREES.items():
        for node in (node for node in ast.walk(tree) if isinstance(node, ast.ImportFrom) and node.module in TREES):
            room = room_of(node.module)
            if room == room_of(module) or "._" not in node.module:
                continue
            is_door = node.module == f"netbrew.{room}"
            if room or node.module.split(".")[1] != module.split(".")[1]:
                listed = importlib.import_module(node.module).__all__ if is_door else ()
                strays += [(module, node.module, alias.name) for alias in node.names if alias.name not in listed]
    assert strays == []


def test_no_import_cycle_even_through_a_function():
    graph = {module: imports(running(tree)) - {module} for module, tree in TREES.items()}
    assert set(graphlib.TopologicalSorter(graph).static_order()) == set(TREES)


def test_no_module_imports_a_private_name():
    members = (
        (module, f"{node.module}.{alias.name}")
        for module, tree in TREES.items()
        for node in ast.walk(tree)
        if isinstance(node, ast.ImportFrom)
        for alias in node.names
        if is_private(alias.name)
    )
    assert [(module, member) for module, member in members if member not in TREES] == []


def test_private_attributes_stay_in_their_package():
    """Classes that work closely together, as Graph and Node do, may use each other's. So may the packages below."""
    defined = {}
    for module, tree in TREES.items():
        defined.setdefault(PATHS[module].parent, set()).update(attributes_defined(tree))
    strays = []
    for module, tree in TREES.items():
        known = (OF_LIBRARIES | OF_MODELS | OF_NETS).union(*(defined.get(each, ()) for each in PATHS[module].parents))
        used = (node for node in ast.walk(tree) if isinstance(node, ast.Attribute) and is_private(node.attr))
        strays += [(module, ast.unparse(node)) for node in used if node.attr not in known and not is_own(node)]
    assert strays == []


@pytest.mark.parametrize("name", PUBLIC)
def test_a_public_module_lists_and_documents_what_it_offers(name):
    module, statements = importlib.import_module(name), TREES[name].body
    assert module.__doc__
    if len(statements) == 1:  # a package that only holds modules
        return
    defined = {node.name for node in statements if isinstance(node, ast.FunctionDef | ast.ClassDef)}
    assert {each for each in defined if not each.startswith("_")} <= set(module.__all__)
    offered = {each: getattr(module, each) for each in module.__all__}
    bare = [
        each for each, item in offered.items() if inspect.isroutine(item) or inspect.isclass(item) if not item.__doc__
    ]
    assert bare == [] or name == "netbrew.ops.vector.vmath"  # whose functions are libm's
