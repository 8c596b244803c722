"""The track fit for any detector: one Kalman filter, which takes the field, the errors and the material as data."""
