"""The Python between the kernels, as C. `docs/kernels.md` says how it works, and what that Python may do."""
