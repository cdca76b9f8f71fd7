// Tensor cores. CUDA does not say which lane holds which cell of a fragment. Here a lane holds a
// row of A, a column of B, and eight neighbouring cells of a row of the accumulator.
#pragma once
#include <cuda_bf16.h>

namespace nvcuda { namespace wmma {
struct matrix_a {};
struct matrix_b {};
struct accumulator {};
struct row_major {};
struct col_major {};
enum layout_t { mem_row_major, mem_col_major };

__device__ void __require_aligned(const void *, uint bytes) __BUILTIN("tiling.aligned");
__device__ void __tensor_cores() __BUILTIN("tiling.tensor_cores");

template <class Use, int M, int N, int K, class T, class Layout = void> struct fragment {
    static_assert(K == 16 && M * N == 256 && M >= 8 && N >= 8,
                  "the emulator does not model fragments but 16x16x16, 32x8x16 and 8x32x16");
    typedef T element_type;
    enum { num_elements = __is_same(Use, accumulator) ? 8 : 16 };
    T x[num_elements];
};

template <class Use, int M, int N, class T, class Layout, class Value>
__INLINED void fill_fragment(fragment<Use, M, N, 16, T, Layout> &f, Value value) {
    for (uint n = 0; n < f.num_elements; n++) f.x[n] = value;
}

// The first cell must lie on a boundary of 32 bytes, and each later row on one of 16.
template <class T> __INLINED void __start_access(const T *cells, uint stride) {
    __syncwarp();
    __require_aligned(cells, 32), __require_aligned(cells + stride, 16);
}

template <class Use, int M, int N, class T, class Layout>
__INLINED void load_matrix_sync(fragment<Use, M, N, 16, T, Layout> &f, const T *cells, uint stride) {
    static_assert(!__is_same(Use, accumulator), "an accumulator needs a layout_t");
    constexpr bool is_a = __is_same(Use, matrix_a), is_in_a_row = is_a == __is_same(Layout, row_major);
    __start_access(cells, stride);
    uint own = __lane() % (is_a ? M : N);
    for (uint k = 0; k < 16; k++) f.x[k] = cells[is_in_a_row ? own * stride + k : k * stride + own];
    __syncwarp();
}

template <int N> __INLINED uint __cell(uint n, uint stride, layout_t layout) {
    uint row = (8 * __lane() + n) / N, column = (8 * __lane() + n) % N;
    return layout == mem_row_major ? row * stride + column : column * stride + row;
}

template <int M, int N, class T>
__INLINED void load_matrix_sync(fragment<accumulator, M, N, 16, T> &f, const T *cells, uint stride, layout_t layout) {
    __start_access(cells, stride);
    for (uint n = 0; n < 8; n++) f.x[n] = cells[__cell<N>(n, stride, layout)];
    __syncwarp();
}

template <int M, int N, class T>
__INLINED void store_matrix_sync(T *cells, const fragment<accumulator, M, N, 16, T> &f, uint stride, layout_t layout) {
    __start_access(cells, stride);
    for (uint n = 0; n < 8; n++) cells[__cell<N>(n, stride, layout)] = f.x[n];
    __syncwarp();
}

template <int M, int N, class D, class T, class LayoutA, class LayoutB, class C>
__INLINED void mma_sync(fragment<accumulator, M, N, 16, D> &d, const fragment<matrix_a, M, N, 16, T, LayoutA> &a,
                        const fragment<matrix_b, M, N, 16, T, LayoutB> &b, const fragment<accumulator, M, N, 16, C> &c,
                        bool saturates = false) {
    typedef decltype(+D()) Sum;  // a half's sum is kept in a float
    __tensor_cores();
    uint first = 8 * __lane();
    Sum sums[8];
    for (uint n = 0; n < 8; n++) sums[n] = c.x[n];
    for (uint k = 0; k < 16; k++) {
        Sum left = __shfl_sync(~0u, (Sum)a.x[k], first / N);
        for (uint n = 0; n < 8; n++) sums[n] += left * __shfl_sync(~0u, (Sum)b.x[k], (first + n) % N);
    }
    for (uint n = 0; n < 8; n++) d.x[n] = sums[n];
}
} }
