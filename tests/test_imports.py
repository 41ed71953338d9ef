"""The package's modules form no import cycle, counting imports inside functions and for typing."""

import ast
import graphlib

from tests.support import PROJECT_ROOT

PATHS = {
    ".".join(path.relative_to(PROJECT_ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for path in (PROJECT_ROOT / "probreg").rglob("*.py")
}


def list_imported_modules(path):
    nodes = ast.walk(ast.parse(path.read_text(encoding="utf-8")))
    return {
        name if (name := f"{node.module}.{alias.name}") in PATHS else node.module
        for node in nodes
        if isinstance(node, ast.ImportFrom)
        for alias in node.names
    }


def test_modules_have_a_topological_order():
    graph = {name: list_imported_modules(path) & PATHS.keys() for name, path in PATHS.items()}
    order = list(graphlib.TopologicalSorter(graph).static_order())  # raises on a cycle
    assert order.index("probreg.linalg.qr_factor") < order.index("probreg.fitting.fit")
