import shutil
import signal

import pytest
from playwright.sync_api import expect, sync_playwright
from support import STAY_ON_LOOPBACK, finish, start, survivors, wait_until


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on PATH")
def test_the_link_opens_on_the_trials_from_the_best_and_a_second_compares_them(searched, tmp_path):
    server = start(["ui", searched[0] / "study"], tmp_path)
    try:
        link = server.stdout.readline().strip()
        assert link.startswith("http://127.0.0.1:")
        with sync_playwright() as playwright:
            browser = playwright.chromium.launch(
                executable_path=shutil.which("chromium"), args=STAY_ON_LOOPBACK
            )
            page = browser.new_page(viewport={"width": 1600, "height": 1400})
            page.goto(link)
            expect(page.locator(".ag-pinned-left-cols-container a")).to_have_count(
                11, timeout=60000
            )
            expect(page.get_by_role("columnheader", name="radius").first).to_be_visible()
            cells = page.locator('.ag-cell[col-id*="best_score"]')
            shown = cells.evaluate_all(
                "cells => cells.map(c => [+c.parentNode.getAttribute('row-index'), c.innerText])"
            )
            scores = [float(text) for _, text in sorted(shown)]
            assert (len(scores), scores) == (11, sorted(scores, reverse=True))
            page = browser.new_page(viewport={"width": 1600, "height": 1400})
            page.goto(server.stderr.readline().removeprefix("The trials compared: ").strip())
            curves = page.locator(".js-plotly-plot").first.locator(".scatterlayer .js-line")
            expect(page.locator(".js-plotly-plot")).to_have_count(1, timeout=60000)
            expect(page.locator(".parcoords .label", has_text="beta")).to_be_visible(timeout=60000)
            expect(curves).to_have_count(2 * 11, timeout=60000)  # each run, raw and smoothed
    finally:
        server.send_signal(signal.SIGINT)
        done = finish(server)
    assert done.returncode == 130
    assert wait_until(lambda: not survivors(tmp_path), seconds=10)
