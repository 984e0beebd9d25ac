"""Imports run one way: between packages as the table says, and with no cycle between modules."""

import ast
import graphlib
from pathlib import Path

import attrlib

ROOT = Path(attrlib.__file__).parent
MODULES = {
    ".".join(path.relative_to(ROOT.parent).with_suffix("").parts).removesuffix(".__init__"): path
    for path in ROOT.rglob("*.py")
}
# A package may import only from the rows above its own.
LAYERS = [
    {"arguments"},
    {"_acrobot", "environment", "files", "metrics", "progress"},
    {"_torch"},
    {"lqr", "results", "training"},
    {"ppo", "viz"},
    {"influence"},
    {"filtering", "sb3"},
    {"audit", "experiments"},
    {"cli"},
]


def imported(module):
    """The modules named by its import statements, those inside functions too."""
    for node in ast.walk(ast.parse(MODULES[module].read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{module} has a relative import"
            names = (f"{node.module}.{alias.name}" for alias in node.names)
            yield from (name if name in MODULES else node.module for name in names)


GRAPH = {module: set(imported(module)) for module in MODULES}


def test_packages_import_only_from_lower_layers():
    layer = {package: i for i, packages in enumerate(LAYERS) for package in packages}
    for module, names in GRAPH.items():
        for name in names & set(MODULES) if module != "attrlib" else ():
            own, other = module.split(".")[1], name.split(".")[1]
            assert own == other or layer[other] < layer[own], f"{module} imports {name}"


def test_modules_form_no_cycle():
    assert set(MODULES) <= set(graphlib.TopologicalSorter(GRAPH).static_order())


def test_the_package_itself_is_light_and_control_and_results_never_reach_torch():
    assert GRAPH["attrlib"] == {"attrlib._acrobot"} and GRAPH["attrlib._acrobot"] == {"warnings"}
    reached = {module for module in MODULES if module.startswith(("attrlib.lqr", "attrlib.results"))}
    while new := {name for module in reached for name in GRAPH.get(module, ())} - reached:
        reached |= new
    assert not {name.split(".")[0] for name in reached} & {"torch", "gymnasium", "matplotlib"}
