"""The files that users bring and keep: plants, logs and controllers. None is read with pickle."""
