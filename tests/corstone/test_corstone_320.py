"""Ethos-U85 on its own board: the emulator, and a script that stands in for the FVP."""

import pytest

import npu_encode
from npu_encode.corstone.fvp import VARIABLE, find_fvp
from npu_encode.npu.accelerators import ACCELERATORS
from tests.corstone.rig import emulated_board, outputs_on, require_compiler
from tests.support.paths import MODELS, shared, shared_files
from tests.support.u85_graphs import MODES, SIZES, options_of
from tests.support.vela import example


@pytest.fixture(params=["emulator", pytest.param("fvp", marks=pytest.mark.fvp)])
def backend(request):
    if request.param == "emulator":
        request.getfixturevalue("emulator_tools")
    else:
        try:
            find_fvp(ACCELERATORS["ethos-u85-256"])
        except npu_encode.InputError:
            pytest.skip(f"Arm's Corstone-320 FVP is neither on PATH nor in {VARIABLE}")
        require_compiler()
    return request.param


@pytest.mark.parametrize(("size", "mode"), list(zip(SIZES, MODES * 2, strict=False)))
def test_outputs_and_cycles_agree_with_the_simulator(backend, size, mode):
    options = options_of(size, mode)
    model = npu_encode.compile(MODELS / "mixed.tflite", **options).data
    del options["accelerator_config"]
    ours, theirs = npu_encode.run(model, **options), npu_encode.run(model, backend=backend, **options)
    assert [each.values.tobytes() for each in theirs.outputs] == [each.values.tobytes() for each in ours.outputs]
    assert (
        theirs.counters == ours.counters if backend == "emulator" else theirs.cycles == pytest.approx(ours.cycles, 0.15)
    )


@pytest.mark.parametrize("name", shared_files("golden/u85/*kws*/model.tflite"))
def test_the_keyword_sets_give_their_expected_bytes(backend, name):
    model = shared(name)
    for each in (model, npu_encode.compile(model).data):
        [output] = npu_encode.run(each, [model.with_name("input.bin")], backend=backend).outputs
        assert output.values.tobytes() == model.with_name("expected.bin").read_bytes()


@pytest.mark.usefixtures("emulator_tools")
def test_another_size_is_the_wrong_npu():
    model = example("keyword", "ethos-u85-256")
    with pytest.raises(npu_encode.InputError, match="wrong NPU"):
        outputs_on(emulated_board(model, ACCELERATORS["ethos-u85-512"]), model)


@pytest.mark.usefixtures("emulator_tools")
def test_the_fvp_gets_its_command_line_and_its_own_python(tmp_path):
    model = example("keyword", "ethos-u85-512").data
    emulated = npu_encode.run(model, backend="emulator", keep=tmp_path)
    (tmp_path / "python/lib").mkdir(parents=True)
    (program := tmp_path / "models/Linux64/FVP_Corstone_SSE-320").parent.mkdir(parents=True)
    program.write_text(f"""#!/bin/sh
        echo "$LD_LIBRARY_PATH $*" > '{tmp_path}/arguments'
        cmp firmware.elf '{tmp_path}/boot_1.elf' && cat '{tmp_path}/boot_1.log'""")
    program.chmod(0o755)
    result = npu_encode.run(model, backend="fvp", fvp=program.parent, time_limit=30)
    assert (result.outputs[0].values == emulated.outputs[0].values).all()
    libraries, arguments = (tmp_path / "arguments").read_text().strip().split(" ", 1)
    assert libraries.startswith(str(tmp_path / "python/lib"))
    assert arguments == (
        "-C mps4_board.subsystem.ethosu.num_macs=512 -C mps4_board.visualisation.disable-visualisation=1 "
        "-C vis_hdlcd.disable_visualisation=1 -C mps4_board.telnetterminal0.start_telnet=0 "
        "-C mps4_board.uart0.out_file=- -C mps4_board.uart0.unbuffered_output=1 -C mps4_board.uart0.shutdown_on_eot=1 "
        "-a firmware.elf --timelimit 35"
    )
