"""The limits that both of Vela's encoders keep. The format allows more, but only this has been run on hardware."""

import numpy as np

from npu_encode.codec.decoder import FIXED_WIDTH, MAX_SLICE_WEIGHTS

MAX_QUOTIENT = 31


def broken_limit(slices: np.ndarray) -> str | None:
    """Takes the slices of a stream that the decoder accepted.

    That already shows a palette on the first slice and wherever zero runs are switched, indices below 512, and
    padding of one-bits. The syntax itself rules out empty slices, palettes of one entry, and a truncated
    quotient above 2.
    """
    is_fixed = slices["wdiv"] == FIXED_WIDTH
    rules = {
        f"has over {MAX_SLICE_WEIGHTS} weights": slices["weights"] > MAX_SLICE_WEIGHTS,
        f"has a quotient above {MAX_QUOTIENT}": ~is_fixed & (slices["largest_index"] >> slices["wdiv"] > MAX_QUOTIENT),
        "is of fixed width and truncated": is_fixed & (slices["is_truncated"] != 0),
        "is of fixed width with a value outside its palette": (
            is_fixed & (slices["palette_size"] > 0) & (slices["largest_index"] >= slices["palette_size"])
        ),
    }
    return next((f"slice {broken.argmax()} {rule}" for rule, broken in rules.items() if broken.any()), None)
