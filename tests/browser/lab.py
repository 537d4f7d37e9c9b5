"""Drive `grader lab` in a real Chromium, as a learner would."""

import os
import re
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

PATIENCE_MS = int(os.environ.get("PATIENCE", 180_000))


def find_chromium():
    names = (os.environ.get("CHROMIUM", "chromium"), "google-chrome", "chromium-browser")
    return next(filter(None, map(shutil.which, names)), None)


@contextmanager
def jupyterlab(folder, *, width=1200, height=1000, scale=1):
    """Start `grader lab` on `folder`/lessons with settings of its own, and open what it prints."""
    private = ("JUPYTER_CONFIG_DIR", "JUPYTER_RUNTIME_DIR", "JUPYTERLAB_WORKSPACES_DIR")
    environment = {**os.environ, **{name: str(folder / name) for name in private}}
    command = [sys.executable, "-m", "grader", "lab", str(folder / "lessons"), "--no-browser"]
    log = folder / "server.log"
    with log.open("wb") as sink:
        server = subprocess.Popen(command, env=environment, stdout=sink, stderr=sink)
    try:
        while not (
            url := re.search(r"http://127\.0\.0\.1:\d+\S+token=\w+", log.read_text("utf-8"))
        ):
            assert server.poll() is None, log.read_text("utf-8")
            time.sleep(0.2)
        with sync_playwright() as playwright:
            quiet = ["--disable-background-networking", "--disable-component-update"]
            browser = playwright.chromium.launch(executable_path=find_chromium(), args=quiet)
            size = {"width": width, "height": height}
            page = browser.new_page(viewport=size, device_scale_factor=scale)
            page.set_default_timeout(PATIENCE_MS)
            page.goto(url[0])
            yield Lab(page)
    finally:
        server.terminate()
        server.wait()


class Lab:
    def __init__(self, page):
        self.page = page
        self.wait_until_idle()

    def wait_until_idle(self):
        # The toolbar's indicator says "idle" even before there is a kernel to run anything.
        self.page.locator("#jp-bottom-panel").get_by_text("| Idle").wait_for()

    def menu(self, *path):
        self.page.locator(".lm-MenuBar").get_by_text(path[0], exact=True).click()
        for name in path[1:]:
            self.page.locator(".lm-Menu").get_by_text(name, exact=True).click()

    def cell(self, text):
        """The code cell that holds `text`. JupyterLab draws only cells near the screen."""
        found = self.page.locator(".jp-CodeCell:visible").filter(has_text=text)
        scroller = self.page.locator(".jp-WindowedPanel-outer:visible")
        for step in range(300):
            if found.count():
                found.first.scroll_into_view_if_needed()
                return found.first
            scroller.evaluate("(view, top) => view.scrollTo(0, top)", step * 400)
            self.page.wait_for_timeout(150)
        raise AssertionError(f"no cell holds {text!r}")

    def run(self, text):
        cell = self.cell(text)
        cell.locator(".cm-content").click()
        self.run_active_cell()
        return cell

    def run_active_cell(self):
        prompt = self.page.locator(".jp-CodeCell.jp-mod-active .jp-InputPrompt")
        before = prompt.inner_text()
        self.page.keyboard.press("Control+Enter")
        expect(prompt).not_to_have_text(before, timeout=PATIENCE_MS)
        expect(prompt).to_have_text(re.compile(r"\d"), timeout=PATIENCE_MS)

    def type_over(self, text, source):
        self.cell(text).locator(".cm-content").click()
        self.page.keyboard.press("ControlOrMeta+a")
        self.page.keyboard.insert_text(source)
        self.run_active_cell()

    def run_in_new_cell_below(self, text, source):
        self.cell(text).locator(".jp-InputPrompt").click()
        self.page.keyboard.press("b")
        new = self.page.locator(".jp-CodeCell.jp-mod-active").filter(has_not_text=text)
        new.locator(".cm-content").click()
        self.page.keyboard.insert_text(source)
        self.run_active_cell()
        return self.cell(source.splitlines()[-1])


def shows(cell, text):
    expect(cell.locator(".jp-OutputArea")).to_contain_text(text, timeout=PATIENCE_MS)
