// OpenCL twins of three kernels of the ladder, line for line, but with no index checks.

__kernel void naive(__global const float *a, __global const float *b, __global float *c, int n)
{
    int row = get_global_id(1), col = get_global_id(0);
    if (row < n && col < n) {
        float total = 0;
        for (int k = 0; k < n; k++)
            total += a[row * n + k] * b[k * n + col];
        c[row * n + col] = total;
    }
}

__kernel void tile(__global const float *a, __global const float *b, __global float *c, int n,
                   int tile_width, int tile_height)
{
    int start_row = get_global_id(1) * tile_height, end_row = min(start_row + tile_height, n);
    int start_col = get_global_id(0) * tile_width, end_col = min(start_col + tile_width, n);
    for (int row = start_row; row < end_row; row++)
        for (int col = start_col; col < end_col; col++) {
            float total = 0;
            for (int k = 0; k < n; k++)
                total += a[row * n + k] * b[k * n + col];
            c[row * n + col] = total;
        }
}

__kernel void shared(__global const float *a, __global const float *b, __global float *c, int n)
{
    __local float a_tile[WIDTH][WIDTH], b_tile[WIDTH][WIDTH];
    int tx = get_local_id(0), ty = get_local_id(1);
    int row = get_global_id(1), col = get_global_id(0);
    float total = 0;
    for (int start = 0; start < n; start += WIDTH) {
        a_tile[ty][tx] = row < n && start + tx < n ? a[row * n + start + tx] : 0;
        b_tile[ty][tx] = start + ty < n && col < n ? b[(start + ty) * n + col] : 0;
        barrier(CLK_LOCAL_MEM_FENCE);
        for (int k = 0; k < WIDTH; k++)
            total += a_tile[ty][k] * b_tile[k][tx];
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    if (row < n && col < n)
        c[row * n + col] = total;
}
