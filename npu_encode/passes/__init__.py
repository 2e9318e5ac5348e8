"""TVM passes over the Ethos-U dialect."""

from npu_encode.passes.encode import EncodeConstants, encode_constants
from npu_encode.passes.old_forms import CopyComputeReordering, MergeConstants
from npu_encode.passes.place import PlaceConstants

__all__ = ["CopyComputeReordering", "EncodeConstants", "MergeConstants", "PlaceConstants", "encode_constants"]
