import ast
import dataclasses
from pathlib import Path

import pytest

from pairnet.pipelines.settings import DbscanSettings, DbscanStage, PaperSettings, PaperStage, PassSettings

ROOT = Path(__file__).parent.parent
# A package imports only from itself and from earlier rows.
ROWS = [
    ["errors"],
    ["config"],
    ["backend"],
    ["detector"],
    ["propagation"],
    ["event_data"],
    ["io", "simulation", "fitting"],
    ["models"],
    ["seeding"],
    ["finding"],
    ["pipelines"],
    ["tracker"],
    ["evaluation", "inspection"],
    ["training"],
    ["cli"],
    ["__init__", "__main__"],
]
RANKS = {package: rank for rank, row in enumerate(ROWS) for package in row}


def list_imports():
    """Each source file's package, with each module that it imports anywhere."""
    for path in (ROOT / "pairnet").rglob("*.py"):
        package = path.relative_to(ROOT / "pairnet").parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom):
                yield package, "pairnet" if node.level else node.module
            elif isinstance(node, ast.Import):
                yield from ((package, alias.name) for alias in node.names)


def test_imports_point_to_earlier_rows():
    imports = [
        (package, f"{module}.__init__".split(".")[1])
        for package, module in list_imports()
        if module.startswith("pairnet")
    ]
    assert len(imports) > 300
    assert {
        (package, other) for package, other in imports if other != package and RANKS[other] >= RANKS[package]
    } == set()


@pytest.mark.parametrize(("library", "packages"), [("pytorch_lightning", {"training", "cli"}), ("hydra", {"cli"})])
def test_frameworks_stay_at_the_edge(library, packages):
    assert {package for package, module in list_imports() if module.startswith(library)} == packages


@pytest.mark.parametrize("settings_class", [PassSettings, PaperSettings, PaperStage, DbscanSettings, DbscanStage])
def test_the_reference_lists_every_preset_key(settings_class):
    page = (ROOT / "docs/presets.md").read_text(encoding="utf-8")
    assert [field.name for field in dataclasses.fields(settings_class) if f"| `{field.name}` |" not in page] == []


def test_no_compiled_function_calls_a_kernel():
    """A cached kernel has no bitcode that could be linked."""
    trees = [ast.parse(path.read_text(encoding="utf-8")) for path in (ROOT / "pairnet").rglob("*.py")]
    functions = [node for tree in trees for node in tree.body if isinstance(node, ast.FunctionDef)]
    decorators = {
        function: {ast.unparse(node).partition("(")[0] for node in function.decorator_list} for function in functions
    }
    kernels = {function.name for function in functions if "kernel" in decorators[function]}
    compiling = {"kernel", "compiled_function", "inline_function", "view_function", "implement_interface"}
    nodes = [node for function in functions if decorators[function] & compiling for node in ast.walk(function)]
    assert len(kernels) > 30
    assert kernels & {node.id for node in nodes if isinstance(node, ast.Name)} == set()
