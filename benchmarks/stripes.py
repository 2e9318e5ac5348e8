"""Time of the pass as the number of stripes grows. Target: the time for each stripe stays level.

python -m benchmarks.stripes
"""

import time

from benchmarks.measure import print_header, print_row
from npu_encode.passes import encode_constants
from tests.passes.test_founding_case import CONSTANTS, stripes

if __name__ == "__main__":
    encode_constants(stripes(2), CONSTANTS, "ethos-u55-128")
    print_header("stripes", "seconds", "ms for each")
    for count in (1000, 3000, 10000):
        module, start = stripes(count), time.perf_counter()
        encode_constants(module, CONSTANTS, "ethos-u55-128")
        seconds = time.perf_counter() - start
        print_row(count, f"{seconds:.2f}", f"{1000 * seconds / count:.2f}")
