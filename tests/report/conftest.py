"""One lake of every kind of capture, and a browser. `.ci/checks/report.sh` sets the environment."""

import os
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright
from pod import Plane, Pod
from reports import HOSTILE, Lake, settle

from report import QUIET

SHARED = Path(os.environ["XLAKE_SHARED"]).resolve()


@pytest.fixture(scope="session")
def lake(tmp_path_factory):
    """The shared corpus, a capture with no events, and one whose names are markup."""
    lake = Lake(tmp_path_factory.mktemp("corpus"))
    logs = lake.folder / "logs"
    Pod(prefix=HOSTILE, slow_host=1).write(logs / "hostile")
    (logs / "hostile/host1.xplane.pb").rename(logs / "hostile/<img src=x onerror=alert(1)>'.xplane.pb")
    (logs / "empty").mkdir()
    (logs / "empty/host.xplane.pb").write_bytes(Plane("/host:CPU").encode())
    lake.run("ingest", SHARED / "corpus", logs, "--label-pattern", "(corpus|logs)/(?<job>[^/]+)/")
    return lake


@pytest.fixture(scope="session")
def fleet(tmp_path_factory):
    """For 12 days, `llama` slows by a fifth on the seventh, and host2 holds `vision` up on every third."""
    lake = Lake(tmp_path_factory.mktemp("fleet"))
    for day in range(12):
        Pod(day=day, hosts=2, compute_ms=24 if day >= 6 else 20).write(lake.folder / f"logs/llama/{day}")
        Pod(day=day, slow_host=None if day % 3 else 2).write(lake.folder / f"logs/vision/{day}")
    lake.run("ingest", "logs", "--pipeline", "tools", "--label-pattern", r"logs/(?<job>\w+)/(?<day>\d+)/")
    lake.run("label", "--label", "job=llama", "weight=30")
    for name in ["float", "int8"]:
        lake.benchmark(SHARED / f"models/resnet8-{name}.tflite", "--enable_op_profiling", "--label", f"model={name}")
    lake.benchmark(
        SHARED / "models/three-signatures.tflite",
        "--perf_options_list=cpu",
        "--label",
        "model=sweep",
        "--signature_to_run_for=add",
    )
    lake.run("rollup")
    return lake


@pytest.fixture(scope="session")
def browser():
    assert shutil.which("chromium"), "install Chromium"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)


@pytest.fixture
def visit(browser):
    """Opens a report, and fails the test if it ever complains, opens a dialog or asks for anything."""
    faults = []
    with browser.new_context(viewport={"width": 1280, "height": 900}, offline=True) as context:

        def visit(path):
            page = context.new_page()
            page.on("console", lambda message: message.type in ("error", "warning") and faults.append(message.text))
            page.on("pageerror", lambda error: faults.append(error.stack))
            page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
            page.on(
                "request",
                lambda request: request.url.startswith((path.as_uri(), "data:")) or faults.append(request.url),
            )
            page.goto(path.as_uri())
            return settle(page)

        yield visit
    assert faults == []
