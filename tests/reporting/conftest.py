import asyncio
from contextlib import contextmanager

import pytest


@contextmanager
def no_running_loop():
    """The window's tests leave Qt's loop running in this process, and Playwright refuses to start inside one."""
    running = asyncio._get_running_loop()
    asyncio._set_running_loop(None)
    try:
        yield
    finally:
        asyncio._set_running_loop(running)


@pytest.fixture
def browse(program, tmp_path):
    """Opens a page in Chromium. It must ask for nothing, and its script must not fail."""
    chromium, problems = program("chromium"), []
    from playwright.sync_api import sync_playwright

    with no_running_loop(), sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        page = browser.new_context(offline=True, has_touch=True).new_page()
        page.on("pageerror", lambda error: problems.append(error))
        page.on("console", lambda message: problems.append(message.text))
        page.on(
            "request",
            lambda request: (
                request.url.startswith("data:") or request.is_navigation_request() or problems.append(request.url)
            ),
        )
        yield lambda path: (page.goto(path.as_uri()), page)[1]
        browser.close()
    assert not problems
