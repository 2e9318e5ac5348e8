"""TVM passes over the Ethos-U dialect."""

from npu_encode.passes.encode import EncodeConstants, encode_constants

__all__ = ["EncodeConstants", "encode_constants"]
