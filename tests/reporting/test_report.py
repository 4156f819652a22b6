"""Tests of the HTML report in a browser, and of its LaTeX tables and methods paragraph."""

import io
import re
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
from helpers import Level, run_short_fit, simulate_measurements
from playwright.sync_api import sync_playwright

import bayes_models as bm
from bayes_models.table import Table

MARKUP_LABELS = ["<script>alert(1)</script>", "=1+1", r"\input{x} & 5%_$a$", "[a] ω"]
PHONE_VIEWPORT = {"width": 360, "height": 740}


def require_program(name):
    return shutil.which(name) or pytest.skip(f"{name} is not installed")


@pytest.fixture(scope="module")
def eight_groups():
    names = [*MARKUP_LABELS, *"efgh"]
    labels = pd.Categorical(names, names).repeat(3)
    data = simulate_measurements(np.arange(24) // 3, 20, age_group=labels)
    return run_short_fit(
        Level(), data.without(pd.DataFrame({"reason": "asleep"}, [5])), "age_group"
    )


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=require_program("chromium"))


@pytest.fixture(scope="module")
def reports(hybrid, model_free, eight_groups, tmp_path_factory):
    directory = tmp_path_factory.mktemp("reports")
    return {
        "comparison": bm.report(
            {"model-free": model_free, "hybrid": hybrid}, directory / "two.html", robustness=False
        ),
        "eight groups": eight_groups.report(directory / "eight.html"),
    }


@pytest.fixture
def report_opener(browser, reports):
    """Yield a function that opens a report, then assert that it made no request or log entry."""
    page = browser.new_page(viewport=PHONE_VIEWPORT)
    events = []

    def open_report(name):
        def record_request(request):
            if request.url != reports[name].as_uri():
                events.append(request.url)

        page.on("request", record_request)
        for event_type in ("console", "pageerror", "dialog"):
            page.on(event_type, lambda event: events.append(str(event)))
        page.goto(reports[name].as_uri())
        page.evaluate("document.querySelectorAll('details').forEach(x => x.open = true)")
        return page

    yield open_report
    page.close()
    assert not events


@pytest.mark.parametrize(("name", "figure_count"), [("comparison", 7), ("eight groups", 2)])
def test_report_at_phone_width_renders_figures_without_overflow(report_opener, name, figure_count):
    page = report_opener(name)
    is_rendered = page.locator("img").evaluate_all(
        """images => images.map(image => {
            const context = new OffscreenCanvas(200, 200).getContext("2d");
            context.drawImage(image, 0, 0, 200, 200);
            const dark = context.getImageData(0, 0, 200, 200).data.filter(x => x < 200).length;
            return image.naturalWidth > 0 && image.clientWidth >= 290 && dark > 1000 && !!image.alt;
        })"""
    )
    assert is_rendered == [True] * figure_count
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE_VIEWPORT["width"]


def test_report_of_two_fits_starts_with_best_fits_contrast(report_opener, hybrid):
    page = report_opener("comparison")
    headings = page.locator("h2").all_inner_texts()
    assert headings == ["The answer", "Can it be trusted?", "Data and exclusions", "Methods"]
    assert page.locator("h3").first.inner_text().startswith("hybrid")
    first_sentence = page.locator("li").first.inner_text().replace("−", "-")
    expected = hybrid.contrast("omega").iloc[0, :3]
    actual = np.array(re.findall(r"-?\d\.\d+", first_sentence), float)
    np.testing.assert_allclose(actual, expected, 5e-3)
    assert "model-free: NOT CONVERGED" in page.locator(".warning").first.inner_text()
    assert "results move with the priors" in page.inner_text("body")
    assert page.locator("tr").count() < len(hybrid.data.trials) / 5


def test_report_marks_only_intervals_that_exclude_zero(report_opener, hybrid):
    page = report_opener("comparison")
    weights = (
        page.locator(".marked")
        .first.locator("tbody td:nth-of-type(2)")
        .evaluate_all("cells => cells.map(cell => getComputedStyle(cell).fontWeight)")
    )
    contrasts = hybrid.compute_contrasts()
    excludes_zero = contrasts["lower"] * contrasts["upper"] > 0
    assert 0 < excludes_zero.sum() < len(contrasts)
    assert weights == list(np.where(excludes_zero, "600", "400"))


def test_report_with_markup_labels_escapes_them_and_lists_exclusions(report_opener):
    page = report_opener("eight groups")
    assert page.locator("script").count() == 0
    for label in MARKUP_LABELS:
        assert label in page.locator("th").all_inner_texts()
        assert label in page.locator(".methods").inner_text()
    assert "Excluded 1 person (asleep): 5." in page.inner_text("body")
    assert "Nobody was excluded" not in page.inner_text("body")


def test_report_download_links_give_valid_csv_and_latex(browser, reports, eight_groups, tmp_path):
    page = browser.new_page()
    page.goto(reports["eight groups"].as_uri())
    page.get_by_text("Contrasts", exact=True).click()
    with page.expect_download() as download:
        page.locator("a[download='contrasts.csv']").click()
    saved = pd.read_csv(download.value.path()).query("parameter == 'level'")
    np.testing.assert_allclose(saved["mean"], eight_groups.contrast("level")["mean"])
    assert saved["contrast"].iloc[0].startswith("'=1+1")

    payload_script = "links => links.map(link => link.href.split(',')[1])"
    payloads = page.locator("a[download$='.tex']").evaluate_all(payload_script)
    assert len(payloads) == 8
    assert "NOT CONVERGED" in compile_latex(
        [page.evaluate(BASE64_DECODE_SCRIPT, payload) for payload in payloads], tmp_path
    )


BASE64_DECODE_SCRIPT = (
    "x => new TextDecoder().decode(Uint8Array.from(atob(x), c => c.charCodeAt(0)))"
)


def compile_latex(tables, directory):
    """Compile `tables` in `directory`, and return the text of the pages from TeX's log."""
    preamble = r"\documentclass{article}\usepackage{booktabs}\showoutput\begin{document}"
    (directory / "a.tex").write_text("\n".join([preamble, *tables, r"\end{document}"]), "utf-8")
    command = [require_program("pdflatex"), "-halt-on-error", "-interaction=batchmode", "a.tex"]
    subprocess.run(command, cwd=directory, check=True, capture_output=True)
    log = (directory / "a.log").read_text("latin-1")
    characters = re.findall(r"^\.+\\(?:OT1|OML|OMS|TS1)\S+ (\S)|^\.+\\glue \d", log, re.MULTILINE)
    return "".join(character or " " for character in characters)


def test_to_latex_special_characters_are_escaped_and_compile(hybrid, tmp_path):
    table = Table({"a_b": [-0.12345, np.nan], "#": ["50% ~^", "*"]}, ["[x]", "β₁ × 2"])
    text = table.rename_axis("first_column").add_notes("Under ±1 & so on.").to_latex()
    assert r"{[}x] & $-$0.123 & 50\% \textasciitilde{}\textasciicircum{} \\" in text
    assert r"$\beta$$_1$ $\times$ 2 &  & {*} \\" in text
    assert "[x]" in compile_latex(
        [text, hybrid.priors.to_latex(), hybrid.check().to_latex()], tmp_path
    )
    table.to_latex(tmp_path / "table.tex", columns=["a_b"], caption="Mine")
    table.to_latex(stream := io.StringIO(), columns=["a_b"], caption="Mine")
    assert (tmp_path / "table.tex").read_text("utf-8") == stream.getvalue()
    assert r"\caption{Mine}" in stream.getvalue()
    assert "#" not in stream.getvalue()


def test_methods_with_custom_settings_reports_each_setting(study, hybrid):
    model = bm.models.TwoStepHybrid(fixed={"lam": 1})
    options = {"priors": {"omega": bm.Prior(0.5, 0.25)}, "effects": {"alpha": "age_group"}}
    text = run_short_fit(model, study, "age_group", seed=7, **options).methods()
    for expected in [
        "2,880 trials of the two_step task from 24 simulated people (younger: 12; older: 12)",
        "(after Daw, Gershman, Seymour, Dayan & Dolan, 2011)",
        "lam was fixed at 1",
        "logit for alpha and omega; log for beta1 and beta2; identity for stickiness",
        "Normal(0.5, 0.25) for omega",
        "alpha ~ age_group",
        "2 chains of 30 draws after 30 of warm-up, with a target acceptance of 0.8 and the seed 7",
        "DID NOT CONVERGE",
        "\nDaw, Gershman",
        "\nHoffman & Gelman (2014)",
    ]:
        assert expected in text
    assert "Kallioinen" not in text
    assert "DID NOT" not in hybrid.methods()
