"""Imports run one way and never in a circle, and a folder stays small enough to read."""

import ast
from collections import Counter, defaultdict
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
#: Each may import those before it.
PACKAGES = ("featurize", "train", "screen")
JAX = {"jax", "jaxlib", "flax", "optax", "orbax"}
MOST_FILES = 11  # besides __init__.py


def read_imports(root):
    """For each module, the modules that it imports: at its top, in a function, for types or through a stub."""
    files = [path for name in PACKAGES for path in sorted((root / name).rglob("*.py*")) if path.suffix != ".pyc"]
    names = {path: path.relative_to(root).with_suffix("").parts for path in files}
    modules = set(names.values())

    def resolved(name):
        return next((module for module in (name, (*name, "__init__")) if module in modules), None)

    imports = defaultdict(set)
    for path, module in names.items():
        for node in ast.walk(ast.parse(path.read_bytes())):
            for name in imported_names(node, module):
                imports[module].add(resolved(name) or resolved(name[:-1]) or name)
    return {module: others - {module} for module, others in imports.items()}


def imported_names(node, module):
    if isinstance(node, ast.Import):
        return [tuple(alias.name.split(".")) for alias in node.names]
    if isinstance(node, ast.ImportFrom):
        base = module[: -node.level] if node.level else ()
        base += tuple(node.module.split(".")) if node.module else ()
        return [(*base, alias.name) for alias in node.names]
    return []


def folder_imports(imports):
    """Which folders import which, each with an example. A file counts as a folder beside its subfolders."""
    examples = defaultdict(dict)
    for module, others in imports.items():
        for other in others:
            shared = next(i for i, (a, b) in enumerate(zip(module, other, strict=False)) if a != b)
            examples[module[: shared + 1]][other[: shared + 1]] = f"{'.'.join(module)} imports {'.'.join(other)}"
    return examples


def cycle_in(imports):
    """The imports that close a circle of modules or of folders, if any do.

    A circle of modules shows in the innermost folder that holds them all, so one search finds both.
    """
    examples = folder_imports(imports)
    try:
        TopologicalSorter(examples).prepare()
    except CycleError as error:
        circle = error.args[1]
        return [examples[importer][imported] for imported, importer in pairwise(circle)]
    return []


@pytest.fixture(scope="module")
def imports():
    return read_imports(ROOT)


@pytest.mark.parametrize(
    ("package", "forbidden"),
    [("featurize", {"train", "screen", *JAX}), ("train", {"screen"})]
    + [(name, {"benchmarks", "scripts"}) for name in PACKAGES],
)
def test_imports_run_from_screen_to_train_to_featurize(imports, package, forbidden):
    own = {module: others for module, others in imports.items() if module[0] == package}
    assert own
    assert [(module, other) for module, others in own.items() for other in others if other[0] in forbidden] == []


def test_no_modules_or_folders_import_each_other_in_a_circle(imports):
    assert cycle_in(imports) == []


def test_no_folder_has_more_than_about_ten_source_files():
    files = (path for name in PACKAGES for path in (ROOT / name).rglob("*.py") if path.name != "__init__.py")
    counts = Counter(path.parent.relative_to(ROOT).as_posix() for path in files)
    assert counts and {folder: count for folder, count in counts.items() if count > MOST_FILES} == {}


@pytest.mark.parametrize(
    ("files", "length"),
    [
        ({"a/x.py": "import screen.a.y", "a/y.py": "import os"}, 0),
        ({"a/x.py": "from screen.a import y", "a/y.py": "def f():\n    from .x import g"}, 2),
        ({"a/x.py": "import screen.b.x", "a/y.py": "", "b/x.py": "", "b/y.py": "from screen.a.y import f"}, 2),
        ({"__init__.pyi": "from .a.x import run", "a/x.py": "import screen.b.x", "b/x.py": "import screen"}, 3),
    ],
)
def test_the_search_finds_circles(tmp_path, files, length):
    for name, text in files.items():
        (tmp_path / "screen" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "screen" / name).write_text(text)
    assert len(cycle_in(read_imports(tmp_path))) == length
