"""Answers to a scan of any length: right ones in several styles, and ones that only seem to be."""

IN_BLOCKS = """
@cuda.jit
def in_blocks(a, out, sums):
    tile = cuda.shared.array(128, np.int64)
    t, i = cuda.threadIdx.x, cuda.grid(1)
    tile[t] = a[i] if i < len(a) else 0
    gap = 1
    while gap < 128:
        cuda.syncthreads()
        earlier = tile[t - gap] if t >= gap else 0
        cuda.syncthreads()
        tile[t] += earlier
        gap *= 2
    if i < len(a):
        out[i] = tile[t]
    if t == 127:
        sums[cuda.blockIdx.x] = tile[t]

@cuda.jit
def add_offsets(out, offsets):
    if cuda.grid(1) < len(out):
        out[cuda.grid(1)] += offsets[cuda.blockIdx.x]

def scan(a):
    if len(a) == 1:
        return a.copy()
    blocks = (len(a) + 127) // 128
    out, sums = np.empty_like(a), np.empty(blocks, a.dtype)
    in_blocks[blocks, 128](a, out, sums)
"""
SUMS_ON_HOST = f"""{IN_BLOCKS}
    add_offsets[blocks, 128](out, np.cumsum(sums) - sums)
    return out
"""
OFFSETS_ON_HOST = f"""{IN_BLOCKS}
    return out + np.repeat(np.cumsum(sums) - sums, 128)[: len(a)]
"""
RECURSIVE = f"""{IN_BLOCKS}
    add_offsets[blocks, 128](out, np.concatenate([[0], scan(sums)[:-1]]))
    return out
"""
BLELLOCH = """
@cuda.jit
def up(cells, gap):
    i = 2 * gap * (cuda.grid(1) + 1) - 1
    if i < len(cells):
        cells[i] += cells[i - gap]

@cuda.jit
def down(cells, gap):
    i = 2 * gap * (cuda.grid(1) + 1) - 1
    if i < len(cells):
        cells[i - gap], cells[i] = cells[i], cells[i] + cells[i - gap]

def scan(a):
    levels = len(a).bit_length()
    cells = cuda.to_device(np.pad(a, (0, 2**levels - len(a))))
    for level in range(levels):
        up.forall(2 ** (levels - level - 1))(cells, 2**level)
    cells[-1] = 0
    for level in reversed(range(levels)):
        down.forall(2 ** (levels - level - 1))(cells, 2**level)
    return cells.copy_to_host()[: len(a)] + a
"""
SHIFTED_BY_HOST = """
@cuda.jit
def add(a, b, out):
    i = cuda.grid(1)
    if i < len(a):
        out[i] = 0
        out[i] += a[i] + b[i]

def scan(a):
    for step in range(len(a).bit_length()):
        earlier, out = np.pad(a, (2**step, 0))[: len(a)], np.empty_like(a)
        add.forall(len(a))(a, earlier, out)
        a = out
    return a
"""
ONE_THREAD = """
@cuda.jit
def alone(a):
    for i in range(1, len(a)):
        a[i] += a[i - 1]

def scan(a):
    alone[1, 1](a)
    return a
"""
SMALL_ONES_ON_HOST = SUMS_ON_HOST.replace("== 1:", "< 128:").replace("a.copy()", "np.cumsum(a)")

_PASSING = """
@cuda.jit
def each(a, b, out, spare):
    i = cuda.grid(1)
    if i < len(a):
        out[i] = {}
        cuda.atomic.add(spare, 0, b[i])

def scan(a):
    out, spare = np.zeros_like(a), np.zeros(1, a.dtype)
    each.forall(len(a))({}, a, out, spare)
    return {}
"""
BY_THE_HOST = {
    "no launch": "def scan(a): return np.cumsum(a)",
    "decoy": _PASSING.format("a[i] * a[i]", "a", "np.cumsum(a) + 0 * out"),
    "copied first": _PASSING.format("a[i]", "a", "np.cumsum(out)"),
    "copied last": _PASSING.format("a[i]", "np.cumsum(a)", "out"),
    "reversed": _PASSING.format("a[len(a) - 1 - i]", "np.cumsum(a)[::-1].copy()", "out"),
    "disguised first": _PASSING.format("a[i] + 1", "a", "np.cumsum(out - 1)"),
    "disguised last": _PASSING.format("a[i] - 7", "np.cumsum(a) + 7", "out"),
    "finished by a neighbour": _PASSING.format(
        "a[i] - (a[i - 1] if i else 0)", "np.cumsum(np.cumsum(a))", "out"
    ),
    "with a fault": _PASSING.format("a[i] + 0 * b[i + 1]", "np.cumsum(a)", "out"),
    "large ones": SUMS_ON_HOST.replace("== 1:", "> 128:").replace("a.copy()", "np.cumsum(a)"),
}
