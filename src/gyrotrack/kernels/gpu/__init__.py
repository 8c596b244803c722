"""What only an NVIDIA GPU needs: compiling a kernel for it, launching it there, and its perceptrons."""
