import contextlib
import functools
import re
import signal
import socket
import subprocess
import sys
from types import SimpleNamespace
from urllib.parse import urlencode, urlsplit

import numpy as np
import psutil
import pytest
from scipy import stats

import probreg as pr
from probreg.explorer import server
from probreg.explorer.lessons import LESSONS

COMMAND = [sys.executable, "-W", "default", "-m", "probreg", "explore", "--no-browser"]
TIMEOUT = {"timeout": 60_000}


def get_conclusion(lesson, **values):
    return re.search(
        'id="conclusion">(.*)</p>', server.render_page(f"/{lesson}?{urlencode(values)}")
    )[1]


def parse_decimals(text):
    return [float(number) for number in re.findall(r"-?\d+\.\d+", text)]


@pytest.mark.parametrize("end", [0, -1])
@pytest.mark.parametrize("lesson", LESSONS.values(), ids=LESSONS)
def test_lesson_is_finite_at_extreme_control_values(lesson, end):
    """The fewest rows go with the most coefficients, and the other way round."""
    values = {c.name: c.values[-1 - end if c.name == "n" else end] for c in lesson.controls}
    view = lesson.build_view(**values)
    assert len(view.panels) == 2
    assert not re.search(r"\b(nan|inf)\b", view.conclusion + view.panels[0].caption)


@pytest.mark.parametrize(("n", "degree"), [(15, 2), (10, 1)])
def test_simulated_bias_matches_theory(n, degree):
    theory, mle, mle_margin, ols, ols_margin = parse_decimals(
        get_conclusion("bias", n=n, degree=degree)
    )
    assert theory == pytest.approx(1 - (degree + 1) / n, abs=5e-4)
    assert abs(mle - theory) < 2.5 * mle_margin
    assert abs(ols - 1) < 2.5 * ols_margin


@pytest.mark.parametrize(("broken", "rho"), [("nothing", 0), ("autocorrelation", 0.7)])
def test_coverage_matches_an_independent_simulation(broken, rho):
    x, count = np.linspace(-1, 1, 15), 50_000
    correlation = rho ** np.abs(np.subtract.outer(range(15), range(15)))
    noise = np.random.default_rng(0).multivariate_normal(np.zeros(15), correlation, count)
    (slopes, _), rss, *_ = np.polyfit(x, noise.T, 1, full=True)
    coverage = np.mean(np.abs(slopes) < stats.t.ppf(0.975, 13) * np.sqrt(rss / 13 / (x @ x)))
    conclusion = get_conclusion("coverage", broken=broken)
    assert abs(parse_decimals(conclusion)[0] / 100 - coverage) < 5 * np.sqrt(
        2 * coverage * (1 - coverage) / count
    )
    assert ("too short" in conclusion) == (rho > 0)


def test_tradeoff_matches_the_hat_matrix():
    x, grid = np.linspace(-1, 1, 15), np.linspace(-1, 1, 101)
    hat = np.vander(grid, 6) @ np.linalg.pinv(np.vander(x, 6))
    bias2 = np.mean((hat @ np.sin(np.pi * x) - np.sin(np.pi * grid)) ** 2)
    parts = [0.09, bias2, 0.09 * np.mean((hat**2).sum(axis=1))]
    assert parse_decimals(get_conclusion("tradeoff", degree=5))[:4] == pytest.approx(
        [sum(parts), *parts], abs=6e-5
    )


def test_each_posterior_is_the_next_points_prior():
    first, second = (
        parse_decimals(get_conclusion("posterior", points=k, prior_sd=2)) for k in (1, 2)
    )
    assert first[2:] == [0, 2]
    assert second[2:] == first[:2]
    assert second[1] < first[1] < 2


@pytest.mark.parametrize("address", ["/biass", "/bias?n=11", "/coverage?broken=all"])
def test_unknown_lesson_or_control_value_is_rejected(address):
    with pytest.raises(pr.InputError, match="Choose from"):
        server.render_page(address)


def test_a_port_in_use_is_rejected():
    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        pytest.raises(pr.InputError, match="Omit --port"),
    ):
        server.serve_lessons(listener.getsockname()[1], open_browser=False)


@contextlib.contextmanager
def run_explorer():
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    # The child processes of a background job inherit an ignored SIGINT.
    restore_sigint = functools.partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen(COMMAND, preexec_fn=restore_sigint, **pipes) as process:
        try:
            url = re.search(r"http://\S+", process.stdout.readline())[0]
            yield SimpleNamespace(process=process, url=url)
        finally:
            process.kill()


@pytest.fixture(scope="module")
def url():
    with run_explorer() as explorer:
        yield explorer.url


def wait_for_view(page):
    page.locator("#view[aria-busy=false]").wait_for(**TIMEOUT)
    images = page.eval_on_selector_all("img", "images => images.map(image => image.src)")
    return page.inner_text("#conclusion"), images


@pytest.mark.browser
def test_the_picture_matches_the_controls_after_quick_changes(page, url):
    pending_routes = []
    page.goto(url, **TIMEOUT)
    _, initial_images = wait_for_view(page)
    page.route(
        lambda address: "n=20&degree=2" in address, lambda route: pending_routes.append(route)
    )
    page.get_by_role("slider", name="rows N").press("ArrowRight")
    for _ in range(5):  # while the first request is still pending
        page.get_by_role("slider", name="degree").press("ArrowRight")
    assert page.get_attribute("#view", "aria-busy") == "true"
    pending_routes[0].continue_()
    sentence, images = wait_for_view(page)
    assert "N = 20 and D = 8" in sentence
    assert not set(images) & set(initial_images)
    page.reload()
    assert page.locator("label b").all_inner_texts() == ["20", "7", "1"]
    assert wait_for_view(page) == (sentence, images)


@pytest.mark.browser
@pytest.mark.parametrize("lesson", LESSONS)
def test_page_is_responsive_and_self_contained(page, url, lesson):
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(url + lesson, **TIMEOUT)
    first, second = (image.bounding_box() for image in page.locator("img").all())
    assert first["y"] == second["y"]
    page.set_viewport_size({"width": 390, "height": 800})
    first, second = (image.bounding_box() for image in page.locator("img").all())
    assert second["y"] > first["y"] + first["height"]
    assert min(first["width"], second["width"]) > 340
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    assert [address for address in requests if not address.startswith("data:")] == [url + lesson]


@pytest.mark.browser
def test_session_logs_nothing_and_page_reports_a_stopped_server(page):
    with run_explorer() as explorer:
        connections = psutil.Process(explorer.process.pid).net_connections()
        assert {c.laddr.ip for c in connections if c.status == "LISTEN"} == {"127.0.0.1"}
        with socket.create_connection(("127.0.0.1", urlsplit(explorer.url).port)) as closed_tab:
            closed_tab.sendall(b"GET /tradeoff HTTP/1.0\r\n\r\n")
        for lesson in ("tradeoff", "posterior", "bias", "coverage"):
            page.goto(explorer.url + lesson, **TIMEOUT)
            for _ in range(3):
                page.get_by_role("slider").first.press("ArrowRight")
        page.locator("select").select_option("unequal variance")
        assert "unequal variance and N = 50" in wait_for_view(page)[0]
        explorer.process.send_signal(signal.SIGINT)
        assert explorer.process.communicate(timeout=60) == ("", "Interrupted.\n")
        assert explorer.process.returncode == 130
    page.locator("select").select_option("heavy tails")
    page.get_by_text("out of date").wait_for(**TIMEOUT)
    assert page.get_attribute("#view", "aria-busy") == "true"
