"""`python -m npu_encode.tvmc`."""

from npu_encode.cli.tvmc import run

if __name__ == "__main__":
    run()
