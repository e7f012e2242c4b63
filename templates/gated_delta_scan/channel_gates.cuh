// Turns a chunk's gates by key channel into a tile of log decays. A stage has no room for them as
// they are given, so they come straight from L2, while the keys and queries are on their way.
#pragma once

#include <cubinet/prefetch.cuh>
#include <cubinet/shared.cuh>

#include "views.cuh"

namespace cubinet::gated_delta_scan {

// No base-2 logarithm of a decay counts as less. What that keeps is lost in fp32 beside what the
// token writes.
constexpr float kLeastLog2Decay = -24;

class ChannelGates {
 public:
  __device__ ChannelGates(const Params& p, const Chunk& chunk, int head)
      : p(p), chunk(chunk), head(head) {}

  __device__ void prefetch() const {
    const char* row = address(p.g, p.g_is_fp32, g_index(p, chunk, head, lane()));
    if (lane() >= chunk.scanned_tokens) return;
    const int bytes = opaque(kKeyDim) * (p.g_is_fp32 ? 4 : 2);
#pragma unroll 1
    for (int byte = 0; byte < bytes; byte += 128) prefetch_l2(row + byte);
  }

  // Fills a KeyTile with `zoom` times the base-2 logarithms, and with zeros past the chunk's end.
  // They are in fp16. That changes a decay by a small share of what it forgets, so the error does
  // not build up.
  __device__ void store_logs(char* tile, float zoom) const {
    const float rate = zoom * gates_of(p).rate(Scalars{p.A_log, p.A_log_is_fp32}[head]);
#pragma unroll 1
    for (int batch = 0; batch < kBatches * kKeyDim / 64; ++batch) {
      const int first = batch % kBatches * 2 * kLoads + lane() / 16;
      const int channel = batch / kBatches * 64 + lane() % 16 * 4;
      float4 g[kLoads];
      p.g_is_fp32 ? load_g(g, first, channel, true) : load_g(g, first, channel, false);
      if (p.A_log) {
        const float4 bias = load_bias(channel);
#pragma unroll
        for (int i = 0; i < kLoads; ++i) {
          if (i % 4 == 0) schedule_fence();
          float4& four = g[i];
          four = {mamba::softplus(four.x + bias.x), mamba::softplus(four.y + bias.y),
                  mamba::softplus(four.z + bias.z), mamba::softplus(four.w + bias.w)};
        }
      }
      auto log = [&](float value) {
        const float least = zoom * kLeastLog2Decay;
        return value * rate < least ? least : value * rate;  // fmaxf would hide a NaN
      };
#pragma unroll
      for (int i = 0; i < kLoads; ++i) {
        const int token = first + 2 * i;
        const uint2 logs{pack<f16>(log(g[i].x), log(g[i].y)), pack<f16>(log(g[i].z), log(g[i].w))};
        const uint32_t at =
            KeyTile::offset(first + 2 * i % 8, 2 * channel) + KeyTile::offset(i / 4 * 8, 0);
        *reinterpret_cast<uint2*>(tile + at) = token < chunk.scanned_tokens ? logs : uint2{};
      }
    }
    __syncwarp();
  }

 private:
  // In one load, each half of the warp takes 64 channels of a token. More loads at once wait for L2
  // less often, and take more registers.
  static constexpr int kLoads = kIsHopper ? 16 : 8;
  static constexpr int kBatches = kChunk / (2 * kLoads);

  const Params& p;
  const Chunk& chunk;
  const int head;

  __device__ static const char* address(const void* array, bool is_fp32, int64_t index) {
    return static_cast<const char*>(array) + (index << (is_fp32 ? 2 : 1));
  }

  __device__ static float4 load_four(const char* from, bool is_fp32) {
    __builtin_assume(__isGlobal(from));
    if (is_fp32) return *reinterpret_cast<const float4*>(from);
    const uint2 pairs = *reinterpret_cast<const uint2*>(from);
    const float2 low = unpack<Value>(pairs.x), high = unpack<Value>(pairs.y);
    return {low.x, low.y, high.x, high.y};
  }

  // Every second token from `first` on. Those past the chunk's end read its last.
  __device__ void load_g(float4 (&g)[kLoads], int first, int channel, bool is_fp32) const {
    const char* own = address(p.g, is_fp32, g_index(p, chunk, head, 0) + channel);
    const uint64_t stride = p.g_token_stride * (is_fp32 ? 4 : 2);
#pragma unroll
    for (int i = 0; i < kLoads; ++i) {
      const uint32_t token = min(first + 2 * i, chunk.scanned_tokens - 1);
      g[i] = load_four(own + token * stride, is_fp32);
    }
  }

  __device__ float4 load_bias(int channel) const {
    const int64_t index = head * p.dt_bias_head_stride;
    if (p.dt_bias_channel_stride) {
      return load_four(address(p.dt_bias, p.dt_bias_is_fp32, index + channel), p.dt_bias_is_fp32);
    }
    const float same = Scalars{p.dt_bias, p.dt_bias_is_fp32}[index];
    return {same, same, same, same};
  }
};

}  // namespace cubinet::gated_delta_scan
