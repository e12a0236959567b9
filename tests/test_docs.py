"""The manual's examples run, with real weights."""

import re
import shutil
from pathlib import Path

import nbclient
import nbformat
import pytest

import transferkit as tk

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
EXAMPLES = {
    page.name: "\n".join(blocks)
    for page in PAGES
    if (blocks := re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL))
}


@pytest.mark.parametrize("page", EXAMPLES)
def test_python_examples(page, shapes, capsys):
    shutil.copytree(shapes, "scans")
    exec(EXAMPLES[page], {})
    assert capsys.readouterr().out


def test_the_notebook_reaches_its_decision(tmp_path):
    notebook = nbformat.read(ROOT / "notebooks/fifty_digits.ipynb", 4)
    nbclient.NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    assert sum("image/png" in output.get("data", ()) for output in outputs) == 2
    assert "Verdict: variance" in str(outputs)
    before, after = map(float, re.findall(r"labels: ([\d.]+)%", str(outputs)))
    assert after < before


def test_every_setting_is_in_the_reference():
    assert re.findall(r"^\| `(\w+)`", (ROOT / "docs/settings.md").read_text(), re.MULTILINE) == list(
        tk.Recipe.model_fields
    )


def test_links_lead_somewhere():
    links = [
        page.parent / link for page in PAGES for link in re.findall(r"\]\(([\w./]+)", page.read_text(encoding="utf-8"))
    ]
    assert links
    assert [link for link in links if not link.exists()] == []
