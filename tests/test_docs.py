"""The code in the documentation and the examples runs as written, each in a new process."""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import fastcrowd as fc
from tests.support.data import ROOT

README = ROOT / "README.md"
PAGES = [README, *sorted((ROOT / "docs").rglob("*.md"))]
TUTORIALS = [page for page in PAGES if page.parent.name == "tutorials"]
# accuracy_table.py needs real data sets, and is tested in tests/datasets.
EXAMPLES = sorted({path.name for path in (ROOT / "examples").glob("*.py")} - {"accuracy_table.py"})

# The results that each tutorial's text states.
TUTORIAL_ASSERTIONS = {
    "daily": "len(votes) == 3000 and (result.labels == truth).mean() > 0.9",
    "team": "agreement.verdict == 'poor' and errors_after < errors_before / 2",
    "ratings": "len(flagged) == 6 and comparison['rmse'][1] < comparison['rmse'][0]",
    "judges": "rates[rates['class'] == 'pass'].eval('low < 0.6 < high').all()"
    " and 1.5 < fc.dependence(with_gold).effective_workers < 2.5",
    "rules": "after > before + 0.1 and 0.25 < 1 - has_label.mean() < 0.3",
    "spans": "evaluation.f1 > counted_f1 + 0.04 and flagged == [0, 1, 2, 3]",
    "arena": "len(flagged) == 10 and ranking.scores.is_monotonic_increasing",
}


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)


def find_code_blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.S | re.M)


def run_python(*args):
    """Run a new interpreter, assert that it succeeds, and return its standard output."""
    command = [sys.executable, *args]
    process = subprocess.run(command, capture_output=True, encoding="utf-8", check=False)
    assert process.returncode == 0, process.stderr
    return process.stdout


def run_page(page, epilogue=""):
    script = Path("page_script.py")
    script.write_text("\n".join([*find_code_blocks(page, "python"), epilogue]), "utf-8")
    return run_python(script)


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if find_code_blocks(page, "python") and page not in TUTORIALS],
    ids=lambda page: page.name,
)
def test_page_code_runs(page):
    run_page(page)


@pytest.mark.parametrize("page", TUTORIALS, ids=lambda page: page.stem)
def test_tutorial_produces_stated_results(page):
    run_page(page, f"assert {TUTORIAL_ASSERTIONS[page.stem]}")
    for line in "".join(find_code_blocks(page, "sh")).splitlines():
        run_python("-m", *shlex.split(line))


def test_readme_commands_run():
    lines = "\n".join(find_code_blocks(README, "sh"))
    commands = re.findall(r"\bfastcrowd (?:aggregate|report|compare) [^#\n]*", lines)
    assert commands
    for command in commands:
        run_python("-m", *shlex.split(command))


def test_readme_shows_actual_output():
    expected_items, expected_workers = find_code_blocks(README, "text")
    output = run_page(README, "print(result.item_table().head(3).round(3).to_string(index=False))")
    assert output.startswith(expected_workers)
    assert output.removeprefix(expected_workers).split() == expected_items.split()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_exist(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize("name", EXAMPLES)
def test_example_runs(name):
    assert run_python(f"examples/{name}")


@pytest.mark.parametrize("name", fc.__all__)
def test_public_name_has_example_and_is_in_overview(name):
    assert ">>>" in getattr(fc, name).__doc__
    assert re.search(rf"`(fc\.)?{name}\b", (ROOT / "docs" / "api.md").read_text("utf-8"))
