// All that a lane reads besides the state. It stays in the form in which it was stored, so that no
// load is waited for until all have been issued.
#pragma once

#include <cubinet/mamba.cuh>

#include "config.cuh"
#include "position.cuh"

namespace cubinet::step {

// The 16-bit type that an array of scalars may have. Beside an fp32 x none has it, so any will do.
template <class Config>
using Narrow = conditional<sizeof(typename Config::Value) == 2, typename Config::Value, bf16>;

// The layer's parameters for the lane's own row.
template <class Config>
struct Layer {
  static constexpr int kRates = Config::kIsGeneral ? kLaneColumns : 1;

  mamba::Scalar<Narrow<Config>> bias, skip, rates[kRates];

  __device__ __forceinline__ Layer(const Params& p, const LanePosition<Config>& at) {
    using Scalars = mamba::Scalars<Narrow<Config>>;
    const uint32_t row = at.own_row(), varying_row = Config::kIsGeneral ? row : 0;
    bias = Scalars{p.dt_bias, p.dt_bias_is_fp32}.load(at.head * p.dt_bias_head_stride +
                                                      varying_row * p.dt_bias_row_stride);
    skip = Scalars{p.D, p.D_is_fp32}.load(at.head * p.D_head_stride + row * p.D_row_stride);
#pragma unroll
    for (int j = 0; j < kRates; ++j) {
      const uint32_t column = Config::kIsGeneral ? at.column(j) : 0;
      rates[j] = Scalars{p.A, p.A_is_fp32}.load(
          at.head * p.A_head_stride + varying_row * p.A_row_stride + column * p.A_column_stride);
    }
  }
};

// The lane's columns of B or C. Those of fp32 beside a 16-bit x have registers of their own.
template <class Config>
struct Projection {
  using Value = typename Config::Value;
  using Wide = conditional<Config::kIsGeneral, float, Value>;

  RowPart<Config, Value> plain{};
  RowPart<Config, Wide> wide{};

  __device__ __forceinline__ void load(const void* array, int64_t index, bool is_fp32) {
    if (Config::kIsGeneral && is_fp32) {
      wide = wide.load(static_cast<const Wide*>(array) + index);
    } else {
      plain = plain.load(static_cast<const Value*>(array) + index);
    }
  }

  __device__ __forceinline__ Columns widen(bool is_fp32) const {
    return Config::kIsGeneral && is_fp32 ? wide.widen() : plain.widen();
  }
};

// A group of tokens: the scalars of the lane's own token, and its columns of each one's B and C.
template <class Config>
struct Tokens {
  using Value = typename Config::Value;

  uint32_t first, count;
  uint32_t own;  // beyond the count, the last one again
  mamba::Scalar<Narrow<Config>> dt, z;
  Value x;
  Projection<Config> b[Config::kTokens], c[Config::kTokens];

  __device__ __forceinline__ Tokens(const Params& p, const LanePosition<Config>& at, uint32_t first)
      : first(first),
        count(Config::kTokens > 1 ? min(p.tokens - first, Config::kTokens) : 1),
        own(first + min(at.own_token(), count - 1)) {
    using Scalars = mamba::Scalars<Narrow<Config>>;
    const uint32_t head = at.head, row = at.own_row(), group = head / p.group_heads;
    const auto of_own_token = [&](int64_t sequence_stride, int64_t token_stride, int64_t stride) {
      return at.sequence * sequence_stride + own * token_stride + head * stride;
    };
    dt = Scalars{p.dt, p.dt_is_fp32}.load(
        of_own_token(p.dt_sequence_stride, p.dt_token_stride, p.dt_head_stride) +
        (Config::kIsGeneral ? row * p.dt_row_stride : 0));
    z = Scalars{p.z, is_same<Value, float>}.load(
        of_own_token(p.z_sequence_stride, p.z_token_stride, p.z_head_stride) + row);
    x = static_cast<const Value*>(
        p.x)[of_own_token(p.x_sequence_stride, p.x_token_stride, p.x_head_stride) + row];

    const int64_t b_group = at.sequence * p.B_sequence_stride + group * p.B_group_stride;
    const int64_t c_group = at.sequence * p.C_sequence_stride + group * p.C_group_stride;
#pragma unroll
    for (uint32_t t = 0; t < Config::kTokens; ++t) {
      if (t >= count) break;
      b[t].load(p.B, b_group + (first + t) * p.B_token_stride + at.column(), p.B_is_fp32);
      c[t].load(p.C, c_group + (first + t) * p.C_token_stride + at.column(), p.C_is_fp32);
    }
  }
};

}  // namespace cubinet::step
