"""Each part of the language, in a kernel whose answer is known."""

from contextlib import nullcontext

import numpy as np
import pytest

import tiling
from tiling.emulator.clang import compiler
from tiling.errors import CompileError, KernelError, NotModelledError, OutOfBoundsError

t = np.arange(64)
COOPERATIVE = "#include <cooperative_groups.h>\nnamespace cg = cooperative_groups;"

# What stands before the kernel, its body, and what it leaves in `out`. `in` holds 0 to 63.
FEATURES = {
    "arithmetic": (
        "",
        "out[t] = (t - 9) / 4 + (t - 9) % 4 * 100 + (0u - t > 5) * 1000 + (16777217.0f * 1.0 == 16777216);",
        np.trunc((t - 9) / 4) + np.fmod(t - 9, 4) * 100 + (t > 0) * 1000 + 1,
    ),
    "macros and constexpr": (
        "#define TWICE(x) do { x *= 2; } while (0)\nenum { ONE = 1 };\n"
        "__host__ __device__ constexpr int square(int x) { return x * x; }",
        "int cells[square(2)]; cells[3] = square(t); TWICE(cells[3]); out[t] = cells[3] + ONE;",
        2 * t * t + 1,
    ),
    "templates and references": (
        "template <class T> __device__ void swap(T &a, T &b) { T c = a; a = b; b = c; }\n"
        "template <int N> __device__ int fold(int x) { if constexpr (N) return x + fold<N - 1>(x); "
        "else return 0; }\n__device__ float &at(float *p, int n = 0) { return p[n]; }",
        "int a = t, b = 1; swap(a, b); float &own = at(out, t); own = fold<3>(b) - a;",
        3 * t - 1,
    ),
    "structs": (
        "struct Row { const float *cells; int stride; __device__ float operator[](int n) const "
        "{ return cells[n * stride]; } };\nstruct Sum { float total = 1; int parts[2]; "
        "__device__ void add(float x) { total += x; } };\n"
        "struct Pair { int a; float b; __device__ Pair(int a) : a(a), b(a / 2.0f) {} };",
        "Row row{in, 2}; Sum sum; sum.add(row[t / 2]); Pair p(t), q = p; q.a++; sum.parts[1] = q.a;"
        "out[t] = sum.total + sum.parts[1] - p.a + q.b;",
        t // 2 * 2 + 2 + t / 2,
    ),
    "a shared array outside the kernel, first named in a condition": (
        "__shared__ int first[1], second[1], third[1];",
        "out[t] = 1; if (t > 99 && first[0]) return; out[t] += 2; int n = t < 99 ? 4 : second[0];"
        "out[t] += n; while (t > 99 && third[0]) break;",
        7 + 0 * t,
    ),
    "pointers": (
        "",
        "const float *p = in + 63, *q = t % 2 ? p - t : &in[t]; out += t; int n = 0, *r = &n;"
        "while (p != q) p--, ++*r; *out++ = *q + (in + 63 - q == n) * 100;",
        np.where(t % 2, 63 - t, t) + 100,
    ),
    "casts": (
        "union Bits { float real; int whole; };",
        "Bits b; b.real = in[t]; float x = in[t]; const uchar *bytes = (const uchar *)in;"
        "out[t] = (b.whole >> 24) + bytes[4 * t + 3] + (reinterpret_cast<int &>(x) >> 24);",
        3 * (t.astype(np.float32).view(np.int32) >> 24),
    ),
    "vectors": (
        "__device__ float2 operator+(float2 a, float2 b) { return make_float2(a.x + b.x, a.y + b.y); }",
        "if (t < 16) { float4 v = reinterpret_cast<const float4 *>(in)[t];"
        "float2 s = make_float2(v.x, v.y) + float2{v.w, v.w}; ((float4 *)out)[t] = {s.x, s.y, v.z, 0}; }",
        np.choose(t % 4, [2 * t + 3, 2 * t + 2, t, 0]),
    ),
    "shared memory": (
        "",
        "__shared__ float square[8][8]; __shared__ int one; extern __shared__ float spare[];"
        "int *second = (int *)&spare[64]; square[t / 8][t % 8] = spare[t] = second[t] = t; "
        "if (!t) one = 1; __syncthreads(); out[t] = square[t % 8][t / 8] + spare[63 - t] + second[0] + one;",
        t % 8 * 8 + t // 8 + 64 - t,
    ),
    "constants": (
        "__constant__ float weights[2][2] = {{1, 2}, {3, 4}};\nconst int OFFSET = 5;",
        "static const int primes[] = {2, 3}; out[t] = weights[t % 2][1] * primes[t / 32] + OFFSET;",
        (2 + t % 2 * 2) * (2 + t // 32) + 5,
    ),
    "atomics": (
        "__device__ void raise(float *cell, float x) { int *p = (int *)cell, old = 0, seen; do { seen = old;"
        "old = atomicCAS(p, seen, __float_as_int(fmaxf(x, __int_as_float(seen)))); } while (seen != old); }",
        "atomicAdd(&out[t % 2], in[t]); raise(out + 2, t);",
        np.pad([992, 1024, 63], (0, 61)),
    ),
    "warps": (
        "",
        "float x = in[t]; for (int by = 16; by; by /= 2) x += __shfl_xor_sync(~0u, x, by);"
        "out[t] = x + __shfl_down_sync(~0u, t, 1, 4) + __popc(__ballot_sync(~0u, t % 4 == 0));",
        np.repeat([496, 1520], 32) + t + (t % 4 < 3) + 8,
    ),
    "cooperative groups": (
        COOPERATIVE,
        "__shared__ float sums[4]; auto block = cg::this_thread_block(); float x = in[t];"
        "auto tile = cg::tiled_partition<16>(block); for (int by = 8; by; by /= 2) x += tile.shfl_down(x, by);"
        "if (!tile.thread_rank()) sums[tile.meta_group_rank()] = x; block.sync(); out[t] = sums[t % 4];",
        120 + 256 * (t % 4),
    ),
    "the whole grid, recursion and a variable on the device": (
        f"{COOPERATIVE}\n__device__ int last;\n"
        "__device__ int factorial(int n) { return n ? n * factorial(n - 1) : 1; }",
        "auto grid = cg::this_grid(); if (grid.thread_rank() == 63) last = 5; grid.sync();"
        "out[t] = factorial(t % 4) * last;",
        5 * np.choose(t % 4, [1, 1, 2, 6]),
    ),
    "maths": (
        "#include <cmath>",
        "float s, c; sincosf(in[t], &s, &c); out[t] = sqrtf(t) + exp(-in[t]) + fmaxf(s, c) + pow(in[t], 2) + abs(t - 5);",
        np.sqrt(t) + np.exp(-t) + np.maximum(np.sin(t), np.cos(t)) + t**2 + abs(t - 5),
    ),
    "arrays as parameters, and the standard library": (
        "#include <cmath>\n__shared__ float square[8][8];\n"
        "__device__ float corner(const float rows[][8], int n[]) { return (rows + 1)[6][*n++]; }",
        "square[t / 8][t % 8] = std::fmax(in[t], -INFINITY);"
        "int n = t % 8; __syncthreads(); out[t] = corner(square, &n) + lroundf(0.6f);",
        57 + t % 8,
    ),
    "lambdas": (
        "template <class F> __device__ void twice(F f) { f(), f(); }",
        "int n = 0; twice([&] { n += t; }); auto own = [=](int k) mutable { return n += k; };"
        "own(1); out[t] = own(2) + n;",
        4 * t + 3,
    ),
    "base classes and virtual functions": (
        "struct Shape { int id = 7; __device__ virtual float area() const { return 0; } };\n"
        "struct Tag { int tag = 2; };\nstruct Square : Tag, Shape { float side; "
        "__device__ Square(float s) : side(s) {} __device__ float area() const { return side * side; } };",
        "Square s(in[t]); Shape plain; const Shape &one = t % 2 ? (Shape &)s : plain;"
        "out[t] = one.area() + one.id + s.tag;",
        t % 2 * t * t + 9,
    ),
    "constructors and destructors": (
        "struct Scope { int &n; __device__ Scope(int &n) : n(n) { n += 1; } "
        "__device__ ~Scope() { n *= 2; } };",
        "int n = t; for (int i = 0; i < 3; i++) { Scope a(n); if (i == 1) continue; Scope b(n); } out[t] = n;",
        ((t + 2) * 4 + 1) * 8 + 8,
    ),
    "goto": (
        "",
        "int n = 0, i = t; if (t % 2) goto inside; again: n += 2; inside: n++; if (i-- > 0) goto again; out[t] = n;",
        3 * (t + 1) - 2 * (t % 2),
    ),
    "pointers in memory": (
        "struct Node { const float *cell; Node *next; };",
        "__shared__ Node nodes[64]; nodes[t] = {in + t, t % 4 < 3 ? &nodes[t + 1] : nullptr}; __syncthreads();"
        "float *rows[2] = {out, out + 32}, sum = 0; for (Node *n = &nodes[t]; n; n = n->next) sum += *n->cell;"
        "rows[t / 32][t % 32] = sum;",
        [sum(range(each, each // 4 * 4 + 4)) for each in t],
    ),
    "pointers to functions": (
        "__device__ float less(float x) { return x - 1; }\n__device__ float more(float x) { return x + 1; }",
        "float (*table[])(float) = {less, more}; out[t] = table[t % 2](in[t]);",
        t + 2 * (t % 2) - 1,
    ),
    "constexpr arrays": (
        "__device__ constexpr int ONES[] = {1, 2};",
        "constexpr int tens[] = {10, 20}; static constexpr int more[] = {100, 200};"
        "out[t] = ONES[t % 2] + tens[t % 2] + more[t % 2];",
        111 * (1 + t % 2),
    ),
    "a float beyond the range of an int": (
        "",
        "out[t] = ((int)3e10f == INT_MAX) + 2 * ((int)(-3e10f * (t + 1)) == INT_MIN);",
        3 + 0 * t,
    ),
    "bit-fields": (
        "struct Packed { uint low : 3; int high : 5; };",
        "Packed p; p.low = t; p.high = t; out[t] = p.low * 100 + p.high;",
        t % 8 * 100 + (t + 16) % 32 - 16,
    ),
    "half": (
        "#include <cuda_fp16.h>",
        "half h = __float2half(in[t] / 7); half2 pair = __hadd2(__half2half2(h), __floats2half2_rn(0, 1));"
        "out[t] = __half2float(__hmul(h, h)) + __high2float(pair);",
        ((h := (t.astype("f4") / 7).astype("f2")) * h).astype("f4") + (h + 1),
    ),
    "bfloat16": (
        "#include <cuda_bf16.h>",
        "out[t] = __bfloat162float(__float2bfloat16(256 + in[t]));",
        np.round(128 + t / 2) * 2,
    ),
    "wmma": (
        "#include <mma.h>\nusing namespace nvcuda::wmma;",
        "__shared__ __align__(32) half a[256]; __shared__ __align__(32) float c[256];"
        "for (int n = t; n < 256; n += 64) a[n] = n % 7; __syncthreads(); if (t < 32) {"
        "fragment<matrix_a, 16, 16, 16, half, row_major> x; fragment<matrix_b, 16, 16, 16, half, col_major> y;"
        "fragment<accumulator, 16, 16, 16, float> z; fill_fragment(z, 1.0f); load_matrix_sync(x, a, 16);"
        "load_matrix_sync(y, a, 16); mma_sync(z, x, y, z); store_matrix_sync(c, z, 16, mem_row_major); }"
        "__syncthreads(); out[t] = c[3 * t];",
        ((m := np.arange(256).reshape(16, 16) % 7) @ m.T + 1).ravel()[3 * t],
    ),
    "complex numbers": (
        "#include <cufft.h>",
        "cufftComplex z = make_cuComplex(in[t], 1); out[t] = cuCimagf(cuCmulf(z, z)) + cuCdivf(z, z).x;",
        2 * t + 1,
    ),
    "spellings that only nvcc takes": (
        'extern "C"__global__ void other(int n) {}\nvoid start() { other << <1, 2 >> > (3); }',
        "out[t] = t;",
        t,
    ),
    "a host function with the kernel's name": ("void k(int n) {}", "out[t] = t;", t),
    "names that Python or we use": (
        "",
        "int lambda = t, range = 2, t0 = 1, cuda = 3; { int lambda = 9; range += lambda; } "
        "float2 v = {1, 2}; int v_x = 7; out[t] = lambda + range + t0 + cuda + v.x + v_x;",
        t + 23,
    ),
    "a limit that the loop changes": (
        "__device__ void shrink(int &n) { n--; }",
        "int n = t, m = t, rounds = 0; for (int i = 0; i < n; i++) shrink(n), rounds++;"
        "for (int i = 0; i < m; i++) { m--; rounds++; } for (;;) break; out[t] = rounds;",
        (t + 1) // 2 * 2,
    ),
}


def source_of(body, before=""):
    header = "__global__ void k(const float *__restrict__ in, float *out) {"
    return f"{before}\n{header}\nint t = threadIdx.x;\n{body}\n}}"


def kernel_of(body, before=""):
    return tiling.from_c(source_of(body, before), "k")


def arrays():
    return t.astype(np.float32), np.zeros(64, np.float32)


@pytest.mark.parametrize("before, body, expected", FEATURES.values(), ids=FEATURES)
def test_a_feature_gives_the_right_values_and_no_fault(backend, before, body, expected):
    kernel, (cells, out) = kernel_of(body, before), arrays()
    assert tiling.check(kernel, 1, 64, cells, out, shared_bytes=512).ok
    tiling.launch(kernel, 1, 64, cells, out, shared_bytes=512, backend=backend)
    np.testing.assert_allclose(out, expected, rtol=1e-6)


@pytest.mark.toolchain
@pytest.mark.parametrize("feature", FEATURES)
def test_nvrtc_compiles_it_too(feature):
    before, body, _ = FEATURES[feature]
    assert tiling.inspect(kernel_of(body, before)).registers > 0


def test_printf(capsys):
    body = r'printf("%3d|%-5.1f|%04x|%s|%c|%llu%%{}\n", t - 1, in[3], 255, "text", 65, ~0ull);'
    tiling.launch(kernel_of(body), 1, 1, *arrays(), backend="emulator")
    assert capsys.readouterr().out == " -1|3.0  |00ff|text|A|18446744073709551615%{}\n"


def test_printf_pads_an_int_to_its_precision_and_keeps_a_lone_percent_sign(capsys):
    body = r'printf("%.3d|%6.3d|%+d|%-3s|%5s|%d|100%\n", 7, -7, 7, "%", "{}");'
    tiling.launch(kernel_of(body), 1, 1, *arrays(), backend="emulator")
    assert capsys.readouterr().out == "007|  -007|+7|%  |   {}|%d|100%\n"


def test_printf_refuses_a_format_that_python_would_print_otherwise():
    with pytest.raises(NotModelledError, match="%#o"):
        kernel_of('printf("%#o", 8);')[1, 1](*arrays())


WHOLE_PROGRAM = """
#include <cuda_runtime.h>
#include <vector>
#define STEP 1
const int BASE = 0;
__constant__ int table[2];
template <class T, int SCALE> __global__ void fill(T *out) {
    out[threadIdx.x] = threadIdx.x * SCALE * STEP + BASE + table[1];
}
__global__ void broken(float *x) { *x = cub::Sum()(1, 2); }
int main() {
    std::vector<int> host(4);
    int *out;
    cudaMalloc(&out, 16);
    fill<int, 2><<<1, 4>>>(out);
}
"""


@pytest.mark.parametrize(
    "name, defines, last",
    [
        ("fill", None, 16),
        ("fill<int, 3>", None, 19),
        ("fill", {"SCALE": 4, "STEP": 2, "BASE": 1}, 35),
    ],
)
def test_a_whole_program_gives_its_kernel(backend, tmp_path, name, defines, last):
    (path := tmp_path / "program.cu").write_text(WHOLE_PROGRAM, "utf-8-sig", newline="\r\n")
    out = np.zeros(4, np.int32)
    kernel = tiling.from_c(path, name, defines, constants={"table": [0, 10]})
    tiling.launch(kernel, 1, 4, out, backend=backend)
    assert out[3] == last


@pytest.mark.parametrize(
    "source, name",
    [
        ("#define KERNEL template <class T> __global__ void\nKERNEL k(T *x) { *x = 7; }", "k<int>"),
        ("#define MAKE(name, n) __global__ void name(int *x) { *x = n; }\nMAKE(k, 7)", None),
    ],
)
def test_a_macro_may_write_a_kernel(source, name):
    tiling.from_c(source, name)[1, 1](out := np.zeros(1, np.int32))
    assert out[0] == 7


def test_a_header_is_read_again_when_it_changes(tmp_path):
    (tmp_path := tmp_path / "Zoë's lab; 1").mkdir()
    (tmp_path / "k.cu").write_text('#include "k.cuh"\n__global__ void k(int *x) { *x = get(); }')
    for value in (1, 2):
        (tmp_path / "k.cuh").write_text(f"__device__ int get() {{ return {value}; }}")
        tiling.from_c(str(tmp_path / "k.cu"))[1, 1](out := np.zeros(1, np.int32))
        assert out[0] == value


@pytest.mark.parametrize(
    "name, defines, words",
    [(None, None, "fill, broken"), ("fill", {"STPE": 2}, "no STPE"), ("fill", {"a b": 1}, "macro")],
)
def test_a_wrong_name_is_refused(name, defines, words):
    with pytest.raises(ValueError, match=words):
        tiling.from_c(WHOLE_PROGRAM, name, defines)


def test_a_constant_that_only_the_host_fills_is_warned_of():
    with pytest.warns(UserWarning, match="table is all zeros"):
        tiling.from_c(WHOLE_PROGRAM, "fill")


def test_a_struct_is_a_tuple_or_a_record(backend):
    source = """struct Point { float x; int hits; }; struct Cloud { Point *points; double step; };
    __global__ void k(Cloud cloud) { Point &p = cloud.points[threadIdx.x]; p.x += cloud.step; p.hits++; }"""
    points = np.array([(1, 5), (2, 6)], [("x", "f4"), ("hits", "i4")])
    tiling.launch(tiling.from_c(source), 1, 2, (points, 0.5), backend=backend)
    assert points.tolist() == [(1.5, 6), (2.5, 7)]


@pytest.mark.parametrize(
    "args, words",
    [
        ((np.zeros(4), 1), "`cells` is a float \\*, but is given an array of float64"),
        ((np.zeros(8, "f4")[::2], 1), "`cells`.* gaps"),
        ((3, 1), "`cells`.* given a int"),
        ((np.zeros(4, "f4"), 1.5), "`n` is a number of the type int32"),
        ((np.zeros(4, "f4"), 2**31), "`n`.* cannot hold"),
    ],
)
def test_an_argument_of_the_wrong_type_is_refused_by_name(args, words):
    kernel = tiling.from_c("__global__ void k(float *cells, int n) { cells[0] = n; }")
    with pytest.raises(TypeError, match=words):
        tiling.launch(kernel, 1, 1, *args, backend="emulator")


@pytest.mark.parametrize(
    "body, words",
    [
        ("out[t] = tex1Dfetch<float>(0, t);", "tex1Dfetch"),
        ("nvcuda::wmma::fragment<int> f;", "nvcuda"),
        ('asm volatile("membar.gl;");', "inline assembly"),
        ("out[t] = jnf(2, t);", "jnf"),
        ("out[t] = *new float;", "new"),
        ("out[t] = (__int128)t * t;", "128-bit"),
    ],
)
def test_what_the_emulator_lacks_is_refused_at_its_line(body, words):
    with pytest.raises(NotModelledError, match=f"(?s){words}.*line [24]"):
        kernel_of(body)


@pytest.mark.parametrize(
    "body, words",
    [("out[t] = 1", "expected ';'"), ("in[t] = 1;", "read-only"), ("out[i] = 1;", "undeclared")],
)
def test_an_error_is_clangs_own(body, words):
    with pytest.raises(CompileError, match=f"(?s)line 4.*error: .*{words}"):
        kernel_of(body)


# What stands before the kernel, its body, and words of the error. Clang would allow some of them.
NOT_FOR_NVCC = [
    ("#include <algorithm>", "out[t] = std::max(t, 3);", "max"),
    ("const int TABLE[] = {1, 2};", "out[t] = TABLE[t % 2];", "TABLE"),
    ("constexpr int TABLE[] = {1, 2};", "out[t] = TABLE[t % 2];", "TABLE"),
    ("int counter;", "out[t] = counter;", "counter"),
    ("__constant__ int scale;", "scale = t;", "scale"),
    ("", "__shared__ float cells[blockDim.x]; out[t] = cells[t];", "variable.length"),
    ("", "__shared__ int total = 0; out[t] = total;", "initialization"),
    ("", "atomicAdd(in + t, 1.0f);", "atomicAdd"),
    ("", "atomicMax(out, 1.0f);", "atomicMax"),
    ("", "out[t] = 1; } out[t] = 2;", "more `}`"),
]


@pytest.mark.parametrize("before, body, words", NOT_FOR_NVCC)
def test_what_nvcc_refuses_is_refused(before, body, words):
    with pytest.raises(CompileError, match=f"(?s)line 4.*error: .*{words}"):
        kernel_of(body, before)


@pytest.mark.toolchain
@pytest.mark.parametrize("before, body, words", NOT_FOR_NVCC[3:])  # it has no host side
def test_nvrtc_refuses_it_too(before, body, words):
    from cuda.bindings import nvrtc

    def status(source):
        _, program = nvrtc.nvrtcCreateProgram(source.encode(), b"k.cu", 0, [], [])
        return nvrtc.nvrtcCompileProgram(program, 0, [])[0]

    assert not status(source_of("out[t] = in[t];")) and status(source_of(body, before))


def test_an_error_in_another_function_counts():
    with pytest.raises(CompileError, match=r"(?s)line 1.*undeclared identifier 'lost'"):
        kernel_of("out[t] = 1;", "int main() { return lost; }")


def test_a_function_that_was_passed_over_is_not_replaced_by_its_overload():
    lacking = "__device__ int f(int n) { return cub::Sum()(n, 1); }"
    with pytest.raises(NotModelledError, match="cub"):
        kernel_of("out[t] = f(t);", lacking + "\n__device__ int f(float x) { return 0; }")
    kernel_of(
        "out[t] = own::f(t);", lacking + "\nnamespace own { __device__ int f(int) { return 0; } }"
    )


def test_an_unchanged_source_is_not_compiled_again(monkeypatch):
    kernel_of("out[t] = 4711;")
    monkeypatch.delattr(compiler, "_run")
    kernel_of("out[t] = 4711;")[1, 1](*(args := arrays()))
    assert args[1][0] == 4711


def test_a_pointer_that_one_launch_keeps_serves_the_next():
    source = """__global__ void keep(float *x, float **kept) { *kept = x + 1; }
    __global__ void use(float *x, float **kept, int n) { (*kept)[n] = 5; }"""
    x, kept = tiling.cuda.to_device(np.zeros(4, "f4")), tiling.cuda.to_device(np.zeros(1, "u8"))
    tiling.launch(tiling.from_c(source, "keep"), 1, 1, x, kept, backend="emulator")
    tiling.launch(use := tiling.from_c(source, "use"), 1, 1, x, kept, 2, backend="emulator")
    assert x.copy_to_host().tolist() == [0, 0, 0, 5]
    assert tiling.check(use, 1, 1, x, kept, 3).faults[0].kind == "out-of-bounds"


@pytest.mark.parametrize(
    "body, error",
    [
        ("out[t - 1] = 1;", OutOfBoundsError),
        ("out[(size_t)1 << 60] = 1;", OutOfBoundsError),
        ("float *p = nullptr; *p = 1;", OutOfBoundsError),
        ("float *p; if (t > 99) p = out; *p = 1;", OutOfBoundsError),
        ("float own[2]; (own + t)[1] = 1;", OutOfBoundsError),
        ("((double *)out)[t] = 1;", OutOfBoundsError),
        ("*(float *)4096 = 1;", OutOfBoundsError),
        ("*(float4 *)(out + 1) = {};", KernelError),
        ("assert(t < 5);", KernelError),
        ("float huge[1 << 28]; huge[t] = 1;", CompileError),
    ],
)
def test_nothing_crashes_python(body, error):
    with pytest.raises(error):
        tiling.launch(kernel_of(body), 1, 64, *arrays(), backend="emulator")


def test_a_gang_finds_just_the_flat_indices_that_stray_in_a_loop():
    source = """__global__ void k(const float *in, float *out, const long *starts, long step, int n) {
        int t = threadIdx.x; if (t % 5 == 4) return;
        float total = 0; long start = starts[t];
        for (int round = 0; round < n; round++) total += in[round * step + start];
        out[t] = total; }"""
    kernel, rng, strays = tiling.from_c(source), np.random.default_rng(0), []
    for _ in range(200):
        starts, step = rng.integers(10, 54, 16), int(rng.integers(-4, 5))
        starts[rng.integers(16)] += rng.choice([0, 0, 40, -40, 2**61, -(2**61)])
        indices = (starts[:, None] + step * np.arange(5))[np.arange(16) % 5 < 4]
        strays.append(indices.min() < 0 or indices.max() >= 64)
        with pytest.raises(OutOfBoundsError) if strays[-1] else nullcontext():
            tiling.launch(kernel, 1, 16, *arrays(), starts, step, 5, backend="emulator")
    assert 20 < sum(strays) < 180


def test_divisions_that_trap_on_a_cpu_do_not_here():
    kernel = kernel_of("out[t] = (INT_MIN + t) / (t - 1) + INT_MIN % (t - 1);")
    tiling.launch(kernel, 1, 2, *(args := arrays()), backend="emulator")
    assert args[1][0] == -(2.0**31)


def test_macros_that_grow_without_end_are_stopped(monkeypatch):
    monkeypatch.setattr(compiler, "MOST_SECONDS", 1)
    macros = "".join(f"#define M{n + 1} M{n} M{n}\n" for n in range(40))
    with pytest.raises(CompileError, match="grows without end"):
        kernel_of("M40", f"#define M0 ;\n{macros}")


def test_a_kernel_without_a_body_is_refused():
    with pytest.raises(CompileError, match="no body"):
        tiling.from_c("__global__ void elsewhere(float *x);")
