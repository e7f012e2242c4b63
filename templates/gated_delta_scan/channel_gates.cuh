// Reads a chunk's log decays by key channel, 16 channels at a time. Shared memory has no room for
// them, so they come straight from L2, each 16 while the last are in use.
#pragma once

#include <cubinet/prefetch.cuh>

#include "dot_products.cuh"

namespace cubinet::gated_delta_scan {

// The base-2 logarithms of 16 channels' decays. A lane has two neighbouring channels, and in each
// group two neighbouring tokens. That is how mma.sync takes a right operand to sum over tokens.
struct ChannelLogs {
  static constexpr int kTokens = 2 * kGroups;

  float2 of_token[kTokens];

  __device__ static int token(int index) { return index / 2 * 8 + index % 2 + block_column(); }
  // In this order, such sums come out in the lanes that have the same channels of the keys.
  __device__ static int first_channel() { return block_row() / 2 * 2 + block_row() % 2 * 8; }
};

class ChannelGates {
 public:
  __device__ static void prefetch(const Params& p, const Chunk& chunk, int head) {
    const char* row = address(p.g, p.g_is_fp32, g_index(p, chunk, head, lane()));
    if (lane() >= chunk.scanned_tokens) return;
    const int bytes = opaque(kKeyDim) * (p.g_is_fp32 ? 4 : 2);
#pragma unroll 1
    for (int byte = 0; byte < bytes; byte += 128) prefetch_l2(row + byte);
  }

  // The logarithms will be multiplied by `zoom`.
  __device__ ChannelGates(const Params& p, const Chunk& chunk, int head, float zoom = 1)
      : p(p),
        tokens(warp_uniform(chunk.scanned_tokens)),
        rate(zoom * gates_of(p).rate(Scalars{p.A_log, p.A_log_is_fp32}[head])) {
    const int channel = ChannelLogs::first_channel();
    const int64_t first_bias = head * p.dt_bias_head_stride;
    next_g = address(p.g, p.g_is_fp32, g_index(p, chunk, head, block_column()) + channel);
    next_bias = address(p.dt_bias, p.dt_bias_is_fp32, first_bias + channel);
    if (!p.dt_bias_channel_stride) {
      bias.x = bias.y = Scalars{p.dt_bias, p.dt_bias_is_fp32}[first_bias];
    }
    load_next();
  }

  // Those from `channel` on. Channels are taken in order. Tokens past the chunk's end get zeros.
  __device__ ChannelLogs take(int channel) {
    if (!p.g_is_fp32) {
#pragma unroll
      for (float2& two : g.of_token) two = widened(two);
    }
    ChannelLogs logs;
    auto finish = [&](recurrent::DeltaGates gates) {
      const float2 biases = p.dt_bias_channel_stride && !p.dt_bias_is_fp32 ? widened(bias) : bias;
#pragma unroll
      for (int i = 0; i < ChannelLogs::kTokens; ++i) {
        logs.of_token[i] = {gates.log2_decay(g.of_token[i].x, rate, biases.x),
                            gates.log2_decay(g.of_token[i].y, rate, biases.y)};
      }
    };
    p.A_log ? finish({.g_is_raw = true}) : finish({.g_is_raw = false});  // to skip the softplus
    if (tokens < kChunk) {
#pragma unroll
      for (int i = 0; i < ChannelLogs::kTokens; ++i) {
        if (ChannelLogs::token(i) >= tokens) logs.of_token[i] = {};
      }
    }
    if (channel + 16 < kKeyDim) load_next();
    return logs;
  }

 private:
  const Params& p;
  const int tokens;  // of the chunk
  const float rate;
  const char *next_g, *next_bias;
  // As they were loaded: two values in fp32, or the bits of two 16-bit ones in x.
  ChannelLogs g{};
  float2 bias{};

  __device__ static const char* address(const void* array, bool is_fp32, int64_t index) {
    return static_cast<const char*>(array) + (index << (is_fp32 ? 2 : 1));
  }

  __device__ static float2 widened(float2 loaded) {
    return unpack<Value>(__float_as_uint(loaded.x));
  }

  __device__ static void load(float2& to, const char* from, bool is_fp32) {
    __builtin_assume(__isGlobal(from));
    if (is_fp32) to = *reinterpret_cast<const float2*>(from);
    if (!is_fp32) to.x = *reinterpret_cast<const float*>(from);
  }

  __device__ void load_next() {
    auto load_g = [&](bool is_whole, bool is_fp32) {
      const int64_t stride = p.g_token_stride * (is_fp32 ? 4 : 2);
      const char* from = next_g;
#pragma unroll
      for (int i = 0; i < ChannelLogs::kTokens; ++i) {
        from = opaque_pointer(from);
        if (is_whole || ChannelLogs::token(i) < tokens) load(g.of_token[i], from, is_fp32);
        from += i % 2 ? 7 * stride : stride;
      }
      next_g = address(next_g, is_fp32, 16);
    };
    auto load_as = [&](bool is_whole) {
      p.g_is_fp32 ? load_g(is_whole, true) : load_g(is_whole, false);
    };
    tokens < kChunk ? load_as(false) : load_as(true);  // without predicates, the loads do not wait
    if (p.dt_bias_channel_stride) load(bias, next_bias, p.dt_bias_is_fp32);
    next_bias = address(next_bias, p.dt_bias_is_fp32, 16);
  }
};

}  // namespace cubinet::gated_delta_scan
