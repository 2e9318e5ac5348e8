"""The numbers that the scheduler's choices depend on."""

# Beside the cycles and the file, which count 1 each: a quarter of the SRAM is worth a percent of either.
SRAM_WEIGHT = 0.04
READS_WEIGHT, FEW_READS = 0.05, 0.01  # a fifth more reads from flash must save a percent; a percent more need not
SEARCH_NOISE = 0.03  # by which two searches of one network may differ, since each starts from its input's choices

BLOCKS_MODELLED = 10  # for each layer, of those that the rough formula likes best
FEWEST_ELEMENTS_FOR_A_BLOCK = 512  # a smaller layer takes about as long as the commands that would change its block
BLOCK_SWITCH_CYCLES = 40  # for those commands
FLASH_WEIGHT_OF_A_BLOCK = 0.05  # of its time with the weights in flash, since they may find no room in SRAM

MOST_STREAM_GROWTH = 0.005  # Vela's new core sometimes beats its compressor. Beyond this its streams are worth keeping.
SLICE_COMMAND_BYTES = 56
LEAST_SAVING_BYTES = 128  # of a cut or a copy, whose own commands come from flash too
COPY_CYCLES = 150  # for a copy's commands, and its latency
SHORTEST_IDLE_CYCLES = 200  # of the flash, that is worth starting a copy in
EASY_SHARE = 0.8  # of a kernel's time, within which its weights count as no hindrance

MOST_SHRINKING_STEPS = 14  # each cuts the layers at the peak into stripes, and the peak then moves on
# The sizes of SRAM that a budget is rounded down to are apart by at most this share of the room for constants, or
# of the feature maps. Each one below the budget is planned, so that a looser budget cannot give a worse file.
ROOM_STEP, LEAST_ROOM_STEP = 1 / 2, 1 / 16
LEAST_SPARE_SHARE = 0.1  # of the SRAM above the tensors, that is worth a plan which leaves some of it unused
MOST_FIRST_SLICES = 400  # in the first plan. In a large model finer cuts matter little, and encoding them takes long.
HOPELESS = 2  # times the SRAM that is wanted; a new layout does not win that much


def least_promise(file_bytes: int) -> float:
    """Returns the gain that a graph rewrite must promise. Trying it takes a run of Vela, which grows with the model."""
    return 0.003 * (file_bytes / 2**20) ** 2
