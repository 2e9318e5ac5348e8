"""File sizes beside Vela's or the vendor's, with the saving by cause. Placement is off, since it is about reads.

python -m benchmarks.sizes FOLDER_OR_MODEL...
"""

import statistics
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np

import npu_encode
from benchmarks.measure import STANDARD_OPTIONS, models_in, print_header, print_row
from npu_encode.codec.decoder import decode_with_slices
from npu_encode.constants.pieces import find_pieces
from npu_encode.constants.store import StreamStore
from npu_encode.constants.trace import trace_constants
from npu_encode.constants.weights import WeightStream, WeightStreams
from npu_encode.containers.detect import open_model
from npu_encode.vela.compiler import run_vela
from npu_encode.vela.options import VelaOptions

CAUSES = {
    "weights": ["weights"],
    "unread, duplicate": ["never read", "duplicates", "scales", "tables"],
    "fills": ["constant feature maps"],
    "commands": ["commands", "container and CPU data"],
}


def weight_streams(data: bytes) -> list[WeightStream]:
    known = WeightStreams(StreamStore())
    programs = [call.stream.program() for call in open_model(data).calls]
    pieces = [piece for program in programs for piece in find_pieces(program, trace_constants(program).streams, known)]
    return list(dict.fromkeys(piece.source for piece in pieces if isinstance(piece.source, WeightStream)))


def slices_and_palettes(streams: list[WeightStream]) -> str:
    slices = np.concatenate([decode_with_slices(stream.content, len(stream.weights.values))[1] for stream in streams])
    return f"{len(slices)}/{slices['is_new'].sum()}"


def entropy_bytes(streams: list[WeightStream]) -> int:
    """Of each stream by itself, padding included. Slices can beat it, since they see where values differ."""
    counts = [np.unique(stream.weights.values, return_counts=True)[1] for stream in streams]
    return round(sum(-(each * np.log2(each / each.sum())).sum() for each in counts) / 8)


if __name__ == "__main__":
    titles = ("model", "before", "default", "search", "saved", *CAUSES, "slices/palettes before", "after")
    print_header(*titles, "weight bytes", "entropy")
    ratios = defaultdict(list)
    for model in (each for each in models_in(map(Path, sys.argv[1:])) if each.suffix == ".tflite"):
        try:
            is_compiled = bool(open_model(data := model.read_bytes()).calls)
        except npu_encode.InputError:
            continue
        data = data if is_compiled else run_vela(data, VelaOptions(**STANDARD_OPTIONS)).model
        plain, search = (npu_encode.compile(data, encoder=name, placement=False) for name in ("vela", "search"))
        old, new = search.before.bytes_by_kind, search.after.bytes_by_kind
        streams = weight_streams(search.data)
        print_row(
            *(model.stem, len(data), len(plain.data), len(search.data), f"{1 - len(search.data) / len(data):.1%}"),
            *(sum(old[kind] - new[kind] for kind in kinds) for kinds in CAUSES.values()),
            *(
                slices_and_palettes(weight_streams(data)),
                slices_and_palettes(streams),
                new["weights"],
                entropy_bytes(streams),
            ),
        )
        for name, result in (("default", plain), ("search", search)):
            ratios["compiled" if is_compiled else "source", name].append(len(result.data) / len(data))
    print()
    for (kind, name), found in ratios.items():
        print(
            f"{len(found)} {kind} models, {name}: {1 - statistics.geometric_mean(found):.1%} smaller (geometric mean)"
        )
