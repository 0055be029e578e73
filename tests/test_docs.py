"""The manual's examples run, and its links lead somewhere."""

import re

import pytest
from manual import PAGES, ROOT, examples, reads_a_file


def name_of(page):
    return page.relative_to(ROOT).as_posix()


def runnable(page):
    return [code for code in examples(page) if not reads_a_file(code)]


@pytest.mark.filterwarnings("error:.*(could not be built|lost \\d+ of):RuntimeWarning")
@pytest.mark.parametrize("page", [*filter(runnable, PAGES)], ids=name_of)
def test_the_examples_of_a_page_run_in_order(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "__main__"}
    for number, example in enumerate(runnable(page), 1):
        exec(compile(example, f"{page.name}, example {number}", "exec"), names)
    assert "fh" in names


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_to_files_and_headings(page):
    text = re.sub(r"^```.*?^```", "", page.read_text(encoding="utf-8"), flags=re.M | re.S)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
