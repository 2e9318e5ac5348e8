"""TVM passes over the Ethos-U dialect."""

from npu_encode.passes.encode import EncodeConstants, encode_constants
from npu_encode.passes.place import PlaceConstants

__all__ = ["EncodeConstants", "PlaceConstants", "encode_constants"]
