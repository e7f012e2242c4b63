// A token's way from the call's arrays into shared memory. One warp normalises it and applies the
// gates, for the whole block and while the state is still on its way.
#pragma once

#include <cubinet/recurrent/delta_gates.cuh>

#include "config.cuh"

namespace cubinet::delta_step {

template <class Config>
struct alignas(16) Token {
  float q[Config::kKeyDim];  // with the scale
  float k[Config::kKeyDim];
  float v[Config::kBlockRows];
  float decay[Config::kDecays];
  float beta;
  uint32_t slot;  // for the state after this token
};

// A token as it was stored, spread over a warp: a lane has every 32nd element of each vector. The
// loads may not have completed.
template <class Config>
class RawToken {
 public:
  __device__ __forceinline__ RawToken(const Params& p, const LanePosition<Config>& at, uint32_t t) {
    const uint32_t head = at.head, key_head = head / p.group_heads;
    const auto* q_head = static_cast<const Value*>(p.q) + at.sequence * p.q_sequence_stride +
                         t * p.q_token_stride + key_head * p.q_head_stride;
    const auto* k_head = static_cast<const Value*>(p.k) + at.sequence * p.k_sequence_stride +
                         t * p.k_token_stride + key_head * p.k_head_stride;
    const auto* v_rows = static_cast<const Value*>(p.v) + at.sequence * p.v_sequence_stride +
                         t * p.v_token_stride + head * p.v_head_stride +
                         at.first_row / Config::kBlockRows * Config::kBlockRows;
    const int64_t g_head =
        at.sequence * p.g_sequence_stride + t * p.g_token_stride + head * p.g_head_stride;
    const int64_t bias_head = head * p.dt_bias_head_stride;

    for_own<Config::kKeyDim>([&](int i, int64_t column) {
      q[i] = q_head[column];
      k[i] = k_head[column];
    });
    for_own<Config::kBlockRows>([&](int i, int64_t row) { v[i] = v_rows[row]; });
    for_own<Config::kDecays>([&](int i, int64_t column) {
      g[i] = Scalars{p.g, p.g_is_fp32}.load(g_head + column);
      bias[i] =
          Scalars{p.dt_bias, p.dt_bias_is_fp32}.load(bias_head + column * p.dt_bias_channel_stride);
    });
    a_log = Scalars{p.A_log, p.A_log_is_fp32}.load(head);
    beta = Scalars{p.beta, p.beta_is_fp32}.load(
        at.sequence * p.beta_sequence_stride + t * p.beta_token_stride + head * p.beta_head_stride);
  }

  __device__ __forceinline__ void prepare(const Params& p, uint32_t slot,
                                          Token<Config>& token) const {
    __syncwarp();  // keeps the compiler from putting off any load until another has arrived
    const recurrent::DeltaGates gates{p.A_log != nullptr, p.beta_sigmoid, p.normalize_qk};
    const float q_factor = gates.norm_factor(sum_of_squares(q)) * p.scale;
    const float k_factor = gates.norm_factor(sum_of_squares(k));
    const float rate = gates.rate(a_log.value());
    for_own<Config::kKeyDim>([&](int i, int column) {
      token.q[column] = q_factor * to_float(q[i]);
      token.k[column] = k_factor * to_float(k[i]);
    });
    for_own<Config::kBlockRows>([&](int i, int row) { token.v[row] = to_float(v[i]); });
    for_own<Config::kDecays>([&](int i, int column) {
      token.decay[column] = exp2_approx(gates.log2_decay(g[i].value(), rate, bias[i].value()));
    });
    if (threadIdx.x % 32 == 0) {
      token.beta = gates.beta(beta.value());
      token.slot = slot;
    }
  }

 private:
  using Value = typename Config::Value;
  using Scalars = mamba::Scalars<Value>;

  template <int Size>
  static constexpr int kOwn = ceil_div(Size, 32);

  // Visits each element that the lane has of a vector, with its place in the lane and in the
  // vector. Where there are more lanes than elements, several lanes have each.
  template <int Size, class Visit>
  __device__ __forceinline__ static void for_own(Visit visit) {
    const int first = threadIdx.x % (Size < 32 ? Size : 32);
#pragma unroll
    for (int i = 0; i < kOwn<Size>; ++i) visit(i, first + 32 * i);
  }

  __device__ __forceinline__ static float sum_of_squares(const Value (&x)[kOwn<Config::kKeyDim>]) {
    float sum = 0.0f;
    for_own<Config::kKeyDim>([&](int i, int) { sum = fmaf(to_float(x[i]), to_float(x[i]), sum); });
    return recurrent::sum_over_lanes<32>(sum);
  }

  Value q[kOwn<Config::kKeyDim>], k[kOwn<Config::kKeyDim>], v[kOwn<Config::kBlockRows>];
  mamba::Scalar<Value> g[kOwn<Config::kDecays>], bias[kOwn<Config::kDecays>], a_log, beta;
};

}  // namespace cubinet::delta_step
