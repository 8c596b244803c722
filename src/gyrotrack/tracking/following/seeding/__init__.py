"""From hits to scored triplets: voxel pairs, doublets, gates and the GNN."""
