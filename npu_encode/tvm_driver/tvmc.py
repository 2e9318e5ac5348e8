"""`npu_encode.tvmc`, as `from tvm.driver import tvmc` and `python -m tvm.driver.tvmc` find it."""

from npu_encode.cli.tvmc import run
from npu_encode.tvmc import *  # noqa: F403

if __name__ == "__main__":
    run()
