// Matrix products for warps that keep 16 rows of a state each: the left operand is in registers,
// and the right one is a SwizzledTile. They are wgmma on sm_90a and mma.sync elsewhere, with the
// same functions and the same layout of registers. multiply/hopper.cuh describes them.
#pragma once

#include <cubinet/swizzle.cuh>

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
#include <cubinet/recurrent/multiply/hopper.cuh>
#else
#include <cubinet/recurrent/multiply/portable.cuh>
#endif
