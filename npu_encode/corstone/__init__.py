"""Runs NPU operators on Corstone-300 under our own firmware: on Arm's FVP, or on an emulator of it."""
