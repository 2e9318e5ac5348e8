"""Says which layer each operation of a compiled model belongs to."""

from bisect import bisect_right
from collections.abc import Mapping, Sequence

from npu_encode.constants.store import StreamStore
from npu_encode.constants.trace import trace_constants
from npu_encode.containers.container import Container
from npu_encode.containers.tflite.residents import programs_in_flash
from npu_encode.layers.recovery.recover import recover
from npu_encode.npu import operations as ops
from npu_encode.npu.joining import joined, numbered, pools_of
from npu_encode.npu.loops import times_of

KernelNames = Mapping[str, Sequence[str | None]]  # by NPU operator: each kernel's source layer, where that is known
Labels = dict[str, list[str]]  # by NPU operator, for each operation. Loops count unrolled in both.


def operation_labels(container: Container, names: KernelNames) -> Labels:
    """A kernel without a name gets that of its layer's number and shape. A copy belongs to the layer that needs it."""
    titles, labels = iter(_kernel_titles(container)), Labels()
    for call in container.calls:
        known, own = iter(names.get(call.name, ())), list[str]()
        for operation in call.stream.unrolled.operations:
            is_kernel = isinstance(operation, ops.Kernel)
            title = next(titles) if is_kernel else ""
            own.append((is_kernel and next(known, None)) or title)
        labels[call.name] = own
    for pool in pools_of(programs_in_flash(container)).values():
        for program in joined(pool):
            trace, places = trace_constants(program), numbered(program)
            for read in sorted(trace.streams + trace.tables + trace.staged, key=lambda read: -read.kernel):
                name, number = places[read.kernel]
                for copy in read.copies:
                    labels[places[copy][0]][places[copy][1]] = labels[name][number]
    for own in labels.values():
        for index in reversed(range(len(own))):
            own[index] = own[index] or [*own[index + 1 : index + 2], "copies at the end"][0]
    return labels


def inherited_names(given: Container, origins: Mapping[str, Sequence[int]]) -> KernelNames:
    """Names each kernel of a result after the layer of `given` that it came from."""
    titles, names = iter(_kernel_titles(given)), {}
    for call in given.calls:
        kernels = (each for each in call.stream.unrolled.operations if isinstance(each, ops.Kernel))
        own = {number: next(titles) for number, _ in enumerate(kernels)}
        names[call.name] = [own.get(number) for number in origins.get(call.name, ())]
    return names


def _kernel_titles(container: Container) -> list[str]:
    titles, count = list[str](), 0
    for pool in pools_of(programs_in_flash(container)).values():
        starts: dict[int, int] = {}
        by_start: dict[int, str] = {}
        for recovered in recover(joined(pool), container.sram_region, StreamStore()):
            starts |= recovered.layer_starts()
            for kernel in recovered.program.operations:
                if isinstance(kernel, ops.Kernel) and starts[kernel.origin] == kernel.origin:
                    by_start[kernel.origin], count = f"layer {count}: {_described(kernel)}", count + 1
        # Depth slices and the rounds of a loop follow their first.
        firsts = sorted(starts)
        total = sum(times_of(each) for program in pool for each in program.operations if isinstance(each, ops.Kernel))
        titles += [by_start[starts[firsts[bisect_right(firsts, number) - 1]]] for number in range(total)]
    return titles


def _described(kernel: ops.Kernel) -> str:
    window = f" {kernel.window.height}x{kernel.window.width}" if isinstance(kernel, ops.WindowKernel) else ""
    inputs = f", from depth {kernel.ifm.depth}" if ops.sums_channels(kernel) else ""
    return f"{ops.kind_name(kernel)}{window}, width {kernel.ofm.width}{inputs}"
