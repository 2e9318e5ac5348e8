"""Finds the tensors that share their channels, so that channels can be dropped or put in another order.

A *bundle* starts at the layers that make its channels, runs through layers that treat each channel by itself, and ends
at the layers that sum over them. One that reaches anything else, or a tensor of the CPU's, is left alone.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace

import numpy as np

from npu_encode.codec.scales import ScaleRecords, pack_records, unpack_records
from npu_encode.layers.rewrites.draft import Draft
from npu_encode.layers.rewrites.pixels import Pixels, with_depth
from npu_encode.layers.weights import values_of
from npu_encode.npu import operations as ops
from npu_encode.npu.blocks import reblocked
from npu_encode.npu.chains import chained, is_regular, members, own_inputs
from npu_encode.npu.memory import aligned
from npu_encode.npu.program import feature_maps
from npu_encode.npu.scaling import is_linear
from npu_encode.npu.sparsity import suited_to


@dataclass(eq=False)
class Product:
    """A convolution or a depthwise layer, with constants that may be changed."""

    index: int
    is_depthwise: bool
    weights: np.ndarray  # OHWI
    records: ScaleRecords

    def keep_outputs(self, channels: np.ndarray) -> None:
        self.weights, self.records = self.weights[channels], ScaleRecords(*(each[channels] for each in self.records))

    def stored_in(self, kernel: ops.WeightedKernel, draft: Draft) -> ops.WeightedKernel:
        records = pack_records(*self.records, draft.accelerator.family.record_layout(kernel, draft.accelerator))
        weights, scales = (draft.constants.span_of(np.ascontiguousarray(each)) for each in (self.weights, records))
        return replace(suited_to(kernel, self.weights), weights=(weights,), scales=(scales,))


def products_of(draft: Draft) -> dict[int, Product]:
    """Leaves out layers that share their weights, and those whose sums another goes on from."""
    accelerator, operations, found = draft.accelerator, draft.operations, {}
    weighted = {n: each for n, each in enumerate(operations) if isinstance(each, ops.WeightedKernel)}
    readers = Counter(kernel.weights[0].buffer for kernel in weighted.values())
    for index, kernel in weighted.items():
        is_continued = any(
            isinstance(each, ops.Kernel) and not is_regular(each) for each in operations[index + 1 :][:1]
        )
        is_own = readers[kernel.weights[0].buffer] == 1 and not kernel.loop and not is_continued
        is_own &= np.abs(values_of(kernel.weights)).sum(axis=(1, 2, 3)).max() << 8 < 1 << 31  # or it may overflow
        if is_own and is_linear(kernel):
            records = unpack_records(values_of(kernel.scales), accelerator.family.record_layout(kernel, accelerator))
            found[index] = Product(index, isinstance(kernel, ops.Depthwise), values_of(kernel.weights), records)
    return found


@dataclass(eq=False)
class Bundle:
    tensors: list[Pixels] = field(default_factory=list)
    makers: list[Product] = field(default_factory=list)  # with the depthwise layers on the way
    users: list[Product] = field(default_factory=list)

    @property
    def depth(self) -> int:
        return len(self.makers[0].weights)

    def weights_in(self, user: Product) -> np.ndarray:
        """Returns a user's weights by output, place and channel. A dense layer may read several pixels as one."""
        return user.weights.reshape(len(user.weights), -1, self.depth)

    def select(self, channels: np.ndarray) -> None:
        """Keeps these channels, in this order. `store` then changes the layers."""
        for user in self.users:
            user.weights = self.weights_in(user)[:, :, channels].reshape(*user.weights.shape[:3], -1)
        for maker in self.makers:
            maker.keep_outputs(channels)


def find_bundles(draft: Draft, products: dict[int, Product], pixels: dict[tuple[int, str], Pixels]) -> list[Bundle]:
    roots: dict[Pixels | None, Pixels | None] = {each: each for each in (*pixels.values(), None)}

    def root(tensor: Pixels | None) -> Pixels | None:
        while roots[tensor] is not tensor:
            roots[tensor] = tensor = roots[roots[tensor]]
        return tensor

    for index, kernel in enumerate(draft.operations):
        for first, *others in _sharing(index, kernel, products, pixels) if isinstance(kernel, ops.Kernel) else ():
            for other in others:
                roots[root(other)] = root(first)
    bundles: dict[Pixels | None, Bundle] = defaultdict(Bundle)
    for tensor in dict.fromkeys(pixels.values()):
        bundles[root(tensor)].tensors.append(tensor)
    for index, product in products.items():
        bundles[root(pixels.get((index, "ofm")))].makers.append(product)
        if not product.is_depthwise:
            bundles[root(pixels.get((index, "ifm")))].users.append(product)
    return [each for key, each in bundles.items() if key is not root(None) and each.makers and each.users]


def _sharing(
    index: int, kernel: ops.Kernel, products: dict[int, Product], pixels: dict[tuple[int, str], Pixels]
) -> list[list[Pixels | None]]:
    """Lists the groups of tensors that must have the same channels. Those with None must keep theirs."""
    maps = feature_maps(kernel)
    tensors = {name: pixels.get((index, name)) for name in maps}
    has_constants = isinstance(kernel, ops.WindowKernel) and bool(kernel.scales)
    if index not in products and (has_constants or ops.sums_channels(kernel)):
        return [[None, *tensors.values()]]
    groups: list[list[Pixels | None]] = [[]]
    for name, tensor in tensors.items():
        pixels_read, rest = divmod(maps[name].depth, tensor.whole.depth if tensor else 1)
        if name == "ifm" and ops.sums_channels(kernel):
            groups.append([tensor, None] if rest else [tensor])
        elif maps[name].depth == 1 < kernel.ofm.depth:  # it is broadcast
            groups.append([tensor, None])
        else:
            groups[0] += (
                [tensor] if (pixels_read, rest) == (1, 0) and maps[name].depth == kernel.ofm.depth else [tensor, None]
            )
    return groups


def store(draft: Draft, bundles: list[Bundle]) -> None:
    """Writes the bundles' depths and constants into the layers."""
    given, changed = list(draft.operations), set[int]()
    for bundle in bundles:
        for tensor in (each for each in bundle.tensors if each.whole.depth != bundle.depth):
            tensor.change(draft, lambda view, own=tensor, depth=bundle.depth: with_depth(view, own.whole, depth))  # type: ignore[misc]
            changed.update(use.index for use in tensor.uses)
    for product in {each for bundle in bundles for each in (*bundle.makers, *bundle.users)}:
        draft.operations[product.index] = product.stored_in(draft.operations[product.index], draft)
    for index in changed:
        draft.operations[index] = _refitted(
            _with_linked_depth(draft.operations[index], given[index]), given[index], draft
        )
    if not all(draft.operations[index] for index in changed):
        draft.operations = given


def _with_linked_depth(kernel: ops.Kernel, given: ops.Kernel) -> ops.Kernel:
    """Gives the links of a chain, and its scalars, the depth of its output."""
    old, new = given.ofm.depth, members(kernel)[-1].ofm.depth
    found = []
    for member in members(kernel):
        maps = {**own_inputs(member), "ofm": member.ofm}
        links = {
            name: each._replace(depth=new) for name, each in maps.items() if not each.tiles[0] and each.depth == old
        }
        found.append(replace(member, **links))  # type: ignore[arg-type]
    return chained(found)


def _refitted(kernel: ops.Kernel, given: ops.Kernel, draft: Draft) -> ops.Kernel | None:
    """It keeps its traversal and its block where they still suit it."""
    assert given.block
    step = draft.accelerator.family.block_range(kernel, draft.accelerator)[0].depth
    block = given.block._replace(depth=min(given.block.depth, aligned(kernel.ofm.depth, step)))
    options = [each for each in (reblocked(kernel, block, draft.accelerator), draft.reshaped(kernel)) if each]
    return options[int(draft.cycles(options).argmin())] if options else None
