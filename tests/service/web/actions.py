"""What a user does on the page."""

import re

from playwright.sync_api import expect


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def region(page, name):
    return page.get_by_role("region", name=name, exact=True)


def choose_model(page, server, model):
    page.goto(server.url)
    page.get_by_label("Choose a model").set_input_files(model)
    expect(button(page, "Compile")).to_be_enabled()


def drop(page, zone, *paths):
    """Files and folders, dragged from the desktop to the drop zone within `zone`."""
    (target := zone.locator(".drop")).scroll_into_view_if_needed()
    box, session = target.bounding_box(), page.context.new_cdp_session(page)
    data = {"items": [], "files": list(map(str, paths)), "dragOperationsMask": 1}
    for kind in ("dragEnter", "dragOver", "drop"):
        session.send("Input.dispatchDragEvent", {"type": kind, "x": box["x"] + 8, "y": box["y"] + 8, "data": data})


def option(page, name):
    """Its field, with the options unfolded."""
    if not (field := page.get_by_label(name, exact=True)).is_visible():
        page.get_by_text("Options", exact=True).click()
    return field


def shown_job(page, server):
    page.wait_for_url(re.compile("#/jobs/"))
    return server.http.get("/v1/jobs/" + re.search(r"#/jobs/(\w+)", page.url)[1]).json()


def compiled_job(page, server):
    expect(region(page, "Verdict")).to_be_visible()
    return shown_job(page, server)


def saved(page, name):
    with page.expect_download() as started:
        button(page, name).click()
    return started.value


def open_tab(page, name):
    page.get_by_role("link", name=name, exact=True).click()
    expect(page.get_by_role("link", name=name, exact=True)).to_have_attribute("aria-current", "page")


def sign_in(page, token, remember=False):
    page.get_by_label("Remember me").set_checked(remember)
    page.get_by_label("Token").fill(token)
    page.keyboard.press("Enter")
