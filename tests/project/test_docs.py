"""The manual's examples run, in a folder that holds a user's own train.py and featurize.py."""

import os
import re
import shutil
import subprocess
import sys
from itertools import groupby
from operator import itemgetter

import pytest
from conftest import BIN, ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(page):
    """Blocks marked sh or python; those marked py or console need what a test does not have."""
    return re.findall(r"^```(sh|python)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("page", filter(examples, PAGES), ids=lambda page: page.name)
def test_examples_run(page, tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    for name in ("train.py", "featurize.py"):
        (tmp_path / name).write_text("raise SystemExit('imported the wrong module')")
    environment, program = os.environ | {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"}, ""
    for language, blocks in groupby(examples(page), itemgetter(0)):
        code = "".join(block for _, block in blocks)
        program += code * (language == "python")
        argv = ["bash", "-ec", code] if language == "sh" else [sys.executable, "-c", program]
        result = subprocess.run(argv, cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w-]", "", heading.lower().replace(" ", "-")) for heading in headings]


def test_the_slurm_script_gives_each_task_its_shard_however_it_is_submitted():
    (script,) = re.findall(r"^```bash\n(.*?)^```", (ROOT / "docs/scaling.md").read_text(), re.DOTALL | re.MULTILINE)
    first, last = map(int, re.search(r"--array=(\d+)-(\d+)", script).groups())
    n_tasks = last - first + 1
    for array in (range(first, last + 1), [7, 42]):
        for task in (array[0], array[-1]):
            variables = {"ID": task, "COUNT": len(array), "MIN": array[0], "MAX": array[-1]}
            environment = os.environ | {f"SLURM_ARRAY_TASK_{name}": str(value) for name, value in variables.items()}
            shown = subprocess.check_output(["bash", "-c", f'screen() {{ echo "$@"; }}\n{script}'], env=environment)
            assert f"--shard {task - first}/{n_tasks}\n" in shown.decode()
