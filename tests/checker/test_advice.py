"""Advice is true: following it gives right values, and a right kernel gets none."""

import functools
import textwrap

import numpy as np
import pytest
from numba import cuda, int32

import tiling
from tiling.checker import strides
from tiling.checker.rules import halving
from tiling.source import keep_source

each_language = pytest.mark.parametrize("language", ["numba", "c"])
with_and_without_expected = pytest.mark.parametrize("compare", [True, False])


@functools.cache
def define(source):
    source = textwrap.dedent(source).lstrip("\n")
    if "__global__" in source:
        return tiling.from_c(source)
    keep_source(label := f"<kernel {hash(source)}>", source)
    exec(compile(source, label, "exec"), names := {"cuda": cuda, "int32": int32})
    return cuda.jit(names["kernel"])


def check(source, grid, block, a, expected, *more, compare=True):
    """Every kernel here takes an input and an output of zeros, and then numbers."""
    a, out = np.int32(a), np.zeros(np.shape(expected), np.int32)
    args, expected = (a, out, *more), expected if compare else None
    report = tiling.check(
        define(source), grid, block, *args, out=out, expected=expected, repair=False
    )
    if "__global__" in source:
        assert "cuda." not in str(report) and ".shape" not in str(report)
    return report


def labels(report):
    return [(each.kind, each.pattern) for each in report.findings]


def changed(source, old, new):
    assert old in source
    return source.replace(old, new)


# Blocks that write the same cells.

HISTOGRAM = {
    "numba": """
        def kernel(a, counts, n):
            bins = cuda.shared.array(8, int32)
            b, i = cuda.threadIdx.x, cuda.grid(1)
            if b < 8:
                bins[b] = 0
            cuda.syncthreads()
            if i < n:
                cuda.atomic.add(bins, a[i] & 7, 1)
            cuda.syncthreads()
            if b < 8:
                counts[b] = bins[b]
        """,
    "c": """
        __global__ void kernel(const int *a, int *counts, int n) {
            __shared__ int bins[8];
            int b = threadIdx.x, i = blockIdx.x * blockDim.x + b;
            if (b < 8) bins[b] = 0;
            __syncthreads();
            if (i < n)
                atomicAdd(&bins[a[i] & 7], 1);
            __syncthreads();
            if (b < 8)
                counts[b] = bins[b];
        }""",
}
ADDITION = {"numba": "cuda.atomic.add(counts, b, bins[b])", "c": "atomicAdd(&counts[b], bins[b])"}
UNEVEN, EVEN = np.random.default_rng(0).integers(0, 8, 90), np.arange(96) % 8


def count(source, values, **options):
    return check(source, 3, 32, values, np.bincount(values, minlength=8), len(values), **options)


@each_language
@pytest.mark.parametrize(
    "values, compare, pattern",
    [
        (UNEVEN, True, "partial-results"),
        (UNEVEN, False, "partial-results"),
        (EVEN, True, "partial-results"),
        (EVEN, False, "same-value"),
    ],
)
def test_blocks_that_overwrite_their_counts_are_told_to_add(language, values, compare, pattern):
    fault = count(HISTOGRAM[language], values, compare=compare).faults[0]
    assert (fault.kind, fault.pattern) == ("race", pattern)
    assert "atomic" in fault.advice and "threadIdx" not in fault.advice
    mended = changed(HISTOGRAM[language], "counts[b] = bins[b]", ADDITION[language])
    assert not count(mended, values).findings


@each_language
@with_and_without_expected
@pytest.mark.parametrize("values", [UNEVEN % 5, UNEVEN | 1, np.arange(90) // 12])
def test_an_empty_bin_is_not_taken_for_another_blocks_cell(language, values, compare):
    guard = {"numba": "if b < 8:\n                counts", "c": "if (b < 8)\n"}[language]
    nonzero = guard.replace("8", f"8 {'&&' if language == 'c' else 'and'} bins[b] > 0")
    report = count(changed(HISTOGRAM[language], guard, nonzero), values, compare=compare)
    assert "atomic" in report.faults[0].advice
    assert {each.pattern for each in report.findings} <= {None, "partial-results"}


@with_and_without_expected
def test_equal_sums_of_blocks_in_one_cell_are_told_to_add(compare):
    source = """
        def kernel(a, total):
            if cuda.threadIdx.x == 0:
                total[0] = a[2 * cuda.blockIdx.x] + a[2 * cuda.blockIdx.x + 1]
        """
    assert "atomic" in check(source, 2, 4, [1] * 4, [4], compare=compare).faults[0].advice


@with_and_without_expected
@pytest.mark.parametrize("read, may_be_parts", [("threadIdx.x", False), ("grid(1)", True)])
def test_cells_left_for_other_blocks_still_ask_for_an_index(read, may_be_parts, compare):
    source = f"def kernel(a, out):\n    out[cuda.threadIdx.x] = a[cuda.{read}]"
    values = np.arange(1, 13)
    fault = check(source, 3, 4, values, values, compare=compare).faults[0]
    assert (fault.pattern, "atomic" in fault.advice) == ("block-ignored", may_be_parts)
    assert check(source.replace("threadIdx.x", "grid(1)"), 3, 4, values, values).ok


def test_adding_is_not_advised_for_a_flag_or_for_values_that_are_right():
    flag = "def kernel(a, out):\n    if a[cuda.grid(1)] == 5:\n        out[0] = 1"
    whole = "def kernel(a, out):\n    if cuda.grid(1) % 2 == 0:\n        out[0] = a[0]"
    for report in (
        check(flag, 2, 2, [5, 0, 5, 0], [1], compare=False),
        check(whole, 2, 2, [5], [5]),
    ):
        assert labels(report) == [("race", "same-value")] and "atomic" not in str(report)


def test_cells_that_the_data_chooses_say_nothing_about_the_launch():
    source = "def kernel(a, out):\n    i = cuda.grid(1)\n    out[a[i]] = i"
    assert labels(check(source, 2, 2, [0, 1, 0, 2], [0, 1, 3], compare=False)) == [("race", None)]


# A launch that a GPU refuses.

TWICE = {
    "numba": """
        def kernel(a, out, n):
            i = cuda.grid(1)
            if i < n:
                out[i] = 2 * a[i]
        """,
    "c": """
        __global__ void kernel(const int *a, int *out, int n) {
            int i = blockIdx.x * blockDim.x + threadIdx.x;
            if (i < n) out[i] = 2 * a[i];
        }""",
}


@each_language
def test_a_swapped_launch_is_given_the_right_way_round(language):
    a = np.arange(40_000)
    (fault,) = check(TWICE[language], 32, 1250, a, 2 * a, len(a)).faults
    assert fault.kind == "bad-launch" and "grid=1250 and block=32" in fault.message
    assert check(TWICE[language], 1250, 32, a, 2 * a, len(a)).ok


@pytest.mark.parametrize(
    "grid, block, exchanged, smaller",
    [
        (2000, 2000, None, "such as 256,"),
        ((8, 4), (40, 50), "grid=(40, 50) and block=(8, 4)", "such as (16, 16),"),
        ((40, 40), (40, 40), None, "such as (16, 16),"),
        ((2, 2, 70), (16, 16, 16), None, "such as (8, 8, 8),"),
        ((4, 4, 4), (1, 2, 70), "grid=(1, 2, 70) and block=(4, 4, 4)", "another axis"),
    ],
)
def test_only_a_legal_exchange_is_offered(grid, block, exchanged, smaller):
    (fault,) = check(TWICE["numba"], grid, block, [1], [2], 1).faults
    assert smaller in fault.message
    assert exchanged in fault.message if exchanged else "swapped" not in fault.message


# Halving an odd count.

REDUCTION = {
    "numba": """
        def kernel(a, sums):
            part = cuda.shared.array(128, int32)
            t, width = cuda.threadIdx.x, cuda.blockDim.x
            part[t] = a[cuda.grid(1)]
            cuda.syncthreads()
            gap = width // 2
            while gap > 0:
                if t < gap:
                    part[t] += part[t + gap]
                cuda.syncthreads()
                gap //= 2
            if t == 0:
                sums[cuda.blockIdx.x] = part[0]
        """,
    "c": """
        __global__ void kernel(const int *a, int *sums) {
            __shared__ int part[128];
            int t = threadIdx.x, width = blockDim.x;
            part[t] = a[blockIdx.x * width + t];
            __syncthreads();
            for (int gap = width / 2; gap > 0; gap >>= 1) {
                if (t < gap) part[t] += part[t + gap];
                __syncthreads();
            }
            if (t == 0) sums[blockIdx.x] = part[0];
        }""",
}
ROUNDING_UP = """
    __global__ void kernel(const int *a, int *sums) {
        __shared__ int part[128];
        int t = threadIdx.x;
        part[t] = a[blockIdx.x * blockDim.x + t];
        __syncthreads();
        for (int left = blockDim.x; left > 1; left = (left + 1) / 2) {
            if (t < left / 2) part[t] += part[t + (left + 1) / 2];
            __syncthreads();
        }
        if (t == 0) sums[blockIdx.x] = part[0];
    }"""
FOLDING_BY_HAND = """
    def kernel(a, sums):
        part = cuda.shared.array(128, int32)
        t, left = cuda.threadIdx.x, cuda.blockDim.x
        mine = a[cuda.grid(1)]
        part[t] = mine
        cuda.syncthreads()
        while left > 1:
            half = left // 2
            if t < half:
                mine += part[t + half]
                if t == 0 and left % 2:
                    mine += part[left - 1]
                part[t] = mine
            cuda.syncthreads()
            left = half
        if t == 0:
            cuda.atomic.add(sums, cuda.blockIdx.x, mine)
    """
FOLD = "if t == 0 and left % 2:\n                    mine += part[left - 1]\n                "
FOLDING_FROM_A_VARIABLE = changed(
    changed(FOLDING_BY_HAND, FOLD, ""),
    "half = left // 2\n",
    """half = left // 2
            if left % 2 and t == left - 1:
                cuda.atomic.add(sums, cuda.blockIdx.x, mine)\n""",
)


def reduce(source, width, **options):
    values = np.arange(1, 2 * width + 1)
    return check(source, 2, width, values, values.reshape(2, -1).sum(axis=1), **options)


@each_language
@with_and_without_expected
@pytest.mark.parametrize(
    "width, cell, start", [(96, 2, 64), (100, 24, 64), (65, 64, 64), (3, 2, 2)]
)
def test_halving_an_odd_count_is_a_fault(language, width, cell, start, compare):
    source = REDUCTION[language]
    fault = reduce(source, width, compare=compare).faults[0]
    assert (fault.kind, fault.array, fault.witnesses[0].index) == ("odd-halving", "part", (cell,))
    assert fault.lines == ((6,) if language == "c" or width % 2 else (11,))
    assert f"here {start} " in fault.advice
    guard = f"t < gap {'&&' if language == 'c' else 'and'} t + gap < width"
    half = "width / 2" if language == "c" else "width // 2"
    assert not reduce(changed(changed(source, half, str(start)), "t < gap", guard), width).findings


def test_a_count_that_is_halved_through_another_variable_is_found():
    (fault,) = reduce(changed(FOLDING_BY_HAND, FOLD, ""), 24, compare=False).faults
    assert (fault.kind, fault.lines) == ("odd-halving", (8,))


def test_each_row_of_a_tile_is_a_reduction_of_its_own():
    source = """
        __global__ void kernel(const int *a, int *sums) {
            __shared__ int part[3 * 7];
            int x = threadIdx.x, t = threadIdx.y * 7 + x;
            part[t] = a[threadIdx.y * 6 + x];
            __syncthreads();
            for (int gap = blockDim.x / 2; gap; gap /= 2) {
                if (x < gap) part[t] = max(part[t], part[t + gap]);
                __syncthreads();
            }
            if (x == 0) sums[threadIdx.y] = part[t];
        }"""
    values = np.arange(1, 19).reshape(3, 6)
    assert labels(check(source, 1, (6, 3), values, [6, 12, 18]))[0] == ("odd-halving", None)
    assert not check(source, 1, (6, 3), values[:, ::-1].copy(), [6, 12, 18]).findings


@pytest.mark.parametrize("source", [ROUNDING_UP, FOLDING_BY_HAND, FOLDING_FROM_A_VARIABLE])
def test_right_reductions_of_any_width_are_left_alone(source):
    for width in (*range(1, 34), 96, 100):
        assert reduce(source, width).ok and not reduce(source, width, compare=False).findings


def test_a_right_search_for_the_largest_values_position_is_left_alone():
    source = """
        __global__ void kernel(const int *a, int *where) {
            __shared__ int best[32], at[32];
            int t = threadIdx.x;
            best[t] = a[t], at[t] = t;
            __syncthreads();
            for (int n = blockDim.x; n > 1; n /= 2) {
                int h = n / 2;
                if (t < h && best[t + h] > best[t]) best[t] = best[t + h], at[t] = at[t + h];
                if (t == 0 && n % 2 && best[n - 1] > best[0])
                    best[0] = best[n - 1], at[0] = at[n - 1];
                __syncthreads();
            }
            if (t == 0) where[0] = at[0];
        }"""
    for width in range(3, 32):
        values = np.random.default_rng(width).permutation(width)
        assert not check(source, 1, width, values, [0], compare=False).findings


def test_a_binary_search_is_no_reduction():
    source = """
        def kernel(a, out, wanted):
            table = cuda.shared.array(32, int32)
            t, count, first = cuda.threadIdx.x, cuda.blockDim.x, 0
            table[t] = a[t]
            cuda.syncthreads()
            while count > 0:
                step = count // 2
                if table[first + step] < wanted:
                    first, count = first + step + 1, count - step - 1
                else:
                    count = step
            out[t] = first
        """
    for width in range(3, 32):
        values = np.arange(1, width + 1)
        assert not check(source, 1, width, values, values, 2, compare=False).findings


def test_a_heap_that_one_thread_builds_is_no_reduction():
    source = """
        def kernel(a, largest):
            heap = cuda.shared.array(32, int32)
            for last in range(len(a)):
                heap[last], j = a[last], last + 1
                while j > 1:
                    if heap[j - 1] > heap[j // 2 - 1]:
                        heap[j - 1], heap[j // 2 - 1] = heap[j // 2 - 1], heap[j - 1]
                    j //= 2
            cuda.syncthreads()
            largest[0] = max(heap[0], heap[1])
        """
    for n in range(2, 32):
        values = np.random.default_rng(n).permutation(n) + 1
        assert not check(source, 1, 1, values, [n], compare=False).findings


def test_a_cell_that_is_only_padding_may_be_dropped():
    assert not check(REDUCTION["numba"], 1, 33, [*[1] * 32, 0], [32], compare=False).findings


def test_a_reduction_that_reads_every_cell_is_not_replayed(monkeypatch):
    monkeypatch.setattr(halving, "Replay", None)
    assert reduce(REDUCTION["numba"], 64, compare=False).ok
    assert reduce(ROUNDING_UP, 96, compare=False).ok


# Staging, and indices that come from the data.

MOVING_SUM = {
    "numba": """
        def kernel(a, out, n):
            window = cuda.shared.array(36, int32)
            t, i = cuda.threadIdx.x, cuda.grid(1)
            {own}
            if t < 4:
                {halo}
            cuda.syncthreads()
            if i < n:
                out[i] = window[t] + window[t + 1] + window[t + 2] + window[t + 3] + window[t + 4]
        """,
    "c": """
        __global__ void kernel(const int *a, int *out, int n) {{
            __shared__ int window[36];
            int t = threadIdx.x, i = blockIdx.x * 32 + t, total = 0;
            {own}
            if (t < 4) {halo}
            __syncthreads();
            if (i >= n) return;
            for (int k = 0; k <= 4; k++) total += window[t + k];
            out[i] = total;
        }}""",
}
LOADS = {
    "numba": ("if i < n: window[t] = a[i]", "window[{0}] = a[{1}] if {1} < {2} else 0"),
    "c": ("if (i < n) window[t] = a[i];", "window[{0}] = {1} < {2} ? a[{1}] : 0;"),
}


def moving_sum(language, own_limit, halo_limit, n=40, **options):
    """Without a limit of its own, a thread past `n` stages nothing."""
    skipping, padding = LOADS[language]
    own = padding.format("t", "i", own_limit) if own_limit else skipping
    source = MOVING_SUM[language].format(
        own=own, halo=padding.format("t + 32", "i + 32", halo_limit)
    )
    values = np.arange(1, n + 5) % 1000
    expected = np.convolve(values, np.ones(5, int), "valid")
    return check(source, -(-n // 32), 32, values, expected, n, **options)


@each_language
@with_and_without_expected
def test_a_partial_block_is_told_which_cells_it_fails_to_stage(language, compare):
    stray, unset = moving_sum(language, None, "n + 99", compare=compare).faults[:2]
    assert (stray.kind, unset.kind) == ("out-of-bounds", "uninitialized-read")
    assert "a[40] to a[43]" in unset.explanation
    assert all("length of the data in `a`" in each.advice for each in (stray, unset))
    assert not moving_sum(language, "n + 4", "n + 4").findings


@each_language
@pytest.mark.parametrize("n", [40, 32 * 2000 + 8])
def test_zeros_that_are_staged_in_place_of_data_are_noticed(language, n):
    (fault,) = moving_sum(language, "n", "n", n).faults
    assert fault.kind == "wrong-value" and f"a[{n}] to a[{n + 3}]." in fault.explanation


def test_a_shared_sum_that_was_never_cleared_is_not_told_about_loads():
    source = changed(REDUCTION["numba"], "part[t] = a", "part[t] += a")
    fault = reduce(source, 8).faults[0]
    assert fault.kind == "uninitialized-read" and "load" not in fault.advice


@each_language
@with_and_without_expected
@pytest.mark.parametrize("largest", [8, 31, 63])
def test_an_index_from_the_data_is_not_blamed_on_the_launch(language, largest, compare):
    right = changed(HISTOGRAM[language], "counts[b] = bins[b]", ADDITION[language])
    values = np.arange(90) % (largest + 1)
    launch = 3, 32, values, np.bincount(values & 7), 90
    fault = check(changed(right, "& 7", "& 63"), *launch, compare=compare).faults[0]
    assert (fault.kind, fault.pattern) == ("out-of-bounds", "index-from-data")
    assert not any(word in fault.message for word in ("guard", "tile", "hang", "threads wide"))
    assert check(right, *launch).ok


def test_only_the_index_that_strays_counts_as_from_the_data():
    source = """
        @cuda.jit(device=True)
        def same(x):
            return x

        def kernel(a, out):
            i = cuda.grid(1)
            out[same(i), same(a[0])] = 1
        """
    assert check(source, 2, 4, [0], np.ones((6, 1))).faults[0].pattern == "missing-guard"
    assert check(source, 2, 3, [5], np.ones((6, 1))).faults[0].pattern == "index-from-data"


# Strides.

STRIDING = {
    "for": """
        def kernel(a, out, n):
            for i in range(cuda.grid(1), n, {step}):
                {body}
        """,
    "while": """
        def kernel(a, out, n):
            i, stride = cuda.blockIdx.x * cuda.blockDim.x + cuda.threadIdx.x, {step}
            while i < n:
                {body}
                i += stride
        """,
    "c": """
        __global__ void kernel(const int *a, int *out, int n) {{
            for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += {step})
                {body};
        }}""",
}
STEP_LINES = {"for": 2, "while": 5, "c": 2}
VALUES = np.arange(1, 51)


def stride(loop, step, body, expected, **options):
    if loop == "c":
        step = step.replace("cuda.", "")
        body = body.replace("cuda.atomic.add(out, 0,", "atomicAdd(out,")
    source = STRIDING[loop].format(step=step, body=body)
    return check(source, 3, 8, VALUES, expected, len(VALUES), **options)


@pytest.mark.parametrize("loop", STRIDING)
@pytest.mark.parametrize(
    "step, body, expected, kinds",
    [
        ("cuda.blockDim.x", "out[i] = a[i]", VALUES, ("race", "race")),
        ("cuda.gridDim.x", "out[i] += a[i]", VALUES, ("race", "race")),
        (
            "cuda.blockDim.x",
            "cuda.atomic.add(out, 0, a[i])",
            [1275],
            ("wrong-value", "repeated-work"),
        ),
    ],
)
def test_a_short_stride_is_named_with_the_one_that_works(loop, step, body, expected, kinds):
    whole = "gridDim.x * blockDim.x" if loop == "c" else "cuda.gridsize(1)"
    for compare, kind in zip((True, False), kinds, strict=True):
        finding = stride(loop, step, body, expected, compare=compare).findings[0]
        assert (finding.kind, finding.pattern) == (kind, "short-stride")
        assert f"line {STEP_LINES[loop]}," in finding.advice and f"`{whole}`" in finding.advice
        assert not stride(loop, whole, body, expected, compare=compare).findings


@pytest.mark.parametrize("wrong", ["x", "y", "xy"])
def test_each_axis_has_its_own_stride(wrong):
    source = """
        def kernel(a, out):
            x, y = cuda.grid(2)
            for row in range(y, a.shape[0], cuda.gridDim.y * cuda.blockDim.y):
                for col in range(x, a.shape[1], cuda.gridDim.x * cuda.blockDim.x):
                    out[row, col] = a[row, col]
        """
    for axis in wrong:
        source = changed(source, f"cuda.gridDim.{axis} * ", "")
    values = np.arange(11 * 19).reshape(11, 19)
    (fault,) = check(source, (2, 3), (4, 2), values, values).faults
    assert fault.pattern == "short-stride"
    assert "".join(axis for axis in "xy" if f"gridDim.{axis} *" in fault.advice) == wrong


def test_a_race_that_no_stride_would_mend_keeps_its_own_advice():
    assert (
        stride("for", "cuda.blockDim.x", "out[0] += a[i]", [1275]).faults[0].pattern
        == "lost-update"
    )


@pytest.mark.parametrize("test", ["k < 3", "k < 3 && j < n"])
def test_threads_may_share_the_cells_of_a_window(test):
    source = f"""
        __global__ void kernel(const int *a, int *out, int n) {{
            int i = blockIdx.x * blockDim.x + threadIdx.x;
            for (int k = 0, j = i; {test}; k++, j += blockDim.x) out[i] += a[j];
        }}"""
    assert not check(source, 3, 8, VALUES, VALUES[:24], 50, compare=False).findings


def test_one_block_may_step_by_its_own_width():
    source = STRIDING["for"].format(step="cuda.blockDim.x", body="out[i] = a[i]")
    assert labels(check(source, 1, 8, VALUES, -VALUES, 50)) == [("wrong-value", None)]


@pytest.mark.parametrize(
    "bounds",
    [
        "cuda.grid(1), n, cuda.gridsize(1)",
        "cuda.grid(1), min(n, (cuda.blockIdx.x + 2) * cuda.blockDim.x), cuda.blockDim.x",
        "cuda.threadIdx.x, n, cuda.blockDim.x",
        "cuda.grid(1), n, 3",
    ],
)
def test_loops_that_are_no_short_strides_are_not_replayed(bounds, monkeypatch):
    monkeypatch.setattr(strides, "Replay", None)
    source = (
        f"def kernel(a, out, n):\n    for i in range({bounds}):\n        out[cuda.grid(1)] += a[i]"
    )
    assert labels(check(source, 3, 8, VALUES, [-1] * 24, 50)) == [("wrong-value", None)]
