// All that a lane reads besides the state. It stays in the form in which it was stored, so that no
// load is waited for until all have been issued.
#pragma once

#include <cubinet/mamba.cuh>

#include "config.cuh"
#include "position.cuh"
#include "row.cuh"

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

  __device__ __forceinline__ Projection(const void* array, int64_t index, bool is_fp32) {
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

template <class Config>
struct Token {
  using Value = typename Config::Value;

  mamba::Scalar<Narrow<Config>> dt, z;
  Value x;
  Projection<Config> b, c;

  __device__ __forceinline__ static Token load(const Params& p, const LanePosition<Config>& at,
                                               uint32_t token) {
    using Scalars = mamba::Scalars<Narrow<Config>>;
    const auto start = [&](int64_t sequence_stride, int64_t token_stride) {
      return at.sequence * sequence_stride + token * token_stride;
    };
    const uint32_t head = at.head, row = at.own_row(), group = head / p.group_heads;
    const int64_t dt = start(p.dt_sequence_stride, p.dt_token_stride) + head * p.dt_head_stride;
    const int64_t z = start(p.z_sequence_stride, p.z_token_stride) + head * p.z_head_stride;
    const int64_t x = start(p.x_sequence_stride, p.x_token_stride) + head * p.x_head_stride;
    const int64_t b = start(p.B_sequence_stride, p.B_token_stride) + group * p.B_group_stride;
    const int64_t c = start(p.C_sequence_stride, p.C_token_stride) + group * p.C_group_stride;
    return {
        Scalars{p.dt, p.dt_is_fp32}.load(dt + (Config::kIsGeneral ? row * p.dt_row_stride : 0)),
        Scalars{p.z, is_same<Value, float>}.load(z + row),
        static_cast<const Value*>(p.x)[x + row],
        {p.B, b + at.column(), p.B_is_fp32},
        {p.C, c + at.column(), p.C_is_fp32},
    };
  }
};

}  // namespace cubinet::step
