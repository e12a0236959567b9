"""The manual's examples run, with real weights."""

import re
import shlex
import shutil
from pathlib import Path

import nbclient
import nbformat
import pytest
from making import command

import transferkit as tk
from transferkit.cli import commands
from transferkit.cli.options import given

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


def shell_examples(page):
    blocks = re.findall(r"```sh\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)
    lines = (shlex.split(line, comments=True) for block in blocks for line in block.splitlines())
    return [words[1:] for words in lines if words[:1] == ["transferkit"]]


@pytest.mark.parametrize("words", [words for page in PAGES for words in shell_examples(page)], ids=" ".join)
def test_shell_examples_have_real_options_and_allowed_settings(words):
    name, *arguments = words
    with commands.commands[name].make_context(name, arguments) as context:
        settings = {name: value for name, value in given(context.params).items() if name in tk.Recipe.model_fields}
    assert tk.Recipe(**settings).model_fields_set == settings.keys()


def test_the_commands_of_the_readme_run_in_order(shapes):
    shutil.copytree(shapes, "scans")
    shutil.copytree(shapes / "test", "new-scans")
    # The server does not end by itself, and has tests of its own.
    finished = [command(*words) for words in shell_examples(ROOT / "README.md") if words[0] != "serve"]
    assert [each.stderr for each in finished if each.returncode] == []
    assert Path("runs/scans/report.html").is_file()


def executed(name, folder):
    """What the notebook shows, and how many of its outputs are pictures."""
    notebook = nbformat.read(ROOT / "notebooks" / f"{name}.ipynb", 4)
    nbclient.NotebookClient(notebook, resources={"metadata": {"path": folder}}).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    return str(outputs), sum("image/png" in output.get("data", ()) for output in outputs)


@pytest.mark.parametrize(
    ("name", "verdict", "pictures"), [("fifty_digits", "variance", 2), ("sound_mismatch", "data mismatch", 1)]
)
def test_a_notebook_reaches_its_verdict_and_its_remedy_helps(name, verdict, pictures, tmp_path):
    shown, count = executed(name, tmp_path)
    assert (f"Verdict: {verdict}" in shown, count) == (True, pictures)
    before, after = map(float, re.findall(r"Test error[^:]*: ([\d.]+)%", shown))
    assert after < before


def test_the_letters_notebook_shows_its_mistakes_and_its_report(tmp_path):
    shown, count = executed("letters_from_fonts", tmp_path)
    assert (" taken for " in shown, "<iframe" in shown, count) == (True, True, 2)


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
