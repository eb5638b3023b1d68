"""Rules of the layout that import-linter does not check."""

import ast
import re
from graphlib import TopologicalSorter
from pathlib import Path

import grimp
import pytest

from objectives.support.loading import PACKAGES

ROOT = Path(__file__).parents[1]


@pytest.fixture(scope="module")
def imports():
    """Each module's imports, also those inside functions and for annotations."""
    graph = grimp.build_graph(*PACKAGES, cache_dir=None)
    return {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}


def test_no_two_files_import_each_other_even_by_way_of_others(imports):
    assert len(list(TopologicalSorter(imports).static_order())) == len(imports)


def test_no_command_imports_another(imports):
    commands = {module for module in imports if re.search(r"^def (main|plan_runs)\(", source(module), re.M)}
    commands = {module for module in commands if module.startswith("comparisons")}
    assert len(commands) > 10
    assert {module: imports[module] & commands for module in commands if imports[module] & commands} == {}


def test_the_libraries_name_no_flag(imports):
    for module in (module for module in imports if not module.startswith("comparisons")):
        texts = [node.value for node in ast.walk(ast.parse(source(module))) if isinstance(node, ast.Constant)]
        flags = [flag for text in texts if isinstance(text, str) for flag in re.findall(r"(?<!\S)--[a-z][\w-]+", text)]
        assert set(flags) <= {"--no-deps"}, module  # that one is pip's


def source(module):
    path = ROOT.joinpath(*module.split("."))
    return (path / "__init__.py" if path.is_dir() else path.with_suffix(".py")).read_text(encoding="utf-8")
