"""The TIR dialect: its calls and operands, and TIR to `Program` and back."""
