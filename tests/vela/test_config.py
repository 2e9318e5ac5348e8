import pytest

import npu_encode
from npu_encode.vela.sizes import parse_size
from tests.support.paths import MODELS

INI = """; Für das Board
[System_Config.Board]
core_clock = 400e6
axi0_port=Sram
axi1_port=OffChipFlash   ; QSPI
Sram_clock_scale=1.0
Sram_burst_length=32
Sram_read_latency=32
Sram_write_latency=32
OffChipFlash_clock_scale=0.0625
OffChipFlash_burst_length=128
OffChipFlash_read_latency=64
OffChipFlash_write_latency=64

[Memory_Mode.Small]
const_mem_area=Axi1
  arena_mem_area=Axi0
cache_mem_area=Axi0
arena_cache_size=SIZE"""


def test_an_ini_file_means_the_same_however_it_was_saved(tmp_path):
    results = set()
    for encoding, ending, size in [
        ("utf-8", "\n", "98304"),
        ("utf-8-sig", "\r\n", "96K"),
        ("utf-16", "\r\n", "0x18000"),
        ("cp1252", "\r", "96 KiB"),
    ]:
        (path := tmp_path / "my board.INI").write_bytes(
            INI.replace("SIZE", size).replace("\n", ending).encode(encoding)
        )
        options = {"config": path, "system_config": "Board", "memory_mode": "Small", "placement": False}
        result = npu_encode.compile(MODELS / "striped.tflite", accelerator_config="ethos-u55-128", **options)
        results.add(result.data)
        assert result.after.sram_bytes <= 98304
    assert len(results) == 1


@pytest.mark.parametrize(
    "size",
    [
        262144,
        "262144",
        "256K",
        "256k",
        " 256 KiB ",
        "256KB",
        "0x40000",
        "0X4_0000",
        "0.25M",
        "262,144",
        "262144 bytes",
        "256\xa0kB",
    ],
)
def test_sizes_as_people_type_them(size):
    assert parse_size(size, "it") == 262144


@pytest.mark.parametrize("size", ["", "big", "-1", "1.500", "1,5K", "1,500K", "256 Kbit", "1e99", "9" * 100])
def test_a_doubtful_size_is_refused(size):
    with pytest.raises(npu_encode.InputError, match=r"--sram-budget is .* no size"):
        parse_size(size, "--sram-budget")


def board(folder, old="", new=""):
    (path := folder / "board.ini").write_text(INI.replace("SIZE", "96K").replace(old, new), "utf-8")
    return {"config": path, "system_config": "Board", "memory_mode": "Small"}


@pytest.mark.parametrize("model", ["keyword.tflite", "striped_vela.tflite"])
@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("=OffChipFlash", "=OffChipFlsh", r"axi1_port is 'OffChipFlsh' in \[System_Config.Board\]; choose one of Sram"),
        ("axi0_port=Sram", "axi0_port=", "axi0_port is ''"),
        ("=Axi1", "=Axil", r"const_mem_area is 'Axil' in \[Memory_Mode.Small\]; choose one of Axi0, Axi1"),
        ("cache_mem_area=Axi0", "cache_mem_area=Sram", "cache_mem_area is 'Sram'"),
        ("400e6", "400 MHz", "core_clock is '400 MHz'"),
        ("length=128", "length=l28", "OffChipFlash_burst_length is 'l28'"),
        ("Sram_read_latency", "Sram_read_latncy", "unknown key 'sram_read_latncy'; write Sram_read_latency"),
        ("const_mem_area", "const_mem_aera", "write const_mem_area"),
    ],
)
def test_what_is_mistyped_is_refused_by_name(model, old, new, message, tmp_path):
    with pytest.raises(npu_encode.InputError, match=message):
        npu_encode.compile(MODELS / model, **board(tmp_path, old, new))


@pytest.mark.parametrize(
    ("old", "new"), [("arena_mem_area=Axi0", "Arena_Mem_Area=AXI0"), ("core_clock", "Mram_clock_scale=1\ncore_clock")]
)
def test_case_and_the_keys_of_other_tools_change_nothing(old, new, tmp_path):
    def compiled(model, *edit):
        result = npu_encode.compile(model, placement=False, **board(tmp_path, *edit))
        return result.data, result.after.cycles

    plain = compiled(MODELS / "keyword.tflite")
    assert compiled(MODELS / "keyword.tflite", old, new) == compiled(plain[0], old, new) == plain
