"""The website, built once with a made-up address, and read in a real Chromium."""

import functools
import html
import os
import re
import sys
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from itertools import product

import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import sync_playwright

from grader import course
from grader.authoring import answers
from grader.authoring.site.markup import Links
from grader.diagnosis.causes import CAUSES
from tests.browser.lab import find_chromium
from tests.diagnosis.examples import error_of
from tests.support import answer_cells, grader, one_in, read_notebook, run

REPOSITORY = "test-owner/test-fork"
PAGES = [
    "index.html",
    "lessons/05_model_that_never_stops.html",
    "lessons/14_images.html",
    "causes/index.html",
    "causes/eos-masked.html",
    "manual/instructors.html",
    "search.html?q=unable+to+create+tensor",
]
PHONE, LAPTOP = {"width": 375, "height": 700}, {"width": 1280, "height": 720}
needs_chromium = pytest.mark.skipif(
    not find_chromium() and not os.environ.get("CI"), reason="no Chromium on PATH or in $CHROMIUM"
)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    address = f"https://github.com/{REPOSITORY}"
    done = grader("site", folder, "--repository", address, env={"HF_HUB_OFFLINE": "1"})
    assert "WARNING" not in done.stderr and "ERROR" not in done.stderr, done.stderr
    return folder


class QuietHandler(SimpleHTTPRequestHandler):
    def log_message(self, *arguments):
        pass


@pytest.fixture(scope="module")
def address(site):
    """Under a sub-path, as GitHub Pages serves it."""
    handler = functools.partial(QuietHandler, directory=site.parent)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/{site.name}/"
        server.shutdown()


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        quiet = ["--disable-background-networking", "--disable-component-update"]
        yield playwright.chromium.launch(executable_path=find_chromium(), args=quiet)


def words(path):
    text = re.sub(r"<[^>]*>", "", path.read_text(encoding="utf-8"))
    return " ".join(html.unescape(text).split())


@pytest.mark.parametrize("lesson", course.lessons(), ids=lambda lesson: lesson.number)
def test_a_lesson_has_outputs_starters_and_links_but_no_answer(site, lesson):
    page = site / "lessons" / f"{lesson.stem}.html"
    text, markup = words(page), page.read_text(encoding="utf-8")
    for cell in answer_cells(lesson.stem).values():
        assert " ".join(answers.as_solved(cell).split()[8:]) not in text
        assert not answers.has_starter(cell) or " ".join(answers.as_starter(cell).split()) in text
    assert markup.count('class="output"') > 3 and "✓ Passed" not in text
    assert f"github/{REPOSITORY}/blob/gh-pages/notebooks/{lesson.path.name}" in markup
    download = read_notebook(site / "notebooks" / lesson.path.name)
    assert any("b64decode" in cell["source"] for cell in download["cells"])


def test_each_cause_has_a_page_with_its_own_diagnosis(site):
    for cause in CAUSES.values():
        text = words(site / "causes" / f"{cause.id}.html")
        assert all(" ".join(message.split()) in text for message in cause.messages), cause.id
        if cause.example and cause.example.available:
            _, report = text.split("says of the broken form")
            assert cause.title.replace("`", "") in report, cause.id


def test_no_link_inside_the_site_is_broken(address, tmp_path):
    settings = tmp_path / "linkcheckerrc"
    settings.write_text("[checking]\nmaxrequestspersecond=1000\n", encoding="utf-8")
    options = ["--config", settings, "--no-status", "--no-robots", "--ignore-url", r"\.ipynb$"]
    options += ["--ignore-url", r"^(?!http://127\.0\.0\.1)"]
    done = run(sys.executable, "-m", "linkcheck", *options, address, env={"HOME": str(tmp_path)})
    assert int(re.search(r"in (\d+) URLs checked", done.stdout)[1]) > len(CAUSES)


@needs_chromium
@pytest.mark.parametrize("view", one_in(3, product(PAGES, ["dark", "light"])), ids=" ".join)
def test_a_page_is_accessible_fits_and_asks_no_other_host(browser, address, view):
    name, theme = view
    size = PHONE if theme == "dark" else LAPTOP
    page, elsewhere = browser.new_page(viewport=size, color_scheme=theme), []
    page.route(
        lambda url: not url.startswith(address),
        lambda route: (elsewhere.append(route.request.url), route.abort()),
    )
    page.goto(address + name)
    page.wait_for_load_state("networkidle")

    audit = Axe().run(page, options={"runOnly": ["wcag2a", "wcag2aa", "wcag21a", "wcag21aa"]})

    assert not audit.violations_count, audit.generate_report()[:4000]
    assert page.evaluate("document.documentElement.scrollWidth") <= size["width"]
    assert not elsewhere
    page.close()


@needs_chromium
def test_the_front_page_shows_all_three_ways_in_on_one_screen(browser, address):
    page = browser.new_page(viewport=LAPTOP)
    page.goto(address)
    boxes = [door.bounding_box() for door in page.locator(".door").all()]
    assert len(boxes) == 3 and all(box["y"] + box["height"] < LAPTOP["height"] for box in boxes)


@needs_chromium
def test_the_real_error_of_each_example_finds_its_cause(browser, address):
    page = browser.new_page()
    page.goto(f"{address}search.html")
    loud = [c for c in CAUSES.values() if c.example and c.example.available and c.messages]
    errors = {cause.id: error for cause in loud if (error := error_of(cause.id))}
    search = "text => matchingCauses(text).map(cause => cause.page)"
    found = {id: page.evaluate(search, error) for id, error in errors.items()}
    assert len(errors) > 20
    assert not {id: errors[id] for id, pages in found.items() if f"causes/{id}.html" not in pages}
    assert not page.evaluate(search, "ZeroDivisionError: division by zero")


@needs_chromium
def test_an_error_can_be_pasted_by_keyboard_alone(browser, address):
    cause = "extra-column"
    error = error_of(cause)
    page = browser.new_page(viewport=LAPTOP)
    page.goto(address)
    for _ in range(300):
        page.keyboard.press("Tab")
        if page.evaluate("document.activeElement.placeholder") == "Paste your error":
            break
    page.keyboard.insert_text(f'File "train.py", line 31, in <module>\n{error}')
    page.keyboard.press("Enter")
    page.locator(f'#matching-causes a[href="causes/{cause}.html"]').wait_for()


def test_only_an_untouched_earlier_build_is_replaced(site):
    notebook = site / "notebooks" / course.lessons()[0].path.name
    before = notebook.read_bytes()
    notebook.write_text("my answers", encoding="utf-8")
    done = grader("site", site, check=False)
    assert done.returncode == 2 and notebook.name in done.stderr
    assert notebook.read_text(encoding="utf-8") == "my answers"
    notebook.write_bytes(before)


def test_links_lead_to_the_sites_pages_and_code_is_left_alone():
    links = Links({"a.ipynb": "lessons/a.md"})
    text = "[one](../solutions/a.ipynb#top) [two](../LICENSE) `f[x](a.ipynb)` ![b](https://b.test)"
    assert links.rewrite(text, "manual/x.md") == "[one](../lessons/a.md#top) two `f[x](a.ipynb)` b"
