"""The viewer in Chromium, on a real fleet: each kind of run while it goes, and once it has ended.

Links are followed with the keyboard alone. With SCREENSHOTS=DIR, each page is also saved there.
"""

import os
import shutil
import signal
from pathlib import Path

import pytest
import tomli_w
from playwright.sync_api import expect, sync_playwright

from tests.support import corridor
from tests.support.lab import Lab, items
from tests.support.searching import JUDGE, Workshop
from tests.support.stored import StoredRun, entry
from tests.support.viewing import url_of
from tests.support.waiting import PATIENCE_SECONDS

WIDE, NARROW = {"width": 1280, "height": 800}, {"width": 375, "height": 700}
HELD_POLICY = """
import os, time

def walk(observation, until):
    while not os.path.exists(until):
        time.sleep(0.02)
    return [0.25]
"""
expect.set_options(timeout=PATIENCE_SECONDS * 1000)


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    lab = Lab(tmp_path_factory.mktemp("view"))
    del lab.environment["EXPLORE_CLUSTER_LEASE_SECONDS"]
    try:
        lab.use_server()
        queues = [f"--queue={name}" for name in ("default", "scorer", "robot")]
        lab.start_node("bench", "--accept-code", *queues, slots=1, allow=None)
        yield lab
    finally:
        lab.close()


@pytest.fixture(scope="module")
def origin(lab):
    return url_of(lab.start("view", "--port", 0))


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def page(browser, origin):
    """It must meet no error of a script, and ask for nothing from elsewhere."""
    page, faults = browser.new_page(viewport=WIDE, base_url=origin), []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda m: "Security Policy" in m.text and faults.append(m.text))
    ours = "http://127.0.0.1:", "data:"
    page.on("request", lambda r: r.url.startswith(ours) or faults.append(r.url))
    yield page
    page.close()
    assert faults == []


def tab_to(page, target):
    expect(target).to_be_visible()
    for _ in range(200):
        if target.evaluate("element => element === document.activeElement"):
            return
        page.keyboard.press("Tab")
    raise AssertionError(f"the Tab key does not reach {target}")


def follow(page, name):
    tab_to(page, page.get_by_role("link", name=name, exact=True).first)
    with page.expect_navigation():
        page.keyboard.press("Enter")


def look(page, name):
    """The page fits a phone as well as a desk."""
    for size in (NARROW, WIDE):
        page.set_viewport_size(size)
        assert page.evaluate("document.documentElement.scrollWidth") <= size["width"], name
        if folder := os.environ.get("SCREENSHOTS"):
            page.screenshot(path=Path(folder) / f"{name}-{size['width']}.png", full_page=True)


def sees(page, text, within="body"):
    expect(page.locator(within)).to_contain_text(text)


def ends_without_a_reload(page, run, release):
    page.evaluate("window.isSameDocument = true")
    release()
    run.finish()
    sees(page, "passed", "header dl")
    expect(page.locator("#now")).to_have_count(0)
    expect(page.locator("body")).not_to_have_attribute("data-live", "")
    assert page.evaluate("window.isSameDocument")


def test_arms_from_a_live_curve_to_a_finding_and_its_record(lab, page):
    held = {"item_id": "held", "family": "slow", "gate": "go", "gate_epoch": 2}
    seeds = [*items(28, family="plain"), {"item_id": "bad", "family": "odd", "do": "raise"}, held]
    lab.experiment(seeds, name="hunt", arm={"max_epochs": 2})
    page.goto("/")
    run = lab.start_run(run_dir="hunt")

    follow(page, "hunt")
    sees(page, "1/1 slots busy", "#now")
    curve = page.locator("#novelty svg").first
    before = curve.inner_html()
    look(page, "arms-live")
    follow(page, "Fleet")
    sees(page, "bench", "#now")
    look(page, "fleet")
    page.go_back()
    tab_to(page, page.locator("#findings summary").first)
    page.keyboard.press("Enter")
    ends_without_a_reload(page, run, lambda: lab.trace.open_gate("go"))

    assert curve.inner_html() != before
    assert page.evaluate("document.activeElement.parentElement.open")
    follow(page, "ValueError: it went wrong")
    look(page, "finding")
    follow(page, "main/0/1/28")
    sees(page, '"do": "raise"', "#record")
    sees(page, "scripted.py", "#traceback")
    look(page, "record")
    follow(page, "Findings")
    look(page, "findings")
    follow(page, "Records")
    look(page, "records")
    follow(page, "Next")
    sees(page, "51 to 60")
    tab_to(page, page.get_by_label("Family"))
    page.keyboard.type("odd")
    tab_to(page, page.get_by_role("button"))
    page.keyboard.press("Enter")
    sees(page, "2 of 60 rows match")


def test_a_search_from_its_live_spend_to_a_candidates_diff_and_prompt(lab, page):
    hold = lab.write("hold", "")
    shop = Workshop(lab.folder)
    shop.write("judge.py", JUDGE.replace('options.get("hold", "")', repr(str(hold))))
    shop.experiment("1", "2", name="climb")
    run = lab.start("optimize", "optimize.toml", "--run-dir", "climb")
    page.goto("/")

    follow(page, "climb")
    sees(page, "1/1 slots busy", "#now")
    look(page, "search-live")
    ends_without_a_reload(page, run, hold.unlink)

    sees(page, "proposal", "#spend")
    follow(page, "candidate-0002")
    expect(page.locator("#diff .added")).to_have_text("+2")
    sees(page, "FILE: main.py", "#prompt")
    look(page, "candidate")
    follow(page, "search/0")
    sees(page, "gave 2", "#feedback")
    look(page, "cell")
    follow(page, "Candidates")
    sees(page, "3 rows")
    look(page, "candidates")


def test_episodes_from_a_growing_list_to_a_video_that_plays(lab, page):
    shutil.copy(corridor.__file__, lab.folder)
    lab.write("held.py", HELD_POLICY)
    slow = {"plugin": "held:walk", "options": {"until": str(lab.folder / "walk")}}
    fields = {"name": "walks", "tasks": [corridor.TASK], "seeds": [0], "videos": "all"}
    fields["policies"] = {"good": {"plugin": "corridor:walk"}, "slow": slow}
    lab.write("episodes.toml", tomli_w.dumps(fields | {"robot": {"driver": "gymnasium"}}))
    run = lab.start("episodes", "episodes.toml", "--run-dir", "walks")
    page.goto("/")

    follow(page, "walks")
    sees(page, "1/1 slots busy", "#now")
    look(page, "episodes-live")
    follow(page, "Episodes")
    tab_to(page, page.get_by_label("Search"))
    page.keyboard.type("good")
    lab.write("walk", "")
    run.finish()

    sees(page, "2 rows")
    expect(page.get_by_label("Search")).to_have_value("good")
    look(page, "episodes")
    follow(page, f"{corridor.TASK}/0/good")
    tab_to(page, video := page.locator("video"))
    page.keyboard.press("Space")
    expect(video).to_have_js_property("readyState", 4)
    expect(video).to_have_js_property("paused", False)
    look(page, "episode")
    follow(page, "Runs")
    look(page, "runs")


def test_an_artifacts_script_does_not_run(lab, page):
    run = StoredRun(lab.folder / "kept", {"a": {}})
    run.add("a", 0, [[entry(artifacts={"page": "artifacts/page.html"})]])
    lab.write("kept/artifacts/page.html", "<script>window.ran = true</script>")
    page.goto("/runs/kept/records?id=a/0/1/0")

    follow(page, "page")

    assert "<script>" in page.inner_text("body")
    assert page.evaluate("window.ran") is None


def test_a_page_says_when_its_viewer_has_gone(lab, page):
    viewer = lab.start("view", "--port", 0)
    page.goto(url_of(viewer))

    viewer.signal(signal.SIGINT)
    viewer.finish(130)

    expect(page.get_by_role("alert")).to_contain_text("no longer kept up to date")
