// The arithmetic of a causal convolution: y[t] = act(bias + sum of weight[k] x[t - Width + 1 + k]).
// Prompts and steps share it, so a token's result has the same bits whichever computes it.
#pragma once

#include <cubinet/convolution/rows.cuh>
#include <cubinet/mamba.cuh>
#include <cubinet/prefetch.cuh>

namespace cubinet::convolution {

// The inputs before the next token, oldest first.
template <int Width, int N>
struct Window {
  static constexpr int kInputs = Width - 1;

  Floats<N> inputs[kInputs];

  // The rows from `first` on, which must all exist.
  template <class Rows>
  __device__ __forceinline__ static Window load(const Rows& rows, int first) {
    Window window;
#pragma unroll
    for (int k = 0; k < kInputs; ++k) window.inputs[k] = rows.load(first + k).widen();
    return window;
  }

  __device__ __forceinline__ void push(const Floats<N>& newest) {
#pragma unroll
    for (int k = 1; k < kInputs; ++k) inputs[k - 1] = inputs[k];
    inputs[kInputs - 1] = newest;
  }
};

template <int Width, int N>
struct Filter {
  Floats<N> taps[Width], bias;
  bool silu;

  __device__ __forceinline__ Floats<N> apply(const Window<Width, N>& window,
                                             const Floats<N>& newest) const {
    Floats<N> y = bias;
#pragma unroll
    for (int k = 0; k < Width; ++k) {
      const Floats<N>& x = k < Width - 1 ? window.inputs[k] : newest;
#pragma unroll
      for (int i = 0; i < N; ++i) y.at[i] = fmaf(taps[k].at[i], x.at[i], y.at[i]);
    }
    if (silu) {
#pragma unroll
      for (float& value : y.at) value = mamba::silu(value);
    }
    return y;
  }
};

// A call's weight [channels, Width] and bias [channels], each of fp32 or of type T.
template <class T, int Width>
struct Filters {
  const void* weight;
  const void* bias;  // null for zeros
  int64_t channel_stride, tap_stride;
  bool weight_is_fp32, bias_is_fp32, silu;

  __device__ __forceinline__ void prefetch(uint32_t channel) const {
    const auto element = [](const void* array, bool is_fp32, int64_t index) {
      return static_cast<const char*>(array) + index * (is_fp32 ? 4 : 2);
    };
    prefetch_l2(element(weight, weight_is_fp32, channel * channel_stride));
    if (bias) prefetch_l2(element(bias, bias_is_fp32, channel));
  }

  // Of N channels from `channel` on. For more than one, both arrays must be dense and aligned.
  template <int N>
  __device__ __forceinline__ Filter<Width, N> load(uint32_t channel) const {
    Filter<Width, N> filter;
    // Nested, so that neither array's load waits for the other to be widened.
    with_type<T>(weight_is_fp32, [&]<class W>(W) {
      with_type<T>(bias_is_fp32, [&]<class B>(B) {
        const W* first = static_cast<const W*>(weight) + channel * (N > 1 ? Width : channel_stride);
        const auto weights = Vector<W, N * Width, (N > 1)>::load(first, tap_stride);
        Vector<B, N> biases{};
        if (bias) biases = Vector<B, N>::load(static_cast<const B*>(bias) + channel);
        const Floats<N * Width> wide = weights.widen();
#pragma unroll
        for (int i = 0; i < N * Width; ++i) filter.taps[i % Width].at[i / Width] = wide.at[i];
        filter.bias = biases.widen();
      });
    });
    filter.silu = silu;
    return filter;
  }
};

}  // namespace cubinet::convolution
