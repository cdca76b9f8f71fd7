// Enough of the runtime API for Clang to read most host code, which shows a template's arguments.
// None of it is run. A function that uses any other part of the API is passed over.

enum cudaError { cudaSuccess };
enum cudaMemcpyKind {
    cudaMemcpyHostToHost, cudaMemcpyHostToDevice, cudaMemcpyDeviceToHost,
    cudaMemcpyDeviceToDevice, cudaMemcpyDefault
};
typedef cudaError cudaError_t;
typedef struct CUstream_st *cudaStream_t;
typedef struct CUevent_st *cudaEvent_t;

extern "C" unsigned __cudaPushCallConfiguration(dim3, dim3, size_t = 0, void * = 0);
extern "C" cudaError_t cudaLaunchKernel(const void *, dim3, dim3, void **, size_t, cudaStream_t);
template <class T> cudaError_t cudaMalloc(T **, size_t);
template <class T> cudaError_t cudaMallocHost(T **, size_t, uint = 0);
template <class T> cudaError_t cudaMallocManaged(T **, size_t, uint = 1);
cudaError_t cudaFree(void *), cudaFreeHost(void *), cudaMemset(void *, int, size_t);
cudaError_t cudaMemcpy(void *, const void *, size_t, cudaMemcpyKind);
cudaError_t cudaMemcpyAsync(void *, const void *, size_t, cudaMemcpyKind, cudaStream_t = 0);
cudaError_t cudaDeviceSynchronize(), cudaDeviceReset(), cudaGetLastError(), cudaPeekAtLastError();
cudaError_t cudaSetDevice(int), cudaGetDevice(int *), cudaGetDeviceCount(int *);
const char *cudaGetErrorString(cudaError_t), *cudaGetErrorName(cudaError_t);
cudaError_t cudaEventCreate(cudaEvent_t *), cudaEventDestroy(cudaEvent_t);
cudaError_t cudaEventRecord(cudaEvent_t, cudaStream_t = 0), cudaEventSynchronize(cudaEvent_t);
cudaError_t cudaEventQuery(cudaEvent_t), cudaEventElapsedTime(float *, cudaEvent_t, cudaEvent_t);
cudaError_t cudaStreamCreate(cudaStream_t *), cudaStreamDestroy(cudaStream_t);
cudaError_t cudaStreamSynchronize(cudaStream_t);

struct cudaDeviceProp {
    char name[256];
    size_t totalGlobalMem, totalConstMem, sharedMemPerBlock, sharedMemPerMultiprocessor;
    int major, minor, multiProcessorCount, warpSize, regsPerBlock, clockRate, memoryClockRate;
    int maxThreadsPerBlock, maxThreadsPerMultiProcessor, maxThreadsDim[3], maxGridSize[3];
    int memoryBusWidth, l2CacheSize, asyncEngineCount, concurrentKernels, cooperativeLaunch;
};
cudaError_t cudaGetDeviceProperties(cudaDeviceProp *, int);
template <class T>
cudaError_t cudaMemcpyToSymbol(const T &, const void *, size_t, size_t = 0, cudaMemcpyKind = {});
template <class T>
cudaError_t cudaMemcpyFromSymbol(void *, const T &, size_t, size_t = 0, cudaMemcpyKind = {});

// CUDA gives the host these, beside the C library's.
#define __ON_HOST(name) double name(double); float name(float), name##f(float);
__ON_HOST(rsqrt) __ON_HOST(rcbrt) __ON_HOST(erfinv) __ON_HOST(erfcinv) __ON_HOST(erfcx)
__ON_HOST(normcdf) __ON_HOST(normcdfinv) __ON_HOST(sinpi) __ON_HOST(cospi)
