"""The CPUs that a library can be built for: this machine's, or one of x86-64's standard levels."""

NATIVE = "native"
_V2 = ("ssse3", "sse4.1", "sse4.2", "popcnt")
_V3 = (*_V2, "avx", "avx2", "fma", "bmi", "bmi2")
_V4 = (*_V3, "avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl")
LEVELS = {"x86-64-v2": _V2, "x86-64-v3": _V3, "x86-64-v4": _V4}  # by the names that LLVM and GCC share
# What else LLVM uses of its own accord, where a CPU has it.
_LATER = (
    "avx512vbmi",
    "avx512vbmi2",
    "avx512vnni",
    "avx512ifma",
    "avx512bitalg",
    "avx512vpopcntdq",
    "gfni",
    "sse4a",
)


def cpu_check(features: set[str]) -> str:
    """A C expression for whether the CPU that runs it has these features."""
    return " && ".join(
        ["1", *(f'__builtin_cpu_supports("{name}")' for name in _V4 + _LATER if name in features)]
    )
