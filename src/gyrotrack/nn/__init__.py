"""The networks that several models share: perceptron, attention and Set Transformer."""
