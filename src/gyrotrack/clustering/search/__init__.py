"""From scored edges to candidate clusters."""
