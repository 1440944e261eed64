"""The `_turnd/` methods. Each handler has the name of its method, and `protocol` says what it does."""
