"""Time and memory of the search as one stream grows. Target: both stay level for each weight.

python -m benchmarks.search_scaling
"""

from benchmarks.measure import print_header, print_row, python

_PROGRAM = """
import sys, time, numpy as np
from npu_encode.codec.search.encoder import searched
import npu_encode.codec.search.sections
random = np.random.default_rng(0)
spreads = random.uniform(2, 30, int(sys.argv[1]))
parts = [random.laplace(0, spread, 1000).clip(-127, 127).astype(np.int16) for spread in spreads]
values, start = np.concatenate(parts), time.perf_counter()
with searched([values]) as found:
    next(found)
print(time.perf_counter() - start)
"""

if __name__ == "__main__":
    idle = python("-c", _PROGRAM, "1", repeats=2).peak_mib
    print_header("weights", "seconds", "ns for each", "bytes for each")
    for thousands in (3500, 10000, 35000):
        cost, count = python("-c", _PROGRAM, str(thousands)), 1000 * thousands
        seconds = float(cost.output)
        print_row(
            count, f"{seconds:.1f}", round(1e9 * seconds / count), f"{(cost.peak_mib - idle) * 2**20 / count:.1f}"
        )
