"""The samples and the loss of each network in a round."""
