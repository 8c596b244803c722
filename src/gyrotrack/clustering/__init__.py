"""The stages of HyperTrack that hold for any point cloud."""
