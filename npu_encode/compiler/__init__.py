"""Makes candidates for a model, chooses one, emits it and has it proved."""
