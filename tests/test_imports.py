"""The import rules of docs/architecture.md."""

import ast
from importlib.util import resolve_name

from support import ROOT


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


def test_kernels_import_nothing_else_of_ours():
    ours = [name for _, name, _ in imports("kernels") if name.startswith("edge_tta.")]
    assert ours and [name for name in ours if not name.startswith("edge_tta.kernels.")] == []


def test_only_commands_import_export_and_only_when_they_run():
    heavy = "edge_tta.export.", "onnx.", "onnx_ir.", "torch.", "triton."
    uses = {(p.parts[1], eager) for p, name, eager in imports("edge_tta") if name.startswith(heavy)}
    assert uses == {("cli", False)}


def test_export_imports_no_application():
    applications = "edge_tta.cli.", "edge_tta.service.", "edge_tta.demo."
    assert [(p, name) for p, name, _ in imports("export") if name.startswith(applications)] == []
