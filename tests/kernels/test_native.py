"""Each function here runs once in Python, and once as the C that the interpreter writes for it."""

import ctypes
import math
import shutil
from typing import NamedTuple

import numpy as np
import pytest
import torch
from scipy.special import softmax

from gyrotrack.core.errors import GyrotrackError
from gyrotrack.kernels import segments
from gyrotrack.kernels.launch import empty, kernel, launch, run
from gyrotrack.kernels.native.interpreter import Interpreter
from gyrotrack.kernels.native.machine_code import link
from gyrotrack.kernels.native.program import NotExportable, Program
from gyrotrack.kernels.native.scalars import Scalar
from gyrotrack.kernels.native.tensors import SymbolicTensor

pytestmark = pytest.mark.skipif(not shutil.which("cc"), reason="there is no C compiler")

INTERNAL, RAISED = -7, -1
CASES = []


def case(function):
    """`function(x, k)` gets (n, 3) floats and (n,) integers from 0 to 4, and returns numbers and tensors."""
    CASES.append(function)
    return function


class Pair(NamedTuple):
    values: torch.Tensor
    count: int


@case
def arithmetic(x, k):
    n = len(k)
    return (
        (k - 2) // 2,
        (k - 3) % 3,
        x * k[:, None] / 3,
        2 / x,
        (k << 2 | 1) ^ ~k,
        -n // 4,
        -n % 4,
        n / 4,
        x**2,
    )


@case
def remainders_of_floats(x, k):
    return x % 0.7, x // -0.3, x.numpy() % -2, (len(k) - 4.5) % 2, (len(k) - 4.5) // 2


@case
def conversions(x, k):
    return (
        (x * 5).int(),
        (k > 1).float() + x[:, 0],
        k.double() / 7,
        ~(k > 1) & (x[:, 0] < 0),
        x.clamp(-1, 0.5),
    )


@case
def views(x, k):
    n = len(k)
    return (
        x.T[1:, :: 1 + n // 4],
        x.numpy()[::-1],
        x[n // 2 :, [2, 0]],
        x.flatten()[-4:],
        x.T.reshape(-1),
        x[..., None].flip(0),
        k[-n // 2 :],
    )


@case
def joining(x, k):
    padded = torch.nn.functional.pad(x, (1, 2), value=7.0)
    return torch.cat([x, padded], 1), torch.stack([k, -k], 1), k.diff(), torch.arange(1, len(k) + 1, 3)


@case
def sums(x, k):
    return x.sum(0), x.amax(1), (x > 0).any(1), k.cumsum(0), x.cumsum(1), (k > 0).all(), x.mean(1), x.std(1)


@case
def selecting(x, k):
    table = torch.zeros(5, 3).index_add(0, k, x, alpha=-2)
    table[1:3] += 1
    table[0, k % 3] = 9.0
    return table[k - 2], x[k > 1], k.bincount(minlength=5), segments.owners(segments.starts_of(k))


@case
def sorting(x, k):
    ordered, order = k.sort(stable=True)
    coarse = (x[:, 0] * 2).round()
    starts = segments.starts_of_keys(ordered, 5)
    return order, coarse.argsort(descending=True, stable=True), x[:, 1].double().argsort(), starts


@case
def branches(x, k):
    found = None
    pair = Pair(x, 1)
    if len(k) > 3 and (first := int(k[0])) != 2:
        pair = Pair(x.T[:2].T, first)
        found = 0.5
    elif not len(k):
        return Pair(torch.ones(2, 2), -1)
    return Pair(pair.values * (3 if found is None else found), pair.count if 1 < len(k) <= 9 else 8)


@case
def loops(x, k):
    kept = x[:0]
    a, b = 0, 1
    for i in range(len(k)):
        a, b = b, (a + b) % 1000
        if k[i] == 0:
            continue
        if i > 20:
            break
        while len(kept) < k[i] + i:
            kept = torch.cat([kept + 1, x[i : i + 1]])
    for limit in (30, 7, 2):
        if len(k) > limit:
            break
    return kept, a, limit, math.hypot(a, 0.5), max(a, 3, len(k)), abs(a - 50)


@case
def errors(x, k):
    if len(k) == 1:
        raise GyrotrackError(f'{len(k)} row, {x[0, 0]:.2f} or {len(k) / 3:.0%} of "χ" in {3000:,}')
    return (x.index_select(0, k),)


@case
def numpy_types_and_indices(x, k):
    x, k = x.numpy().astype(float), k.numpy()
    table = np.zeros((len(k), 2, 3))
    table[k > 2] = 0, 0.5, 1
    table[:, 1] += x * [1, 1, 0] + k[:, None] / 3
    table[k % 2 == 0] *= -1
    picked = x[np.arange(len(k)), k % 3]
    return (
        table.mT,
        picked,
        np.where(k > 1, k, np.nan),
        np.append(0, k.cumsum()),
        x.argmax(1),
        x.clip(max=0.3),
    )


@case
def numpy_groups(x, k):
    x, k = x.numpy().astype(float), k.numpy()
    order = np.lexsort((*x.round().T, k))
    rows = np.column_stack(
        [x.take(order, 0), np.searchsorted([0.5, 2], k), np.tile([1, len(k)], (len(k), 1))]
    )
    middle = np.median(np.append(x, 0.1))
    return rows, np.bincount(k, x[:, 0], 7), np.repeat(x[:, 1], k), middle, softmax(np.append(x, 0), 0)


@case
def numpy_average(x, k):
    return (np.average(x.numpy().T, 0, [1, 2, 0.5]),)


@case
def not_a_number(x, k):
    y = x[:, 0].log()
    z = y.numpy()
    of_torch = y.sign(), y.clamp(-1, 0), y.argsort(stable=True), x.log().amax(1)
    return *of_torch, np.sign(z), np.maximum(z, 0), np.searchsorted([-1, 0], z), np.argsort(-z, kind="stable")


@case
def numpy_algebra(x, k):
    x = x.numpy().astype(float)
    matrices = x[:, :, None] * np.cross([0, 0.3, 1], x)[:, None] + np.eye(3) * x[:, :1, None]
    values, vectors = np.linalg.eigh(matrices)
    turned = (x[:, 0] + 1j * x[:, 1]) * np.exp(1j * x[:, 2]).conj()
    lengths = np.linalg.norm(x, axis=1, keepdims=True)
    return (
        values,
        abs(vectors),
        matrices @ matrices.mT,
        x @ np.ones(3),
        np.angle(turned),
        turned.imag,
        lengths,
    )


@kernel
def _scale(i, out, pair, factor, is_on):
    out[i] = pair.values[i, 1] * factor + pair.count * is_on


@kernel
def _total(values):
    return values.sum()


@case
def kernels(x, k):
    out = empty(len(k), torch.float32)
    launch(_scale, len(k), out, Pair(x[:, 1:], len(k)), 0.5 * len(k), len(k) > 5)
    return out, run(_total, k)


def as_doubles(function, x, k):
    parts = [part.numpy() if isinstance(part, torch.Tensor) else part for part in function(x, k)]
    return torch.from_numpy(np.concatenate([np.asarray(part, float).ravel() for part in parts]))


def write(program, function):
    n = Scalar("n", int)
    x = SymbolicTensor.dense("borrow(x)", torch.float32, (n, 3))
    k = SymbolicTensor.dense("borrow(k)", torch.int32, (n,))
    with program.function(f"PUBLIC {function.__name__}(void *x, void *k, int64_t n, void *out)"):
        values = Interpreter({}).call(as_doubles, function, x, k)
        SymbolicTensor.dense("borrow(out)", torch.float64, values.shape).copy_(values)
        program.emit(f"status = {values.shape[0].code};")


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    folder = tmp_path_factory.mktemp("native")
    program = Program(lambda _: str(RAISED))
    for function in CASES:
        write(program, function)
    program.functions.append("PUBLIC const char *message(void) { return last_failure(); }")
    (folder / "codes.h").write_text(f"enum {{ GYROTRACK_INTERNAL = {INTERNAL}, GYROTRACK_NO_MEMORY = -4 }};")
    public = '#define PUBLIC __attribute__((visibility("default")))'
    program.functions.insert(0, public)
    link(program, folder / "cases.so", folder / "codes.h", [], {}, ["cc"])
    library = ctypes.CDLL(str(folder / "cases.so"))
    library.message.restype = ctypes.c_char_p
    return library


@pytest.mark.filterwarnings("ignore:std")  # of no rows
@pytest.mark.parametrize("function", CASES)
def test_the_c_does_as_the_python(library, function):
    random = np.random.default_rng(0)
    for n in (0, 1, 2, 4, 5, 6, 9, 10, 40, 300):
        x = torch.from_numpy(random.normal(size=(n, 3)).astype(np.float32))
        k = torch.from_numpy(random.integers(5, size=n, dtype=np.int32))
        out = torch.empty(10_000, dtype=torch.float64)
        x_at, k_at, out_at = (ctypes.c_void_p(tensor.data_ptr()) for tensor in (x, k, out))
        status = getattr(library, function.__name__)(x_at, k_at, ctypes.c_int64(n), out_at)
        try:
            expected = as_doubles(function, x, k)
        except GyrotrackError as error:
            assert (status, library.message().decode()) == (RAISED, str(error))
        except (IndexError, RuntimeError):
            assert function is errors and status == INTERNAL
        else:
            torch.testing.assert_close(out[: max(status, 0)], expected, rtol=1e-6, atol=1e-5, equal_nan=True)


def grows_a_list(x, k):
    parts = []
    for i in range(len(k)):
        parts.append(x[i])
    return parts


def changes_kind(x, k):
    value = x if len(k) else (1, 2)
    return value


def uses_linear_algebra(x, k):
    return torch.linalg.inv(x)


@pytest.mark.parametrize(
    ("function", "cause"),
    [(grows_a_list, "list changes"), (changes_kind, "`value`"), (uses_linear_algebra, "inv")],
)
def test_what_has_no_meaning_in_c_is_refused_with_its_line(function, cause):
    with pytest.raises(NotExportable, match=rf"(?s){cause}.*test_native, line \d+"):
        write(Program(str), function)
