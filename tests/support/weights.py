"""Sequences of weights that reach each mode of the stream format."""

import numpy as np
from hypothesis import strategies as st


@st.composite
def _section(draw):
    random = np.random.default_rng(draw(st.integers(0, 2**16)))
    length = draw(st.integers(1, 700) | st.sampled_from([1, 12, 4000, 32766, 32767, 32768, 32769]))
    kind = draw(st.sampled_from(["zeros", "one value", "uniform", "palette", "bell", "far bell"]))
    values = {
        "zeros": lambda: np.zeros(length),
        "one value": lambda: np.full(length, random.integers(-255, 256)),
        "uniform": lambda: random.permutation(np.arange(length) % 511 - 255),
        "palette": lambda: random.choice(random.integers(-255, 256, random.integers(2, 40)), length),
        "bell": lambda: random.laplace(0, 2 ** random.uniform(-1, 6), length),
        "far bell": lambda: random.normal(random.integers(-100, 100), 4, length),
    }[kind]()
    return np.clip(np.round(values), -255, 255) * (
        random.random(length) >= draw(st.sampled_from([0, 0, 0.5, 0.9, 0.999]))
    )


def weight_sequences():
    return st.lists(_section(), min_size=1, max_size=4).map(lambda parts: np.concatenate(parts).astype(np.int16))
