import ast
import subprocess
import sys
import zipfile

import pytest

from tests.support import ROOT, tine_json

PACKAGES = {"tined": "tined", "tine": "clients/tine", "tine_protocol": "protocol/tine_protocol"}


@pytest.mark.parametrize("package", PACKAGES)
def test_imports_point_one_way(package):
    forbidden = {"opentine", "tine", "tined"} - {package}
    for path in (ROOT / PACKAGES[package]).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                names = [getattr(node, "module", None) or alias.name for alias in node.names]
                assert not forbidden & {name.partition(".")[0] for name in names}, path


def test_the_wheel_holds_every_module(tmp_path):
    command = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(command, cwd=ROOT, check=True, capture_output=True)
    packed = set(zipfile.ZipFile(next(tmp_path.glob("*.whl"))).namelist())
    for folder in (ROOT / path for path in PACKAGES.values()):
        sources = [*folder.rglob("*.py"), folder / "py.typed"]
        assert {str(path.relative_to(folder.parent)) for path in sources} <= packed


def test_the_demo_records_a_shared_run(tmp_path):
    subprocess.run([sys.executable, ROOT / "clients/examples/fleet.py", tmp_path], check=True)
    assert tine_json("repo-log", "demo/shared", cwd=tmp_path)["count"] == 9
