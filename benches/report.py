"""Sizes and opens the report of a 256-host capture: `python benches/report.py target/release/xlake`.

It needs playwright, and Chromium on the PATH. The capture is large enough to reach the report's limits on heat map
cells, events, ops and boxes.
"""

import argparse
import shutil
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from playwright.sync_api import Browser, sync_playwright
from pod import Pod

# Milliseconds from the start of navigation until the verdict is on the screen, and until every chart is.
WATCH = """
    const once = (selector) => new Promise((resolve) => {
        const watcher = new MutationObserver(() => {
            const node = document.querySelector(selector);
            if (node) watcher.disconnect(), resolve(node);
        });
        watcher.observe(document, { subtree: true, attributeFilter: ["aria-busy"] });
    });
    // The browser tells when it painted an element that has this attribute.
    once(".headline").then((node) => node.setAttribute("elementtiming", "verdict"));
    const verdict = new Promise((resolve) =>
        new PerformanceObserver((list) => resolve(list.getEntries()[0].renderTime)).observe({ type: "element" }));
    const nextFrame = () => new Promise((resolve) => requestAnimationFrame(() => setTimeout(() => resolve(performance.now()))));
    window.times = Promise.all([verdict, once("body[aria-busy=false]").then(nextFrame)]);
"""
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


def open_times(browser: Browser, report: Path) -> list[float]:
    """In a context of its own, so that nothing is cached."""
    with browser.new_context(viewport={"width": 1280, "height": 900}, offline=True) as context:
        page = context.new_page()
        page.add_init_script(WATCH)
        # A new context starts processes of its own, which would compete with the page.
        page.wait_for_timeout(1000)
        page.goto(report.as_uri())
        return [milliseconds / 1000 for milliseconds in page.evaluate("times")]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("xlake", type=Path)
    parser.add_argument("--hosts", type=int, default=256)
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("-o", "--output", type=Path, help="keep the report here")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, sync_playwright() as playwright:
        pod = Pod(hosts=arguments.hosts, devices=4, steps=62, ops=12, slow_host=arguments.hosts // 3, crowd=20_000)
        logs, report = pod.write(Path(scratch, "pod")), (arguments.output or Path(scratch, "report.html")).resolve()
        started = time.perf_counter()
        subprocess.run([arguments.xlake, "report", logs, "-o", report], stdout=subprocess.DEVNULL, check=True)
        print(f"{pod.hosts} hosts: made in {time.perf_counter() - started:.1f} s, {report.stat().st_size / 1e6:.1f} MB")
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)
        runs = [open_times(browser, report) for _ in range(arguments.runs)]
        for what, times in zip(["the verdict is shown", "every chart is drawn"], zip(*runs, strict=True), strict=True):
            print(f"{what} in {statistics.median(times):.2f} s ({min(times):.2f} to {max(times):.2f})")


if __name__ == "__main__":
    main()
