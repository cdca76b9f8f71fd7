// Mistakes that people have reported. Each kernel is right when FIXED is 1.
#define FIXED 0
#define PRODUCT const float *a, const float *b, float *c, int m, int n, int k
#define ROW (blockIdx.y * blockDim.y + threadIdx.y)
#define COL (blockIdx.x * blockDim.x + threadIdx.x)

__device__ float one_cell(const float *a, const float *b, int row, int col, int n, int k) {
    float total = 0;
    for (int i = 0; i < k; i++) total += a[row * k + i] * b[i * n + col];
    return total;
}

__global__ void sound(PRODUCT) {
    int row = ROW, col = COL;
    if (row < m && col < n) c[row * n + col] = one_cell(a, b, row, col, n, k);
}

__global__ void accumulate_into_leftovers(PRODUCT) {
    int row = ROW, col = COL;
    if (row >= m || col >= n) return;
    if (FIXED) c[row * n + col] = 0;
    for (int i = 0; i < k; i++) c[row * n + col] += a[row * k + i] * b[i * n + col];
}

__global__ void duplicate_writers(PRODUCT) {
    int col = COL;
    for (int row = FIXED ? ROW : 0; row < m && col < n; row += FIXED ? 99 : 1)
        c[row * n + col] = one_cell(a, b, row, col, n, k);
}

__global__ void guard_off_by_one(PRODUCT) {
    int row = ROW, col = COL;
    if (FIXED ? row >= m || col >= n : row > m || col > n) return;
    c[row * n + col] = one_cell(a, b, row, col, n, k);
}

__global__ void narrow_sum(PRODUCT) {
    int row = ROW, col = COL;
    if (row >= m || col >= n) return;
    float wide = 0;
    signed char narrow = 0;
    for (int i = 0; i < k; i++) {
        wide += a[row * k + i] * b[i * n + col];
        narrow += (int)(a[row * k + i] * b[i * n + col]);
    }
    c[row * n + col] = FIXED ? wide : narrow;
}

__global__ void load_before_edge_check(PRODUCT) {
    int row = ROW, col = COL;
    if (row >= m || col >= n) return;
    float above = FIXED && !row ? 0 : a[(row - 1) * k];
    c[row * n + col] = one_cell(a, b, row, col, n, k) + (row ? above - above : 0);
}

enum Slip { NO_SECOND_BARRIER, AND_GUARD, EARLY_RETURN, TAIL_NOT_ZEROED, SCALED_TWICE };

template <Slip SLIP> __global__ void tiled(PRODUCT) {
    constexpr int slip = FIXED ? -1 : SLIP;
    __shared__ float a_tile[4][4], b_tile[4][4];
    int row = ROW, col = COL, tx = threadIdx.x, ty = threadIdx.y;
    if (slip == EARLY_RETURN && (row >= m || col >= n)) return;
    if (slip == AND_GUARD && row >= m && col >= n) return;
    float total = 0;
    for (int start = 0; start < k; start += 4) {
        int first = slip == SCALED_TWICE ? start * 4 : start;
        if (slip != TAIL_NOT_ZEROED) a_tile[ty][tx] = b_tile[ty][tx] = 0;
        if (slip == AND_GUARD || (row < m && start + tx < k)) a_tile[ty][tx] = a[row * k + first + tx];
        if (start + ty < k && col < n) b_tile[ty][tx] = b[(first + ty) * n + col];
        __syncthreads();
        for (int i = 0; i < 4; i++) total += a_tile[ty][i] * b_tile[i][tx];
        if (slip != NO_SECOND_BARRIER) __syncthreads();
    }
    if (row < m && col < n) c[row * n + col] = total;
}

__global__ void scatter_without_atomic(PRODUCT) {
    int row = ROW, col = COL;
    if (row < m && !col)
        for (int j = 0; j < n; j++) c[row * n + j] = 0;
    __syncthreads();
    for (int i = col; i < k && row < m && !blockIdx.x; i += blockDim.x)
        for (int j = 0; j < n; j++)
            if (FIXED) atomicAdd(&c[row * n + j], a[row * k + i] * b[i * n + j]);
            else c[row * n + j] += a[row * k + i] * b[i * n + j];
}

__global__ void shared_plus_equals(PRODUCT) {
    __shared__ int arrived;
    if (!threadIdx.x && !threadIdx.y) arrived = 0;
    __syncthreads();
    if (FIXED) atomicAdd(&arrived, 1);
    else arrived += 1;
    __syncthreads();
    if (ROW < m && COL < n) c[ROW * n + COL] = one_cell(a, b, ROW, COL, n, k) * arrived / 16;
}

__global__ void shared_too_large(PRODUCT) {
    __shared__ float whole[FIXED ? 32 : 128][128];
    whole[threadIdx.y][threadIdx.x] = ROW < m && COL < n ? one_cell(a, b, ROW, COL, n, k) : 0;
    if (ROW < m && COL < n) c[ROW * n + COL] = whole[threadIdx.y][threadIdx.x];
}

__global__ void start_row_without_parentheses(PRODUCT) {
    int start_row = FIXED ? ROW * 2 : blockIdx.y * blockDim.y + threadIdx.y * 2 - 3 * blockIdx.y;
    for (int row = start_row; row < min(start_row + 2, m) && blockIdx.y < 2; row++)
        if (COL < n) c[row * n + COL] = one_cell(a, b, row, COL, n, k);
}

__global__ void tile_does_not_divide(PRODUCT) {
    for (int row = ROW * 3; row < (FIXED ? min(ROW * 3 + 3, m) : ROW * 3 + 3); row++)
        if (COL < n) c[row * n + COL] = one_cell(a, b, row, COL, n, k);
}

__global__ void wrong_row_stride(PRODUCT) {
    if (ROW < m && COL < n) c[ROW * n + COL] = one_cell(a, b, ROW, COL, FIXED ? n : k, k);
}
