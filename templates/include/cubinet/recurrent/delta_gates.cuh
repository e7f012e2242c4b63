// How the gated delta rule's inputs become its decay, its write strength and its unit keys. The
// scan and the step share this, so that a prefill followed by a step means the same as a longer
// prefill. Each choice is a select and not a branch, so that several values can overlap.
#pragma once

#include <cubinet/mamba.cuh>
#include <cubinet/math.cuh>

namespace cubinet::recurrent {

struct DeltaGates {
  static constexpr float kNormEpsilon = 1e-6f;

  bool g_is_raw;  // the call has A_log
  bool beta_sigmoid;
  bool normalize_qk;

  // A head's factor for `log2_decay`. Without A_log, any value will do for it.
  __device__ __forceinline__ float rate(float a_log) const {
    return g_is_raw ? -mamba::kLog2e * exp2_approx(a_log * mamba::kLog2e) : mamba::kLog2e;
  }

  // The base-2 logarithm of exp(g), or of exp(-exp(A_log) softplus(g + dt_bias)) for a raw g.
  __device__ __forceinline__ float log2_decay(float g, float rate, float dt_bias) const {
    const float step = mamba::softplus(g + dt_bias);
    return rate * (g_is_raw ? step : g);
  }

  __device__ __forceinline__ float beta(float given) const {
    const float sigmoid = reciprocal_approx(1.0f + exp2_approx(-given * mamba::kLog2e));
    return beta_sigmoid ? sigmoid : given;
  }

  // What multiplies a query or a key. The epsilon keeps a vector of zeros finite.
  __device__ __forceinline__ float norm_factor(float sum_of_squares) const {
    return normalize_qk ? rsqrtf(sum_of_squares + kNormEpsilon) : 1.0f;
  }
};

}  // namespace cubinet::recurrent
