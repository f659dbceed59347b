"""The report and the status page in a real browser. With pytest's --basetemp, the screenshots are easy to find."""

import contextlib
import itertools
import shutil
import sqlite3
import subprocess
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

from tests.support.browser import new_page
from tests.support.lab import kube
from tests.support.lab.aws import error_reply
from tests.support.lab.lab import CLUSTERMAN

EXAMPLES = Path(__file__).parents[1] / "examples"
HOSTILE = "<img src=x onerror=alert(1)>'><!--<script>"
DEMAND = (
    *("--demand", EXAMPLES / "demand.csv", "--end-time", "2026-03-03T12:00:00Z"),
    *("--set", "autoscale_signal.period_minutes=5"),
)
# The height on the screen of the smallest text in a chart, and the brightness of the page and of its text.
MEASURE = """() => {
  const heights = [...document.querySelectorAll("svg text")].map(text => text.getBoundingClientRect().height);
  const brightness = name => Number(getComputedStyle(document.body)[name].match(/\\d+/)[0]);
  return [Math.min(...heights.filter(Boolean)), brightness("backgroundColor"), brightness("color")];
}"""


@pytest.fixture(scope="module")
def browser_page():
    with sync_playwright() as playwright:
        page = new_page(playwright)
        page.errors, page.requests = [], []
        page.on("pageerror", lambda error: page.errors.append(error))
        page.on("request", lambda request: page.requests.append(request.url))
        yield page


@pytest.fixture
def page(browser_page):
    browser_page.set_viewport_size({"width": 1140, "height": 800})
    browser_page.requests.clear()
    yield browser_page
    assert browser_page.errors == []


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    hostile = shutil.copy(EXAMPLES / "pools/lean.yaml", folder / f"{HOSTILE}.yaml")
    pools = "--pool-config", hostile, "--pool-config", EXAMPLES / "pools/spot.yaml"
    limit = "--set", "scaling_limits.max_capacity=85"
    command = CLUSTERMAN, "simulate", *DEMAND, *pools, *limit, "--report", folder / "report.html"
    subprocess.run(command, check=True, capture_output=True)
    return (folder / "report.html").as_uri()


def check_readable(page, folder):
    for width, theme in itertools.product((1140, 390), ("light", "dark")):
        page.set_viewport_size({"width": width, "height": 800})
        page.emulate_media(color_scheme=theme)
        page.screenshot(path=folder / f"{width}-{theme}.png", full_page=True)
        smallest, background, ink = page.evaluate(MEASURE)
        assert smallest >= 11
        assert (background < ink) == (theme == "dark")
        assert page.evaluate("document.documentElement.scrollWidth") == width


def hours_shown(page):
    """By the first chart, of the 36 that were simulated."""
    return 36 * float(page.locator(".plot").first.get_attribute("viewBox").split()[2]) / 100_000


def test_the_report_draws_offline_everywhere_and_keeps_names_as_text(page, report, tmp_path):
    page.goto(report)
    assert page.locator("#results th").all_inner_texts() == ["", HOSTILE, "spot"]
    assert page.locator("img").count() == 0
    assert len(page.requests) == 1
    check_readable(page, tmp_path)


def test_the_pointer_finds_a_shortfall_and_zooms(page, report, tmp_path):
    page.goto(report)
    page.locator("#cpus-0").scroll_into_view_if_needed()
    flag = page.locator("#cpus-0 .flag").evaluate("flag => flag.getBoundingClientRect().toJSON()")
    page.mouse.move(flag["x"] - 3, flag["y"] + 60)  # near it is enough
    assert " short" in page.inner_text("#tip")
    page.mouse.down()
    page.mouse.move(
        flag["x"] - 3 + page.locator("#cpus-0 [tabindex]").evaluate("svg => svg.clientWidth") / 9, flag["y"] + 60
    )
    page.mouse.up()
    assert hours_shown(page) == pytest.approx(4, abs=0.1)

    page.locator("#shortfalls tr", has_text="max_capacity").first.get_by_role("button").click()
    assert "max_capacity is 85" in page.inner_text("#tip")
    page.screenshot(path=tmp_path / "zoomed.png")
    page.get_by_label("Show all").first.click()
    assert hours_shown(page) == 36


def test_the_keyboard_reaches_the_tooltips_and_zooms(page, report):
    page.goto(report)
    page.locator("#cpus-0 button").last.focus()
    page.keyboard.press("Tab")
    assert page.inner_text("#tip").startswith("At 2026-03-02 00:00 UTC")
    page.keyboard.press("ArrowDown")
    assert " short" in page.inner_text("#tip")
    page.keyboard.press("+")
    assert hours_shown(page) == pytest.approx(12)
    page.locator(".maps [tabindex]").first.focus()
    for key in ("ArrowRight", "ArrowDown"):
        page.keyboard.press(key)
    assert page.inner_text("#tip").startswith("2026-03-03, 01:00 to 02:00")
    page.keyboard.press("Escape")
    assert page.is_hidden("#tip")


def test_the_report_of_tune_says_what_the_terminal_says(page, tmp_path):
    rows = (f"{3600 * hour + 1_767_225_600},{cpus}\n" for hour, cpus in enumerate((40, 42, 44, 42, 40, 160, 160)))
    (tmp_path / "d.csv").write_text("time,cpus\n" + "".join(rows))
    command = CLUSTERMAN, "tune", "--demand", tmp_path / "d.csv", "--node", "cpus=8,price=0.4", *DEMAND[4:]
    printed = subprocess.run((*command, "--report", tmp_path / "r.html"), check=True, capture_output=True, text=True)
    page.goto((tmp_path / "r.html").as_uri())
    shown = [page.inner_text(selector).strip() for selector in (".lead", ".banner.bad", "pre")]
    assert "than today's settings cost" in shown[0]
    assert "misses the goal of 0.100%" in shown[1]
    assert "setpoint:" in shown[2]
    assert [text in printed.stdout for text in shown] == [True] * 3
    check_readable(page, tmp_path)


def test_the_status_page_while_a_node_drains_and_aws_and_the_store_refuse(lab, page, tmp_path):
    staying, leaving = lab.add_group(2)
    lab.add_pods(
        kube.pod("resident", "1", node=staying, annotations={"clusterman.com/safe_to_evict": "false"}),
        kube.pod("slow", "100m", node=leaving, terminationGracePeriodSeconds=600),
    )
    every_second = {"period_minutes": 1 / 60}
    named = lab.configure(autoscale_signal=every_second, service={"storage": {"path": str(tmp_path / "s.db")}})
    daemon = lab.daemon()

    def shows(selector, words):
        def text():
            page.goto(f"http://{daemon.address}/")
            return " ".join(page.locator(selector).all_inner_texts())

        daemon.wait_for(lambda: words in text(), f"the page to show {words!r}")

    def cells(name):
        return page.locator(f"#{name} td").all_inner_texts()

    daemon.wait_for(lambda: sum(bool(r["removals"]) for r in daemon.records()) >= 5, "five cycles of the drain")
    shows("#drains", leaving)
    assert "surplus" in cells("drains")[2]
    assert cells("drains")[4:] == ["1"]
    assert page.locator("#decisions td.when").count() <= 3
    page.screenshot(path=tmp_path / "draining.png", full_page=True)

    lab.aws.door.spoil["SetDesiredCapacity"] = lambda parameters: error_reply("AccessDenied", 403)
    for number in range(25):
        lab.kube.create(kube.PODS, kube.pod(f"big-{number}", "3" if number < 3 else str(100 + number)))
    shows("#groups", "AccessDenied")
    assert cells("groups")[2] == str(lab.aws.desired()) == "2"
    shows("#pending", "and 3 more")
    assert "AccessDenied" in page.locator("#decisions li").first.inner_text()
    check_readable(page, tmp_path)

    assert lab.command("disable", *named, "--reason", "an incident").returncode == 0
    lab.aws.door.spoil["DescribeAutoScalingGroups"] = lambda parameters: error_reply("AuthFailure", 403)
    lab.pool_file.write_text("autoscaling: {setpoint: 70}")
    with contextlib.closing(sqlite3.connect(tmp_path / "s.db", timeout=30)) as holder:
        holder.execute("BEGIN EXCLUSIVE")
        for words in ("s.db", "AuthFailure", "the config was not reloaded"):
            shows("#problems", words)
        shows(".note", "an incident")
        page.screenshot(path=tmp_path / "failing.png")
