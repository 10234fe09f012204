import shutil

import polars as pl
import pytest
from playwright.sync_api import sync_playwright

import screen

HOSTILE = "</script><img src=x onerror=\"document.title='taken'\">"


def test_the_page_draws_sorts_and_keeps_ids_as_text(predictions, tmp_path):
    if not (browser_path := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("needs Chromium on PATH")
    rows = predictions.with_columns(pl.col("material_id") + HOSTILE)
    truth = rows.select(
        "material_id", e_form=pl.col("e_form_pred") + 0.02, e_above_hull=pl.col("e_above_hull_pred") + 0.02
    )
    path, problems = screen.report(rows, tmp_path / "report.html", truth=truth), []
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=browser_path).new_context(offline=True).new_page()
        page.on("pageerror", lambda error: problems.append(error))
        page.on(
            "request",
            lambda request: (
                request.url == path.as_uri() or request.url.startswith("data:") or problems.append(request.url)
            ),
        )
        page.goto(path.as_uri())
        page.wait_for_function("document.querySelectorAll('.gtitle').length == 13")
        titles = " ".join(page.locator(".gtitle").all_text_contents())
        assert all(
            word in titles for word in ("distance to the hull", "Hits by element", "Parity", "Confusion", "DFT runs")
        )
        assert page.locator(".ternarylayer .ternary").count() == 4
        assert page.locator("#shortlist td").nth(1).text_content().endswith(HOSTILE)
        for descending in (False, True):
            page.get_by_role("button", name="e_form_pred").click()
            shown = list(map(float, page.locator("#shortlist td:nth-child(4)").all_text_contents()))
            assert len(shown) > 40 and shown == sorted(shown, reverse=descending)
        assert page.title() == "Screening report" and not problems


def test_a_report_needs_neither_a_hull_nor_a_shortlist(candidates, tmp_path):
    page = screen.report(screen.run(candidates[:3], model="expt", hull="none"), tmp_path / "a.html").read_text()
    assert "Predicted formation energy" in page and "3 outside_finetune_domain" in page
