import base64
import io

import numpy as np
import pytest
import torch
from PIL import Image

import kernelscope
from kernelscope.engine.saving import packing
from kernelscope.engine.verdict.judge import judge
from kernelscope.reporting.changes import Result
from kernelscope.reporting.page import as_html
from kernelscope.schema.case import Case
from kernelscope.schema.rules import Tolerance
from kernelscope.storage import run_file

pytestmark = pytest.mark.slow


@pytest.fixture
def opened(engines, tmp_path, browse):
    """Opens the page of a run that `save` writes."""

    def opened(save, notes=""):
        save(tmp_path / "a.ksrun")
        report = engines.open(str(tmp_path / "a.ksrun")).report
        (tmp_path / "a.html").write_text(as_html(engines.query_run, report, notes), "utf-8")
        return browse(tmp_path / "a.html")

    return opened


def tap_the_worst(page):
    """Taps the centre of the first map's ring, and returns the readout."""
    ring = page.locator(".worst").first
    ring.scroll_into_view_if_needed()
    box = ring.bounding_box()
    page.touchscreen.tap(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
    return page.locator("output").first.inner_text()


def pixels(page):
    source = page.locator(".cells img").first.evaluate("async image => (await image.decode(), image.currentSrc)")
    return np.asarray(Image.open(io.BytesIO(base64.b64decode(source.partition(",")[2]))))


def test_it_opens_with_every_candidate_and_a_lenient_pass_is_not_green(checked, opened):
    _, run = checked("lost_tail", preset="small", candidates=("fixed", "triton"))
    page = opened(lambda path: packing.write(path, judge(run, Tolerance(2, 0)), run))
    verdicts = page.locator("#overview .verdict")
    lenient = "PASS only under atol=2 rtol=0; the default rule fails it"
    assert verdicts.all_inner_texts() == [f"⚠ {lenient}", "✓ PASS under atol=2 rtol=0"]
    assert page.locator("#overview a").all_inner_texts() == ["triton", "fixed"]
    assert len(set(verdicts.evaluate_all("all => all.map(each => getComputedStyle(each).color)"))) == 2
    assert page.title() == f"{lenient}: lost_tail"
    assert page.get_by_text("these pairs only hide the error").count() == 1


def test_the_run_before_is_told_as_the_verdict_card_tells_it(engines, model, tmp_path, browse):
    def judged(body):
        path = model("return 2 * x", body, "torch.randn(B, H, T, D)", more="B, H, T, D = 2, 4, 24, 8")
        return engines.run(Case(path), Tolerance(0.01, 0))

    before = judged("y = 2 * x; y[:, 2:, 16:] = y[:, 2:, 16:].sin(); return y")
    html = as_html(engines.query_run, judged("return x + x"), before=Result(before, "ModelNew"))
    (tmp_path / "a.html").write_text(html, "utf-8")
    page = browse(tmp_path / "a.html")
    card = page.locator("#pair li").first
    assert card.locator(".verdict").inner_text() == "✗ FAIL under atol=0.01 rtol=0"
    assert card.locator("dd").first.inner_text().startswith("out, H 2–3, from T 16 on. The worst is out[B=")
    assert page.locator(".map").first.locator("i").all_inner_texts() == ["H", "T"]
    text = page.locator("body").inner_text()
    assert "other." not in text and "MindSpore AKG" in text and "this seed only" in text


@pytest.mark.parametrize(
    ("shape", "index"), [((3, 200, 500), (2, 101, 333)), ((1000,), (777,)), ((70, 9, 30), (66, 4, 21))]
)
def test_a_tap_on_the_ring_gives_both_values_of_the_worst_element(opened, shape, index):
    expected = torch.full(shape, 100.0)  # Its neighbours are larger, and so must not be what a cell reports.
    expected[index] = 3
    actual = expected.clone()
    actual[index] = -2.5
    page = opened(kernelscope.compare({"y": expected}, {"y": actual}).save)
    values = f"y{list(index)}: actual -2.5; reference 3"
    assert values in tap_the_worst(page) and page.locator(".marks").first.inner_text() == f"◯ The worst, {values}"


def test_the_first_bad_step_is_marked_on_named_axes_on_a_phone_in_the_dark(checked, opened):
    report, run = checked("drifting_state", preset="small")
    page = opened(lambda path: packing.write(path, report, run), "שלום, mask.\nHello.")
    check, light = report.judgements[0].worst_check(), pixels(page)
    page.set_viewport_size({"width": 360, "height": 740})
    page.emulate_media(color_scheme="dark")
    page.reload()
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(23, 26, 32)"
    assert pixels(page).mean() < light.mean()
    assert page.locator(".map").first.locator("i").all_inner_texts() == ["step", "channel"]
    assert tap_the_worst(page).startswith(
        "out[step={}, head={}, channel={}]: triton ".format(*check.metrics.worst_index)
    )
    plot, line = (page.locator(each).first.bounding_box() for each in (".curves", ".curves .first"))
    assert (line["x"] - plot["x"]) / plot["width"] * 47 == pytest.approx(check.first_step, abs=0.1)
    starts = page.locator("blockquote").evaluate(
        """note => [0, note.textContent.indexOf("Hello")].map(at => {
            const range = new Range();
            range.setStart(note.firstChild, at), range.setEnd(note.firstChild, at + 1);
            return range.getBoundingClientRect().x;
        })"""
    )
    assert starts[0] > 300 and starts[1] < 60


def test_a_sentence_stands_where_a_map_would_be_blank(opened):
    expected = {"same": torch.ones(4, 5), "loss": torch.tensor(2.0), "lost": torch.ones(4, 5)}
    page = opened(
        kernelscope.compare(
            expected, expected | {"loss": torch.tensor(3.0), "lost": torch.full((4, 5), torch.nan)}
        ).save
    )
    assert page.locator("figure").count() == 0
    assert page.locator(".no-map").all_inner_texts() == [
        "lost is evenly wrong, in 20 of 20 elements. One is lost[0, 0]: actual nan; reference 1.",
        "loss is one element. loss: actual 3; reference 2.",
        "same equals the reference in every element.",
    ]


@pytest.mark.parametrize("dtype", [torch.float32, torch.int64])
def test_a_map_that_is_wrong_throughout_shows_where_it_is_worse(opened, dtype):
    expected = torch.ones(30, 40, dtype=dtype)
    page = opened(kernelscope.compare(expected, expected + 1000 * torch.arange(1, 41).to(dtype)).save)
    green = pixels(page)[0, :, 1].astype(int)  # It falls from yellow to red.
    assert len(set(green)) > 30 and (np.diff(green) <= 0).all()
    assert "wrong throughout" in page.locator("figcaption").first.inner_text()


def test_a_run_that_was_cut_down_still_gives_the_worst_elements_values(opened, monkeypatch):
    monkeypatch.setattr(run_file, "WHOLE_UP_TO", 2**22)
    expected = torch.ones(1500, 1500)
    actual = expected.clone()
    actual[700, 900] = 5
    page = opened(kernelscope.compare({"y": expected}, {"y": actual}).save)
    assert "too large to save whole" in page.locator("body").inner_text()
    assert tap_the_worst(page).startswith("The worst nearby is y[700, 900]: actual 5; reference 1.")
