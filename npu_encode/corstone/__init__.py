"""Runs NPU operators on a Corstone board under our own firmware: on Arm's FVP, or on an emulator of it."""
