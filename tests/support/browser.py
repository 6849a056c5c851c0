"""Debian's Chromium, and a person who uses the console in it. `admin` logs in to its module's `site`."""

import re
import shutil
from contextlib import closing
from importlib import import_module

import pytest


@pytest.fixture(scope="module")
def playwright():
    """Its sync API keeps a loop running on this thread, so it must not outlive this module."""
    api = import_module("playwright.sync_api")
    api.expect.set_options(timeout=30_000)
    with api.sync_playwright() as driver:
        # The shell has the same engine, and none of the windows that cost more than our pages.
        program = shutil.which("chromium-headless-shell") or shutil.which("chromium")
        browser = driver.chromium.launch(executable_path=program, args=["--disable-gpu"])
        yield browser, api.expect
        browser.close()


class Person:
    """A page, used as people use it: by what its controls say."""

    def __init__(self, page, expect):
        self.page, self.expect, self.faults = page, expect, []
        self.dialog, self.main = page.get_by_role("dialog"), page.locator("main")
        page.on("pageerror", lambda error: self.faults.append(error))
        page.on("dialog", lambda alert: (self.faults.append(alert.message), alert.dismiss()))
        page.on(
            "console", lambda line: "Content Security Policy" in line.text and self.faults.append(line.text)
        )

    def go(self, url):
        assert self.page.goto(url).ok, url

    def log_in(self, password):
        self.page.get_by_label("Username").fill("admin")
        self.page.get_by_label("Password").fill(password)
        self.page.get_by_role("button", name="Log in").click()

    def press(self, name):
        self.main.get_by_role("button", name=name, exact=True).click()

    def follow(self, name):
        self.main.get_by_role("link", name=name, exact=True).click()

    def fill(self, **fields):
        for label, text in fields.items():
            self.dialog.get_by_label(re.compile(rf"^\s*{label.replace('_', ' ')}\b", re.IGNORECASE)).fill(
                text
            )

    def tick(self, label):
        self.dialog.get_by_label(label).click()

    def submit(self):
        self.dialog.locator("footer button").last.click()

    def confirm(self, message):
        self.submit()
        self.sees(message, "#toast")

    def sees(self, text, where="main"):
        self.expect(self.page.locator(where)).to_contain_text(text)


@pytest.fixture
def person(playwright):
    browser, expect = playwright
    with closing(browser.new_context(timezone_id="Asia/Tokyo", reduced_motion="reduce")) as context:
        yield (person := Person(context.new_page(), expect))
        assert person.faults == []


@pytest.fixture
def admin(person, site):
    person.go(site.url + "/login")
    person.log_in(site.password)
    person.sees("DAGs", "h1")
    return person
