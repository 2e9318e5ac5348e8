"""`python -m npu_encode`."""

from npu_encode.cli.main import run

run()
