"""A real Chromium. Any error in a page, and any request that leaves the machine, fails the test."""

import os
import shutil
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.servers import PATIENCE, server  # noqa: F401
from tests.user_files import example  # noqa: F401


def program(*names):
    path = next(filter(None, map(shutil.which, names)), None)
    if not path:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"There is no {names[0]} on PATH.")
    return path


@pytest.fixture(scope="module")
def nginx():
    return program("nginx")


@pytest.fixture(scope="module")
def browser():
    path = program("chromium", "chromium-browser", "google-chrome")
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
    context = browser.new_context(ignore_https_errors=True, timezone_id="UTC")
    context.set_default_timeout(PATIENCE * 1000)
    opened, faults, hosts = context.new_page(), [], set()
    context.on("console", lambda message: message.type == "error" and faults.append(message.text))
    context.on("weberror", lambda failure: faults.append(str(failure.error)))
    context.on("request", lambda request: hosts.add(urlsplit(request.url.removeprefix("blob:")).hostname))
    yield opened
    context.close()
    assert [fault for fault in faults if not any(text in fault for text in provoked)] == []
    assert hosts - {None} == {"127.0.0.1"}
