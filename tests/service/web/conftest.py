"""A real Chromium. Any error in a page, and any request that leaves the machine, fails the test."""

import os
import shutil
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.servers import PATIENCE, server  # noqa: F401
from tests.user_files import example  # noqa: F401


@pytest.fixture(scope="module")
def browser():
    path = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if not path:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("There is no chromium on PATH.")
    expect.set_options(timeout=PATIENCE * 1000)
    with sync_playwright() as playwright:
        started = playwright.chromium.launch(executable_path=path, timeout=PATIENCE * 1000)
        yield started
        started.close()


@pytest.fixture
def provoked():
    """Texts of the console errors that a test expects: Chromium logs every refused request."""
    return []


@pytest.fixture
def page(browser, provoked):
    context = browser.new_context()
    context.set_default_timeout(PATIENCE * 1000)
    opened, faults, hosts = context.new_page(), [], set()
    opened.on("console", lambda message: message.type == "error" and faults.append(message.text))
    opened.on("pageerror", lambda error: faults.append(str(error)))
    opened.on("request", lambda request: hosts.add(urlsplit(request.url.removeprefix("blob:")).hostname))
    yield opened
    context.close()
    assert [fault for fault in faults if not any(text in fault for text in provoked)] == []
    assert hosts == {"127.0.0.1"}
