"""The structure that docs/architecture.md describes: who imports whom, and how full a folder is."""

import ast
from collections import Counter
from importlib.util import resolve_name

import pytest

from support import ROOT

# Under edge_tta/, from the bottom up. Each imports only itself and those on earlier lines.
LAYERS = [
    "kernels errors synthetic",
    "preprocessing result shifts sources",
    "formats",
    "runtime tasks.decoders",
    "methods.parts tasks",
    "methods.papers methods.auto.pictures",
    "methods.auto.restoring",
    "methods.auto.fixed_camera",
    "methods.auto",
    "methods",
    "budget faults smoothing",
    "adapter",
    "model profiling",
    "__init__",
    "evaluation.data",
    "demo evaluation export service",
    "service.mqtt",
    "cli",
    "__main__",
]
HEIGHTS = {name: height for height, names in enumerate(LAYERS) for name in names.split()}
MOST_FILES = 16


def imports(folder):
    """Each import under a folder: its file, the full name, and whether it runs on import."""
    package = "edge_tta" if folder == "edge_tta" else f"edge_tta.{folder}"
    for path in (ROOT / folder).rglob("*.py"):
        home = ".".join([package, *path.relative_to(ROOT / folder).parts[:-1]])
        tree = ast.parse(path.read_bytes())
        functions = (node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef))
        lazy = {inner for function in functions for inner in ast.walk(function)}
        for node in ast.walk(tree):
            if isinstance(node, ast.Import | ast.ImportFrom):
                prefix = ""
                if isinstance(node, ast.ImportFrom):
                    prefix = resolve_name("." * node.level + (node.module or ""), home) + "."
                for alias in node.names:
                    yield path.relative_to(ROOT), f"{prefix}{alias.name}.", node not in lazy


def layer_of(name):
    """The innermost layer that holds a dotted name. Any other is one of the package's own."""
    holders = [layer for layer in HEIGHTS if name.startswith(f"edge_tta.{layer}.")]
    return max(holders, key=len, default="__init__")


def test_every_folder_and_top_level_module_has_a_layer():
    paths = [path.relative_to(ROOT / "edge_tta") for path in (ROOT / "edge_tta").rglob("*.py")]
    found = {".".join(path.parts[:-1]) or path.stem for path in paths}
    assert found == HEIGHTS.keys() - {"kernels", "export"}


def test_imports_go_one_way():
    ours = [(path, name) for path, name, _ in imports("edge_tta") if name.startswith("edge_tta.")]
    upward = []
    for path, name in ours:
        own, other = layer_of(".".join(path.parts)), layer_of(name)
        if other != own and HEIGHTS[other] >= HEIGHTS[own]:
            upward.append(f"{path} imports {name}")
    assert ours and upward == []


def test_export_imports_no_application():
    reached = {layer_of(name) for _, name, _ in imports("export") if name.startswith("edge_tta.")}
    assert "runtime" in reached and not reached & {"cli", "service", "demo", "evaluation"}


def test_kernels_import_nothing_else_of_ours():
    ours = [name for _, name, _ in imports("kernels") if name.startswith("edge_tta.")]
    assert ours and [name for name in ours if not name.startswith("edge_tta.kernels.")] == []


def test_what_only_export_needs_is_imported_by_few_and_only_when_they_run():
    heavy = "edge_tta.export.", "onnx.", "onnx_ir.", "torch.", "triton."
    uses = {(p, name, eager) for p, name, eager in imports("edge_tta") if name.startswith(heavy)}
    assert not any(eager for *_, eager in uses)
    # ZeroSiam reads the classifier's weights out of the forward graph. The demo writes a graph.
    assert {(p.stem, name) for p, name, _ in uses if p.parts[1] != "cli"} == {
        ("zerosiam", "onnx_ir."),
        *(("resnet", f"onnx.{name}.") for name in ("TensorProto", "helper", "numpy_helper")),
    }


@pytest.mark.parametrize("root", ["edge_tta", "export", "kernels"])
def test_no_folder_is_too_full_to_take_in(root):
    files = Counter(path.parent for path in (ROOT / root).rglob("*.py"))
    assert files and {folder: count for folder, count in files.items() if count > MOST_FILES} == {}
