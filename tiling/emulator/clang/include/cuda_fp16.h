#pragma once
#include "tiling/halves.h"

__HALF_TYPE(__half, half, "float16")
typedef __half half;
typedef __half2 half2;
