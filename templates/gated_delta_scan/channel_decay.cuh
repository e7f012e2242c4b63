// Prepares a chunk whose decay has a value for each key channel, as in KDA. head_decay.cuh has the
// same names for Gated DeltaNet.
//
// The decay between two tokens now lies inside their dot product. It is split at a point between
// them: the later token takes the decay since that point, and the earlier one the decay until it.
// Both are at most 1, so nothing overflows however strong the decay. For tokens of different
// groups the point is the start of the later group. Within a group it is the middle of the
// smallest aligned run of 2, 4 or 8 tokens that has both.
#pragma once

#include <cubinet/prefetch.cuh>

#include "dot_products.cuh"

namespace cubinet::gated_delta_scan {

// The keys that the state's update multiplies by.
using UpdateKeyTile = KeyTile;
__device__ __forceinline__ char* update_keys(ChannelTiles& tiles) {
  return tiles.end_keys;
}

// A number for each of the lane's four channels out of 16: two neighbours, and two 8 further on.
struct Channels {
  float values[4];

  template <class ValueOf>
  __device__ static Channels of(ValueOf value_of) {
    return {value_of(0), value_of(1), value_of(2), value_of(3)};
  }
  __device__ static Channels widen(uint32_t first, uint32_t second) {
    const float2 low = unpack<Value>(first), high = unpack<Value>(second);
    return {low.x, low.y, high.x, high.y};
  }
  __device__ Channels operator*(const Channels& other) const {
    return of([&](int i) { return values[i] * other.values[i]; });
  }
  __device__ uint32_t rounded(int pair) const {
    return pack<Value>(values[2 * pair], values[2 * pair + 1]);
  }
};

class Decay {
 public:
  __device__ static void prefetch(const Params& p, const Chunk& chunk, int head) {
    const int size = p.g_is_fp32 ? 4 : 2;
    const char* row = static_cast<const char*>(p.g) + g_index(p, chunk, head, lane()) * size;
    if (lane() >= chunk.scanned_tokens) return;
#pragma unroll 1
    for (int byte = 0; byte < kKeyDim * size; byte += 128) prefetch_l2(row + byte);
  }

  // Starts to load the gates of the first 16 channels.
  __device__ Decay(const Params& p, const Chunk& chunk, int head)
      : p(p),
        head(head),
        tokens(chunk.scanned_tokens),
        first_g(g_index(p, chunk, head, block_row()) + block_column()),
        a_log(Scalars{p.A_log, p.A_log_is_fp32}.load(head)) {
    load_gates(0);
  }

  // As for a decay by head. It also decays the keys and queries from the chunk's start, in place.
  __device__ Norms prepare(DotProducts& products, ChannelTiles& tiles, ChunkInfo& info, float beta) {
    const float rate = gates_of(p).rate(a_log.value());
#pragma unroll 1
    for (int channel = 0; channel < kKeyDim; channel += 16) {
      Channels decays[kGroups];
      finish_gates(decays, rate);
      if (channel + 16 < kKeyDim) load_gates(channel + 16);
      add_channels(products, tiles, info, decays, channel);
    }
    const Norms norms = products.norms(p);
    info.recall.of_token(lane()) = norms.key;
    info.output.of_token(lane()) = norms.query;
    info.update.of_token(lane()) = norms.key * beta;
    products.weigh(norms, norms.key * beta, [](int, int, int) { return 1.0f; });
    return norms;
  }

 private:
  const Params& p;
  const int head;
  const int tokens;
  const int64_t first_g;
  const mamba::Scalar<Value> a_log;
  // As loaded: [pair] of fp32, or 16-bit values in x alone.
  uint2 raw_g[kGroups][2]{};
  uint2 raw_bias[2]{};

  __device__ bool exists(int group) const { return 8 * group + block_row() < tokens; }

  __device__ static void load_channels(uint2 (&raw)[2], const void* array, bool is_fp32,
                                       int64_t index) {
#pragma unroll
    for (int pair = 0; pair < 2; ++pair) {
      if (is_fp32) {
        raw[pair] = static_cast<const uint2*>(array)[index / 2 + 4 * pair];
      } else {
        raw[pair].x = static_cast<const uint32_t*>(array)[index / 2 + 4 * pair];
      }
    }
  }

  __device__ static Channels widen(const uint2 (&raw)[2], bool is_fp32) {
    return is_fp32 ? bit_cast<Channels>(raw) : Channels::widen(raw[0].x, raw[1].x);
  }

  __device__ void load_gates(int channel) {
#pragma unroll
    for (int i = 0; i < kGroups; ++i) {
      const int64_t index = first_g + 8 * i * p.g_token_stride + channel;
      if (exists(i)) load_channels(raw_g[i], p.g, p.g_is_fp32, index);
    }
    if (p.dt_bias_channel_stride) {
      const int64_t index = head * p.dt_bias_head_stride + channel + block_column();
      load_channels(raw_bias, p.dt_bias, p.dt_bias_is_fp32, index);
    }
  }

  __device__ void finish_gates(Channels (&decays)[kGroups], float rate) const {
    auto finish = [&](recurrent::DeltaGates gates, const Channels& bias) {
#pragma unroll
      for (int i = 0; i < kGroups; ++i) {
        const Channels g = widen(raw_g[i], p.g_is_fp32);
        const float own_rate = exists(i) ? rate : 0;
        decays[i] = Channels::of([&](int c) {
          return exp2_approx(gates.log2_decay(g.values[c], own_rate, bias.values[c]));
        });
      }
    };
    if (!p.A_log) return finish({.g_is_raw = false}, {});  // a branch, to skip the softplus
    Channels bias = widen(raw_bias, p.dt_bias_is_fp32);
    if (!p.dt_bias_channel_stride) {
      const float same = Scalars{p.dt_bias, p.dt_bias_is_fp32}[head * p.dt_bias_head_stride];
      bias = {same, same, same, same};
    }
    finish({.g_is_raw = true}, bias);
  }

  // The decays of a run of tokens, as one of them sees it.
  struct Run {
    Channels since_start;  // through the token
    Channels until_end;    // after it
    Channels total;
  };

  __device__ static GroupVectors scaled(const Channels& keys, const Channels& queries,
                                        const Channels& factors) {
    const Channels k = keys * factors, q = queries * factors;
    return {k.rounded(0), q.rounded(0), k.rounded(1), q.rounded(1)};
  }

  // Adds 16 channels to a block on the diagonal, and returns the run of the whole group.
  __device__ static Run add_within_group(float (&block)[4], const GroupVectors& plain,
                                         const Channels& keys, const Channels& queries,
                                         const Channels& decays) {
    // `length` is that of the smallest run that has an element's row and column.
    auto add = [&](const GroupVectors& vectors, int length) {
      float sums[4]{};
      vectors.times_keys(sums, vectors);
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const int apart = block_row() ^ (block_column() + i % 2);
        if (length / 2 <= apart && apart < length) block[i] += sums[i];
      }
    };
    add(plain, 1);
    Run run{decays, {1, 1, 1, 1}, decays};
#pragma unroll
    for (int half = 1; half < 8; half *= 2) {
      const bool is_later = block_row() & half;
      add(scaled(keys, queries, is_later ? run.since_start : run.until_end), 2 * half);
      const Channels other = Channels::of(
          [&](int c) { return __shfl_xor_sync(kAllLanes, run.total.values[c], 4 * half); });
      if (is_later) run.since_start = run.since_start * other;
      if (!is_later) run.until_end = run.until_end * other;
      run.total = run.total * other;
    }
    return run;
  }

  __device__ void add_channels(DotProducts& products, ChannelTiles& tiles, ChunkInfo& info,
                               const Channels (&decays)[kGroups], int channel) const {
    auto store = [&]<class Tile>(Tile, char* tile, int first_row, const Channels& values) {
#pragma unroll
      for (int pair = 0; pair < 2; ++pair) {
        const int byte = 2 * (channel + 8 * pair + block_column());
        char* to = tile + Tile::offset(block_row(), byte) + Tile::offset(first_row, 0);
        *reinterpret_cast<uint32_t*>(to) = values.rounded(pair);
      }
    };
    Channels before{1, 1, 1, 1};     // the decay over the groups so far
    Channels earlier_keys[kGroups];  // theirs, decayed until the start of the next group
#pragma unroll
    for (int i = 0; i < kGroups; ++i) {
      const GroupVectors plain = GroupVectors::load(tiles, i, channel);
      const Channels keys = Channels::widen(plain.regs[0], plain.regs[2]);
      const Channels queries = Channels::widen(plain.regs[1], plain.regs[3]);
      if (p.normalize_qk) plain.times_own_queries(products.query_blocks[i]);
      const Run run = add_within_group(products.blocks[i][i], plain, keys, queries, decays[i]);

      const GroupVectors later = scaled(keys, queries, run.since_start);
#pragma unroll
      for (int j = 0; j < i; ++j) {
        const Channels& earlier = earlier_keys[j];
        later.times_keys(products.blocks[i][j], {earlier.rounded(0), 0, earlier.rounded(1), 0});
        earlier_keys[j] = earlier * run.total;
      }
      earlier_keys[i] = keys * run.until_end;

      const Channels from_start = before * run.since_start;
      __syncwarp();  // all have read what is overwritten
      store(KeyQueryTile{}, tiles.keys_and_queries, 8 * i, keys * from_start);
      store(KeyQueryTile{}, tiles.keys_and_queries, kChunk + 8 * i, queries * from_start);
      before = before * run.total;
    }
#pragma unroll
    for (int i = 0; i < kGroups; ++i) store(KeyTile{}, tiles.end_keys, 8 * i, earlier_keys[i]);
    if (block_row() > 0) return;
#pragma unroll
    for (int c = 0; c < 4; ++c) {
      info.decays[channel + block_column() + c / 2 * 8 + c % 2] = before.values[c];
    }
  }
};

}  // namespace cubinet::gated_delta_scan
