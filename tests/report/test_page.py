import os
import re
import shutil
import subprocess
from html.parser import HTMLParser

import pytest

import npu_encode
from models.layers import Network
from tests.support.paths import MODELS, require

NAME = '</td><script>document.title="run"</script><img src=x> & é'


class Page(HTMLParser):
    def __init__(self, markup):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(markup)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data + "\n"


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    net = Network(0)
    x = net.conv(net.conv(net.input(1, 48, 48, 3), 24), 8, stride=(2, 2))
    y = net.apply("L2_NORMALIZATION", [x], net.tensor(x.shape, 1 / 128, 0))
    for tensor in (x, y):
        net.graph.tensors[tensor.number].name = f"{NAME} {tensor.number}"
    path = tmp_path_factory.mktemp("report") / "page.html"
    result = npu_encode.compile(net.serialise(y), accelerator_config="ethos-u55-128", optimise="Size", report=path)
    return path, result


def check(page, result):
    assert not {tag for tag, _ in page.tags} & {"script", "img", "link", "iframe"}
    assert not any({"src", "href"} & attributes.keys() for _, attributes in page.tags)
    assert f"CONV_2D '{NAME}" in page.text and "Unsupported opType" in page.text
    for heading in ("Where the flash goes", "SRAM over time", "cycles by layer", "read again", "Left on the CPU"):
        assert heading in page.text
    assert all(
        f"{figure:,}" in page.text for figure in (len(result.data), result.after.cycles, result.after.sram_bytes)
    )
    assert 0 < int(re.search(r"At most ([\d,]+) bytes", page.text)[1].replace(",", "")) <= result.after.sram_bytes


def test_the_page_is_self_contained_and_names_stay_text(report):
    check(Page(report[0].read_text(encoding="utf-8")), report[1])


def test_chromium_shows_the_same(report, tmp_path):
    require(browser := shutil.which("chromium"), "Chromium is not installed")
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    flags += "--disable-component-update --disable-sync --dump-dom" + " --no-sandbox" * (os.geteuid() == 0)
    command = [browser, *flags.split(), f"--user-data-dir={tmp_path}", report[0].as_uri()]
    shown = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=120, check=True).stdout
    assert "<title>the model</title>" in shown
    check(Page(shown), report[1])


def test_the_page_leads_with_the_front_and_folds_the_rest_away(report):
    markup, record = report[0].read_text(encoding="utf-8"), report[1].provenance
    shown = Page(re.sub("<details>.*?</details>", "", markup, flags=re.DOTALL)).text
    assert re.search("each size of SRAM gives.*this file.*each change saved.*costliest layers", shown, re.DOTALL)
    assert "modelled, not measured" in shown and "Where the flash goes" not in shown
    assert record.input_sha256["the model"] in markup and record.versions["ethos-u-vela"] in markup


def test_a_compiled_files_layers_keep_their_names_beside_the_inputs_cycles(tmp_path):
    npu_encode.compile(MODELS / "striped_vela.tflite", report=tmp_path / "page.html")
    costliest = npu_encode.inspect(MODELS / "striped_vela.tflite", layers=True).layers[0]
    assert f"{costliest.name}\n{costliest.cycles:,}\n" in Page((tmp_path / "page.html").read_text("utf-8")).text


def test_the_wait_for_one_copy_is_shared_by_the_layers_that_it_serves():
    data = npu_encode.compile(MODELS / "ds_cnn.tflite", board="himax-we2", sram_budget="64K").data
    found = npu_encode.inspect(data, board="himax-we2", layers=True)
    assert sum(each.cycles for each in found.layers) == found.cycles
    assert all(each.share < 0.1 + each.flash_bytes / found.flash_read_bytes for each in found.layers)
