"""The release's number, from Python and from the command."""

import re

import edge_tta
from support import ROOT, cli


def test_both_give_the_version_of_the_project():
    (version,) = re.findall(r'^version = "(.+)"', (ROOT / "pyproject.toml").read_text(), re.M)
    done = cli("--version")
    assert (edge_tta.__version__, done.returncode) == (version, 0)
    assert done.stdout == f"edge-tta {version}\n"
