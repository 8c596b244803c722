from gyrotrack.io.experiments.acts import ID_FIELDS

__all__ = ["ID_FIELDS"]
