"""What every estimate of the CPU's cycles rests on. It imports nothing, so that the command line starts quickly."""

HAND_OVER_CYCLES = 5000  # for the reset of the NPU and the cache maintenance. It is assumed, not measured.
UNCERTAINTY = 2  # a board may take half or twice as long
CPU_ASSUMPTIONS = (
    "The CPU's cycles assume a Cortex-M55 at the NPU's clock with CMSIS-NN, "
    f"and {HAND_OVER_CYCLES:,} for each hand-over to it."
)
