"""A saved model, or zero-shot, and its answers."""
