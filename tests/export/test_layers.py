"""Imports go one way between the folders of export/, and of kernels/."""

import ast
from collections import Counter
from fnmatch import fnmatch
from importlib.util import resolve_name

import pytest

from support import ROOT

# Each may import from its own layer and from earlier ones. A file is in the last that it matches,
# or in `*`, which holds those directly in the folder.
LAYERS = {
    "export": "graph/ canonical/ read/ sites/ tasks/ backward/ plain/ cpu/ gpu/ calibrate/ * bake/",
    "kernels": "* native/ gpu/ network/ triton_*",
}
MOST_FILES = 16


def layer_of(top, parts):
    layers = LAYERS[top].split()
    if (ROOT / top / parts[0]).is_dir():
        return layers.index(f"{parts[0]}/")
    return max(index for index, layer in enumerate(layers) if fnmatch(parts[0], layer))


def imports(top):
    """Each file's path within the folder, with that of a name which it imports from there."""
    for path in (ROOT / top).rglob("*.py"):
        own = path.relative_to(ROOT / top).parts
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                source = "." * getattr(node, "level", 0) + (getattr(node, "module", "") or "")
                source = source and resolve_name(source, ".".join(["edge_tta", top, *own[:-1]]))
                for alias in node.names:
                    name = f"{source}.{alias.name}".strip(".").split(".")
                    if name[:2] == ["edge_tta", top] and name[2:]:
                        yield own, name[2:]


@pytest.mark.parametrize("top", LAYERS)
def test_no_layer_imports_a_later_one(top):
    found = list(imports(top))
    assert found
    assert [(own, name) for own, name in found if layer_of(top, name) > layer_of(top, own)] == []


@pytest.mark.parametrize("top", LAYERS)
def test_no_module_imports_a_private_name(top):
    assert [(own, name) for own, name in imports(top) if name[-1].startswith("_")] == []


@pytest.mark.parametrize("top", LAYERS)
def test_no_folder_is_crowded(top):
    sizes = Counter(path.parent for path in (ROOT / top).rglob("*.py"))
    assert max(sizes.values()) <= MOST_FILES
