"""The numbers that the scheduler's choices depend on."""

# Beside the cycles and the file, which count 1 each: a quarter of the SRAM is worth a percent of either.
SRAM_WEIGHT = 0.04
READS_WEIGHT, FEW_READS = 0.05, 0.01  # a fifth more reads from flash must save a percent; a percent more need not
SEARCH_NOISE = 0.03  # by which two searches of one network may differ, since each starts from its input's choices
# Lowerings may add so much to the file, if they take an operator off the CPU or leave this share of the cycles.
LOWERING_BYTES, LOWERING_CYCLES = 4096, 0.9
FORGIVEN_WEIGHT = 0.1  # of those bytes, so that they are not spent for nothing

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

BLOCKS_PRICED, BLOCKS_TRIED_FOR_STRIPES = 2, 5  # for each height, and for the one that a plan takes
STRIPE_COMMAND_BYTES = 100
STRIPE_FLASH_WEIGHT = 0.5  # stripes are there for a budget, so a percent of the file is worth half of one in cycles
LONGEST_CASCADE = 16  # layers. Each adds a rolling buffer and weights, so longer ones rarely win.
MOST_SHRINKING = 32  # times; no cascades take the peak further down
CUT_ROOM_RATIO = 1.015  # between the sizes of SRAM for which cuts are found
STREAM_MARGIN = 1.02  # over a layer's estimated bytes, in the room that is kept for them
CROWDED = 0.6  # of the room, from which a whole layer's input and output must lie at opposite ends
WORTH_SRAM = 1.1  # times as slow from flash, from which a whole layer's weights count as wanting room

PREFETCHING_SHARE = 0.8  # of the room above the least, that rough cycles take to hold weights for later layers
ROOMY = 1.3  # times the SRAM of whole layers, in which rewrites are judged if the input has less
LEAST_ROOMS_TRIED = 5  # for the least SRAM, since packing loses more with some cascades than with others
# A budget is rounded down to a ladder of sizes that does not depend on it. A size is on it if it promises this share of
# the cycles over the one below, or is so many times as large, or has so much more room for constants.
RUNG_GAIN, RUNG_RATIO, RUNG_ROOM_STEP = 0.009, 1.1, 1 / 3
ROUGHNESS = 1.06  # times the best cycles, beyond which the rough ones of a smaller size leave it no chance
FEWEST_RUNGS = 3  # that are finished before rough cycles are trusted
RESIDENT_ROOMS_TRIED = 3  # ways to divide an SRAM budget between cascades and resident constants
MUCH_LESS_SRAM = 0.8  # of what a result takes, from which the summary says that less would do
QUICK_PLAN_BYTES = 1 << 20  # of commands and constants, up to which a small gain is worth the time of one more plan
LEAST_SPARE_SHARE = 0.1  # of the SRAM above the tensors, that is worth a plan which leaves some of it unused
USUAL_SLICE_BYTES, THINNEST_SLICE_BYTES = 1536, 512  # with room, and without
MOST_FIRST_SLICES = 400  # in the first plan. In a large model finer cuts matter little, and encoding them takes long.
CLEARLY_FASTER = (
    0.97  # of the cycles of another build of Vela's, which our rough ones must reach or that is searched too
)
SMALLEST_CACHE_SHARE = 1 / 32  # of a dedicated SRAM, for which Vela is run
