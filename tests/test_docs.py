"""Runs each page's Python as it is written, apart from a node's port, and follows each link."""

import re
import runpy
import subprocess
import sys

import pytest

from tests.support.servers import ROOT, environment, shared_server

PAGES = {
    path: path.read_text() for path in (ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md")))
}
PROGRAMS = {path.stem: "\n".join(re.findall(r"(?s)```python\n(.*?)```", text)) for path, text in PAGES.items()}
ADDRESS = "127.0.0.1:50051"


@pytest.mark.parametrize(
    "program",
    [
        pytest.param(program, id=page, marks=[pytest.mark.torch] * ("import torch" in program))
        for page, program in PROGRAMS.items()
        if program
    ],
)
def test_the_examples_run(program, tmp_path):
    if ADDRESS in program:
        program = program.replace(ADDRESS, shared_server().target)
    path = tmp_path / "test_kernels.py"
    path.write_text(program)
    if "def test_" in program:
        subprocess.run([sys.executable, "-m", "pytest", "-q", path], cwd=tmp_path, env=environment(), check=True)
    else:
        runpy.run_path(str(path))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_every_link_leads_somewhere(page):
    for name, anchor in re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", PAGES[page]):
        target = (page.parent / name).resolve() if name else page
        assert target.exists(), name
        headings = re.findall(r"(?m)^#+ (.*)", PAGES.get(target, ""))
        assert not anchor or anchor in [re.sub(r"[^\w -]", "", one).lower().replace(" ", "-") for one in headings], (
            anchor
        )
