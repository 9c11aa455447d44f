"""The extension, built by its one command, installed in code-server and driven in Chromium.

With SHAPECONTRACTS_PICTURE=docs/editor.png, the first test takes the manual's picture.
"""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import venv

import pytest
from helpers import ROOT, python, write
from playwright.sync_api import expect, sync_playwright

PROGRAMS = ("npm", "code-server", "chromium")
pytestmark = [
    pytest.mark.skipif(not all(map(shutil.which, PROGRAMS)), reason=f"needs {', '.join(PROGRAMS)} on the PATH"),
    pytest.mark.xdist_group("vscode"),
]
SETTINGS = {
    "workbench.startupEditor": "none",
    "workbench.colorTheme": "Default Dark Modern",
    "workbench.activityBar.location": "hidden",
    "workbench.secondarySideBar.defaultVisibility": "hidden",
    "chat.disableAIFeatures": True,
    "editor.minimap.enabled": False,
    "editor.stickyScroll.enabled": False,
    "editor.occurrencesHighlight": "off",
    "breadcrumbs.enabled": False,
    "extensions.autoCheckUpdates": False,
    "extensions.ignoreRecommendations": True,
    "files.autoSave": "off",
}
OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
MISTAKE = (ROOT / "examples/mistake.py").read_text()
PATIENCE = 180_000  # ms


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    """Of a code-server that has the extension."""
    home = tmp_path_factory.mktemp("code-server")
    sources = shutil.copytree(ROOT / "editors/vscode", home / "vscode", ignore=shutil.ignore_patterns("node_modules"))
    subprocess.run(["npm", "--prefix", sources, "run", "vsix"], check=True)
    write(home / "data/User/settings.json", json.dumps(SETTINGS))
    command = ["code-server", "--config", home / "config.yaml", "--user-data-dir", home / "data"]
    command += ["--extensions-dir", home / "extensions"]
    environment = os.environ | {"EXTENSIONS_GALLERY": "{}", "XDG_DATA_HOME": str(home)}  # no marketplace
    subprocess.run([*command, "--install-extension", sources / "shapecontracts.vsix"], env=environment, check=True)
    command += ["--auth", "none", "--bind-addr", "127.0.0.1:0", "--disable-telemetry", "--disable-update-check"]
    command += ["--disable-workspace-trust", "--ignore-last-opened"]
    with subprocess.Popen(
        command, env=environment, stdout=subprocess.PIPE, text=True, start_new_session=True
    ) as server:
        try:
            yield next(found[1] for line in server.stdout if (found := re.search(r"listening on (http://\S+)", line)))
        finally:
            os.killpg(server.pid, signal.SIGKILL)


def show(page, path):
    page.get_by_role("treeitem", name=path.name).dblclick()
    page.locator(".view-line").first.wait_for()


@pytest.fixture
def opened(address):
    """Gives a window with the file open, and its folder as the project."""
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=OFFLINE)
        page = browser.new_page(viewport={"width": 1200, "height": 800}, device_scale_factor=1.5)
        page.route(lambda url: not url.startswith(address), lambda route: route.abort())
        page.set_default_timeout(PATIENCE)
        expect.set_options(timeout=PATIENCE)

        def open_file(path):
            page.goto(f"{address}?folder={path.parent}")
            show(page, path)
            return page

        yield open_file
        browser.close()


def project_with_our_python(folder):
    """Its `.venv` leads to the environment of the tests."""
    launcher = write(folder / ".venv/bin/python", f'#!/bin/sh\nexec "{sys.executable}" "$@"\n')
    launcher.chmod(0o755)
    return folder


def line_with(page, text):
    return page.locator(".view-line").filter(has_text=text)


def apply_the_first_fix(page, before_applying=lambda: None):
    underline = page.locator(".squiggly-error")
    box = underline.bounding_box()
    page.mouse.click(box["x"] + box["width"] - 12, box["y"] + box["height"] / 2)
    page.locator("[class*=lightbulb-auto]:visible").first.wait_for()
    page.keyboard.press("Control+.")
    expect(page.locator(".action-widget .focused")).to_contain_text("nn.Linear(2 * filters, classes)")
    before_applying()
    page.keyboard.press("Enter")
    expect(underline).to_have_count(0)


def test_it_shows_a_finding_and_hints_and_applies_the_fix(opened, tmp_path):
    script = write(project_with_our_python(tmp_path / "project") / "train.py", MISTAKE)
    write(script.with_name("shapecontracts.py"), "open('has-run', 'w')")
    page = opened(script)
    expect(line_with(page, "parts.mean")).to_have_text("pooled: batch=64 2*filters=48 = parts.mean((2, 3))")
    page.keyboard.press("Control+B")  # hides the side bar
    expect(page.get_by_role("treeitem", name=script.name)).to_be_hidden()
    picture = os.environ.get("SHAPECONTRACTS_PICTURE", tmp_path / "editor.png")
    model = {"x": 0, "y": line_with(page, "class Net").bounding_box()["y"] - 3, "width": 800, "height": 345}
    apply_the_first_fix(page, lambda: page.screenshot(path=picture, clip=model))
    page.keyboard.press("Control+S")
    expect(page.locator(".tab.dirty")).to_have_count(0)
    assert python("-P", script).stdout.startswith("loss: ")
    assert not script.with_name("has-run").exists()


def test_it_does_the_same_in_a_notebook(opened, tmp_path):
    model = MISTAKE[MISTAKE.index("class Net") : MISTAKE.index("parser =")].strip()
    sources = ["import torch\nfrom torch import nn", model, "%time scores = Net(24, 10)(torch.rand(64, 3, 32, 32))"]
    cells = [{"cell_type": "code", "source": source, "metadata": {}, "outputs": []} for source in sources]
    notebook = {"nbformat": 4, "nbformat_minor": 2, "metadata": {"language_info": {"name": "python"}}, "cells": cells}
    path = write(project_with_our_python(tmp_path) / "work.ipynb", json.dumps(notebook))
    page = opened(write(tmp_path / "first.py", "import torch\nx = torch.ones(2)"))
    line_with(page, "x: 2").wait_for()  # before its extensions have loaded, VS Code would open a notebook as JSON
    show(page, path)
    expect(line_with(page, "parts.mean")).to_contain_text("pooled: batch=64 2*filters=48")
    apply_the_first_fix(page)
    expect(line_with(page, "%time")).to_contain_text("scores: batch=64 10")


def test_it_says_what_to_install_and_tries_again(opened, tmp_path):
    venv.create(tmp_path / ".venv")
    page = opened(write(tmp_path / "train.py", MISTAKE))
    warning = page.locator(".notification-toast").filter(has_text="Shapes are not shown")
    warning.hover()  # or it would hide itself after a while
    expect(warning).to_contain_text(f"{tmp_path}/.venv/bin/python has no shapecontracts")
    expect(warning).to_contain_text('pip install ".[server]"')
    shutil.rmtree(tmp_path / ".venv")
    project_with_our_python(tmp_path)
    warning.get_by_role("button", name="Try again").click()
    expect(line_with(page, "parts.mean")).to_contain_text("pooled: batch=64")
