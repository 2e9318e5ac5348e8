"""Flash reads and modelled cycles of Vela's `--optimise Size` build, and of ours in the same SRAM and with room.

    python -m benchmarks.flash_reads FOLDER_OR_MODEL...

Reads are a multiple of the constants in Vela's file. Room is a budget of Vela's SRAM plus those constants.
"""

import sys
from pathlib import Path

import npu_encode
from benchmarks.measure import STANDARD_OPTIONS, models_in, print_header, print_row
from npu_encode.containers.detect import open_model
from npu_encode.vela.compiler import run_vela
from npu_encode.vela.options import VelaOptions

if __name__ == "__main__":
    print_header("model", "constants", "SRAM", "Vela's reads", "ours", "with room", "our cycles / Vela's", "with room")
    for model in models_in(map(Path, sys.argv[1:])):
        vela = open_model(run_vela(model.read_bytes(), VelaOptions(**STANDARD_OPTIONS, optimise="Size")).model)
        constants = sum(pool.size_bytes for pool in {call.constants for call in vela.calls})
        same, roomy = (
            npu_encode.compile(vela.data, memory_mode="Shared_Sram", sram_budget=budget)
            for budget in (None, vela.sram_bytes + constants)
        )
        reads = [each.flash_read_bytes / constants for each in (same.before, same.after, roomy.after)]
        cycles = [each.after.cycles / each.before.cycles for each in (same, roomy)]
        print_row(model.stem, constants, vela.sram_bytes, *(f"{ratio:.3f}" for ratio in reads + cycles))
