import pytest_asyncio

from support.programs import require


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def browser():
    from playwright.async_api import async_playwright

    path = require("chromium")
    async with async_playwright() as playwright:
        yield await playwright.chromium.launch(executable_path=path)
