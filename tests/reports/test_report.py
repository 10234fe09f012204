"""The page, as a browser shows it."""

import csv
import re
import shutil

import numpy as np
import polars as pl
import pytest
from playwright.sync_api import sync_playwright
from pymatgen.core import Composition, Lattice, Structure

import screen
from featurize import InputError
from screen.predictions.schema import RELAXED_SCHEMA

MARKUP = '=1+1,"</script><!--<img src=x onerror="document.title=\'taken\'">'
THRESHOLD = 0.033
#: Pairs of labels that overlap, and those that are too small or leave their drawing or cell.
FAULTS = """() => {
  const faults = [];
  for (const figure of document.querySelectorAll("figure")) {
    const labels = [...figure.querySelectorAll("svg text, .cells b, .cells span")].map(element => {
      const range = new Range();
      range.selectNodeContents(element);
      const box = (element.closest("svg") ? element : range).getBoundingClientRect();
      return {text: element.textContent, box, room: element.closest("svg, .cells div").getBoundingClientRect()};
    }).filter(label => label.text && label.box.width);
    labels.forEach(({text, box, room}, index) => {
      if (Math.min(box.height, box.width * 4) < 11) faults.push(`${text} is too small`);
      if (box.left < room.left - 1 || box.right > room.right + 1) faults.push(`${text} sticks out`);
      for (const other of labels.slice(index + 1)) {
        const across = Math.min(box.right, other.box.right) - Math.max(box.left, other.box.left);
        const down = Math.min(box.bottom, other.box.bottom) - Math.max(box.top, other.box.top);
        if (across > 0.5 && down > 0.5) faults.push(`${text} overlaps ${other.text}`);
      }
    });
  }
  for (const element of document.querySelectorAll("html, .scroll, pre"))
    if (element.scrollWidth > element.clientWidth) faults.push(`${element.tagName} scrolls sideways`);
  return faults;
}"""
PLOTS_FIT = """() => [...document.querySelectorAll(".plotly-graph-div")].every(
  plot => Math.abs(plot.querySelector(".main-svg")?.getBoundingClientRect().width - plot.clientWidth) < 2)"""


@pytest.fixture(scope="module")
def rows(predictions, candidates):
    """Every other row counts as relaxed. One lies far below the hull, and two ids are awkward."""
    is_relaxed = pl.col("row") % 2 == 0
    dive = pl.when(pl.col("row") == 0).then(-1.5).otherwise(0.0)
    ids = predictions["material_id"].clone().scatter([0, 1], [MARKUP, "x" * 300])
    frame = predictions.with_columns(
        *(pl.lit(None).alias(name) for name in RELAXED_SCHEMA if name not in ("relaxed", "e_form_one_pass")),
        pl.col("e_form_pred", "e_above_hull_pred") + dive,
        material_id=ids,
        relaxed=is_relaxed,
        e_form_one_pass=pl.col("e_form_pred") + dive + 0.025,
        flags=pl.when(pl.col("row").is_in([3, 4, 5])).then(pl.lit("volume")).otherwise(pl.lit("")),
    )
    cells = (pl.when(is_relaxed).then(candidates[name]).alias(name) for name in ("lattice", "species", "frac_coords"))
    return frame.with_columns(cells).cast(RELAXED_SCHEMA)


@pytest.fixture(scope="module")
def opened():
    """Opens a file without a network. No page may raise an error, or ask for anything but itself."""
    if not (browser_path := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("needs Chromium on PATH")
    problems = []
    with sync_playwright() as playwright:
        context = playwright.chromium.launch(executable_path=browser_path).new_context(offline=True)

        def open_page(path):
            page = context.new_page()
            allowed = (path.as_uri(), "data:", "blob:")
            page.on("pageerror", lambda error: problems.append(error))
            page.on("request", lambda request: request.url.startswith(allowed) or problems.append(request.url))
            page.goto(path.as_uri())
            return page

        yield open_page
    assert not problems


@pytest.fixture(scope="module")
def full_page(opened, rows, tmp_path_factory):
    truth = rows[20:].select(
        "material_id", e_form=pl.col("e_form_pred") + 0.02, e_above_hull=pl.col("e_above_hull_pred") + 0.02
    )
    path = tmp_path_factory.mktemp("report") / "report.html"
    return opened(screen.report(rows, path, truth=truth, threshold=THRESHOLD))


@pytest.fixture
def page(full_page):
    yield full_page
    full_page.evaluate("() => { filters.reset(); filters.dispatchEvent(new Event('input')) }")


def column(page, name):
    place = page.locator(f"th[data-name={name}]").evaluate("heading => heading.cellIndex")
    return page.locator(f"#shortlist tr:not([hidden]) td:nth-child({place + 1})").all_text_contents()


def words(path):
    """A page's text, without its scripts and tags."""
    return re.sub(r"<[^>]*>", " ", path.read_text("utf-8").partition("</head>")[2].partition("<script id=")[0])


@pytest.mark.parametrize("width", [400, 1280, 1920])
def test_no_label_overlaps_and_nothing_scrolls_sideways(page, width):
    page.set_viewport_size({"width": width, "height": 900})
    page.wait_for_function(PLOTS_FIT)
    assert page.locator(".plotly-graph-div").count() == 4 and page.locator(".diagram").count() == 8
    assert page.evaluate(FAULTS) == []


def test_counts_agree_with_the_summary(page, rows):
    shown = rows.filter(flags="")
    hits = shown.filter(pl.col("e_above_hull_pred") <= THRESHOLD)
    assert len(hits) > (shown["e_above_hull_pred"] <= 0).sum()
    summary = page.locator("#summary").text_content()
    assert f"{len(hits)} of {len(shown)} unflagged rows, predicted at most 0.033 eV/atom above" in summary
    assert f"Shortlisted {len(column(page, 'rank'))}." in summary

    plot = page.locator(".histogram .plotly-graph-div")
    middles, heights, (low, high) = plot.evaluate("plot => [plot.data[0].x, plot.data[0].y, plot.layout.xaxis.range]")
    assert sum(heights) == len(shown) and np.sum(heights, where=np.less(middles, THRESHOLD)) == len(hits)
    assert low < shown["e_above_hull_pred"].min() < -1 and high > shown["e_above_hull_pred"].max()

    cells = page.locator(".cells div:not(.absent) > *").all_text_contents()
    printed = dict(zip(cells[::2], map(int, cells[1::2]), strict=True))
    present = {element.symbol for formula in shown["formula"] for element in Composition(formula)}
    assert printed == {symbol: sum(symbol in Composition(formula) for formula in hits["formula"]) for symbol in present}

    n_called = (rows[20:]["e_above_hull_pred"].round(3) <= THRESHOLD).sum()
    assert sum(map(int, page.locator(".confusion tr:nth-child(2) td").all_text_contents())) == n_called != len(hits)
    assert f"{n_called} are predicted stable here. The summary has {len(hits)} hits, because" in (
        page.locator("#two-counts").text_content()
    )
    assert f"{shown['relaxed'].sum()} relaxed rows. The two differ by 0.025" in page.locator(".relaxation").inner_text()


def test_every_star_has_its_formula(page):
    for diagram in page.locator(".diagram").all():
        stars = diagram.locator("polygon title").all_text_contents()
        assert stars and diagram.locator("text.candidate").all_text_contents() == stars
        assert len(set(stars)) == len(stars)


def test_the_shortlist_is_that_of_select_and_keeps_ids_as_text(page, rows):
    chosen = screen.select(rows, top=200)
    assert column(page, "material_id") == [name.replace("x" * 300, "x" * 119 + "…") for name in chosen["material_id"]]
    assert column(page, "known_formula") == ["yes" if known else "no" for known in chosen["known_formula"]]
    assert page.title() == "Screening report" and not page.locator("img").count()
    assert page.locator("#columns dt").all_text_contents() == page.locator("#shortlist th").all_text_contents()
    for descending in (False, True):
        page.locator("th[data-name=e_form_pred]").dispatch_event("click")
        shown = list(map(float, column(page, "e_form_pred")))
        assert len(shown) > 40 and shown == sorted(shown, reverse=descending)
    page.locator("th[data-name=rank]").dispatch_event("click")


def test_filters_choose_the_rows_and_their_pictures(page, rows):
    chosen = screen.select(rows, top=200).with_row_index("rank", 1)
    page.fill("[name=with]", "ti chalcogens")
    page.fill("[name=without]", "Ba, radioactive")
    held = [set(Composition(formula).as_dict()) for formula in chosen["formula"]]
    expected = chosen.filter(pl.Series([{"Ti", "O"} <= symbols and "Ba" not in symbols for symbols in held]))
    assert len(expected) > 2 and column(page, "formula") == expected["formula"].to_list()
    page.fill("[name=with]", "")
    page.fill("[name=without]", "Xx")
    assert not column(page, "rank") and "“xx” is not an element" in page.locator("#shown").text_content()
    page.fill("[name=without]", "")
    page.select_option("[name=known]", "new")
    page.select_option("[name=relaxed]", "yes")
    expected = chosen.filter("relaxed", known_formula=False)
    assert len(expected) and column(page, "rank") == expected["rank"].cast(pl.String).to_list()
    captions = [f"{rank}. {formula}" for rank, formula in expected[:8].select("rank", "formula").iter_rows()]
    assert page.locator("#gallery figure:visible b").all_text_contents() == captions


@pytest.mark.parametrize("choice", ["yes", "no"])
def test_the_saved_rows_are_safe_in_a_spreadsheet_and_select_takes_them(page, rows, choice, tmp_path):
    page.select_option("[name=relaxed]", choice)
    with page.expect_download() as download:
        page.locator("#save").dispatch_event("click")
    download.value.save_as(saved := tmp_path / "saved.csv")
    with saved.open(newline="", encoding="utf-8") as file:
        ids = [row["material_id"] for row in csv.DictReader(file)]
    expected = screen.select(rows, top=200).filter(relaxed=choice == "yes")
    assert ids == [name.replace(MARKUP, f"'{MARKUP}") for name in expected["material_id"]]
    assert ("'" + MARKUP if choice == "yes" else "x" * 300) in ids
    names = ["material_id", "e_form_pred", "frac_coords", "decomposes_to"]
    assert screen.select(saved).select(names).equals(expected.select(names))


def test_crowded_hulls_name_every_phase(opened, tmp_path):
    formulas = [f"{start}{n}O{n + 4}" for start in ("V", "Ti", "Ba2Ti", "Li2Mn", "Cs2Mo", "Na2P") for n in range(3, 8)]
    run = pl.DataFrame({"material_id": formulas, "formula": formulas, "e_form_pred": -2.5, "e_form_std": 0.05})
    page = opened(screen.report(run, tmp_path / "crowded.html", hull="embedded", energy_scale="mp2020"))
    page.set_viewport_size({"width": 400, "height": 900})
    page.wait_for_function(PLOTS_FIT)
    assert page.evaluate(FAULTS) == [] and page.locator(".diagram polygon").count() == len(formulas)
    for diagram in page.locator(".diagram").all():
        left_out = diagram.locator("figcaption").text_content().partition("No room to label")[2]
        named = {*diagram.locator("text").all_text_contents(), *re.split("[,; ]+", left_out)}
        assert set(diagram.locator("title").all_text_contents()) <= named


def test_a_run_of_one_row_has_whole_sentences_and_clear_labels(opened, rows, tmp_path):
    truth = rows[:1].select("material_id", e_form="e_form_pred", e_above_hull="e_above_hull_pred")
    page = opened(screen.report(rows[:1], tmp_path / "one.html", truth=truth))
    page.wait_for_function(PLOTS_FIT)
    shown = page.locator("body").inner_text()
    assert "1 of 1 unflagged row," in shown and "1 was relaxed" in shown
    assert not re.search(r"\b1 (\w+ )?(rows|hits|are|were)\b|\bnan\b", shown) and page.evaluate(FAULTS) == []


def test_a_run_with_nothing_to_show_says_why_and_has_no_axes(rows, tmp_path):
    failed = rows[:2].with_columns(e_form_pred=None, e_above_hull_pred=None, status=pl.lit("unreadable"))
    runs = {"The run has no rows.": rows[:0], "Every prediction is flagged": rows[3:6], "No row has a predic": failed}
    for reason, run in runs.items():
        path = screen.report(run, tmp_path / "report.html")
        assert reason in words(path) and "<figure" not in path.read_text("utf-8") and ": ." not in words(path)


def test_a_report_needs_no_hull(candidates, tmp_path):
    run = screen.run(candidates[:3], model="expt", hull="none")
    shown = words(screen.report(run, tmp_path / "a.html", include_flagged=True))
    assert "Predicted formation energy" in shown and "3 outside_finetune_domain" in shown and "Hits" not in shown


def test_a_row_with_a_dft_result_stays_off(predictions, tmp_path):
    done = screen.select(predictions, top=1)
    results = done.select("material_id", "formula", e_form="e_form_pred")
    shown = words(screen.report(predictions, tmp_path / "a.html", hull=["embedded", results], hull_scale="mp2020"))
    assert "DFT result in the hull: 1." in shown and f" {done['material_id'][0]} " not in shown


def test_a_picture_shows_the_conventional_cell_of_the_screened_structure(tmp_path):
    rock_salt = Structure.from_spacegroup("Fm-3m", Lattice.cubic(5.6), ["Na", "Cl"], [[0, 0, 0], [0.5, 0, 0]])
    rock_salt.get_primitive_structure().to(given := tmp_path / "NaCl.cif")
    run = screen.run(given)
    assert "For pictures of the crystals, give structures=" in words(screen.report(run, tmp_path / "a.html"))
    page = screen.report(run, tmp_path / "a.html", structures=given).read_text("utf-8")
    picture = page.partition('<div id="gallery">')[2].partition("</svg>")[0]
    assert picture.count("<circle") == 27 and picture.count('class="bond"') == 54 and ">225<" in page
    with pytest.raises(InputError, match="is also an input"):
        screen.report(run, given, structures=given)
