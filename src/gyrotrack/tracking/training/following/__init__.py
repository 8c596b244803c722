"""Training the general pass: the survey of the detector, its voxels, and then each network in turn."""
