"""What the tracker and the clusterer share: voxels, assignment and score."""
