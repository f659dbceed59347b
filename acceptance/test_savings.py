"""`savings` on a real API server, and its report in a browser."""

import json

from playwright.sync_api import sync_playwright

from tests.support.browser import new_page
from tests.support.lab.kube import pod

LONG = "a-pool-with-a-very-long-name-" + "x" * 30


def test_savings_reads_the_live_cluster_and_draws_it(lab, tmp_path):
    labels = {"node.kubernetes.io/instance-type": "m5.xlarge", "clusterman.com/pool": LONG}
    first, second, _ = lab.add_group(3, shape={"labels": labels})
    lab.add_pods(pod("one", "1", node=first), pod("two", "2", node=second, controller=None))
    report, since = tmp_path / "savings.html", len(lab.audited())
    result = lab.command("savings", "--kubeconfig", lab.kubeconfig("clusterman"), "--json", "--report", report)
    assert (result.returncode, result.stderr) == (0, "")
    found = json.loads(result.stdout)
    assert (found["hourly_cost"], found["achievable_hourly_cost"]) == (0.576, 0.192)
    assert [each["nodes"] for each in found["blockers"]] == [[second]]
    assert {verb for verb, _ in lab.audited()[since:]} == {"list"}

    with sync_playwright() as playwright:
        page, requests = new_page(playwright), []
        page.on("request", lambda request: requests.append(request.url))
        page.set_viewport_size({"width": 390, "height": 800})
        page.goto(report.as_uri())
        assert page.locator(".tiles dt + dd").all_inner_texts() == ["$420", "$140", "$280", "$3,364"]
        assert [each.locator("i").count() for each in page.locator(".nodes").all()] == [3, 1]
        assert page.evaluate("document.documentElement.scrollWidth") == 390
        assert len(requests) == 1
