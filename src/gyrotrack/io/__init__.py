"""File formats, to and from plain arrays. Nothing here knows a model."""
