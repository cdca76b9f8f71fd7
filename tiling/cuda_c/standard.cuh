// What kernels take from the C library's headers, which NVRTC does not have.
typedef unsigned char uchar;
typedef unsigned short ushort;
typedef unsigned int uint;
typedef unsigned long ulong;
typedef decltype(sizeof 0) size_t;
typedef decltype((char *)0 - (char *)0) ptrdiff_t;
typedef ptrdiff_t ssize_t;
typedef signed char int8_t;
typedef unsigned char uint8_t;
typedef short int16_t;
typedef unsigned short uint16_t;
typedef int int32_t;
typedef unsigned int uint32_t;
typedef long long int64_t, intptr_t;  // as NVIDIA's own headers have them under NVRTC
typedef unsigned long long uint64_t, uintptr_t;

#ifndef NULL
#define NULL nullptr
#endif
#define INT_MAX 2147483647
#define INT_MIN (-INT_MAX - 1)
#define UINT_MAX 4294967295u
#define INT32_MAX INT_MAX
#define INT32_MIN INT_MIN
#define UINT32_MAX UINT_MAX
#define UCHAR_MAX 255
#define LLONG_MAX 9223372036854775807ll
#define LLONG_MIN (-LLONG_MAX - 1)
#define ULLONG_MAX 18446744073709551615ull
#define FLT_MAX 3.402823466e+38f
#define FLT_MIN 1.175494351e-38f
#define FLT_EPSILON 1.192092896e-7f
#define DBL_MAX 1.7976931348623157e+308
#define DBL_MIN 2.2250738585072014e-308
#define DBL_EPSILON 2.2204460492503131e-16
#define M_PI 3.14159265358979323846
#define M_E 2.71828182845904523536
#define M_SQRT2 1.41421356237309504880
#define M_SQRT1_2 0.70710678118654752440
#define INFINITY __int_as_float(0x7f800000)
#define NAN __int_as_float(0x7fffffff)
#define CUDART_INF_F INFINITY

namespace std {
using ::size_t, ::ptrdiff_t, ::int8_t, ::uint8_t, ::int16_t, ::uint16_t;
using ::int32_t, ::uint32_t, ::int64_t, ::uint64_t;

using ::abs, ::fabs, ::fma, ::fmin, ::fmax, ::fmod, ::isnan, ::isinf, ::isfinite, ::printf;
using ::sqrt, ::pow, ::exp, ::log, ::log2, ::sin, ::cos, ::tan, ::tanh, ::atan2, ::erf;
using ::floor, ::ceil, ::round;
}
