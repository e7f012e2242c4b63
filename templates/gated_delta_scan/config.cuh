// The compile-time shape of the kernel, and its shared memory.
//
// A head's state is [kValueDim rows, kKeyDim columns]. kernel.cu.j2 defines those sizes, `Params`
// and `Value`. docs/delta-design.md explains the terms.
#pragma once

#include <cubinet/mamba.cuh>
#include <cubinet/recurrent/chunks.cuh>
#include <cubinet/recurrent/state_fragment.cuh>
#include <cubinet/swizzle.cuh>
#include <cubinet/warp.cuh>

namespace cubinet::gated_delta_scan {

using namespace detail::warp;
using recurrent::Chunk;
using recurrent::ChunkKind;
using Scalars = mamba::Scalars<Value>;
using State = recurrent::StateFragment<kKeyDim, /*IsScaled=*/false>;

// Tokens in a chunk: one for each lane, so that a single warp can prepare it. Longer chunks would
// round the state less often, but multiply larger triangles of mostly zeros.
constexpr int kChunk = kLanes;

// Each state warp holds 16 rows. The widest state leaves registers for only four such warps.
constexpr int kStateWarps = kKeyDim <= 128 && kValueDim >= 128 ? 8 : 4;
constexpr int kStateThreads = kStateWarps * kLanes;
constexpr int kRows = 16 * kStateWarps;

using KeyQueryTile = SwizzledTile<2 * kChunk, 2 * kKeyDim, 128>;  // K, and below it Q
using KeyTile = SwizzledTile<kChunk, 2 * kKeyDim, 128>;
using ValueTile = SwizzledTile<kChunk, 2 * kRows, 128>;     // [kChunk, kRows]
using TriangleTile = SwizzledTile<kChunk, 2 * kChunk, 64>;  // [kChunk, kChunk]

// A lower-triangular matrix in 16 bits, and what the rounding lost. Only a refined chunk has that.
struct Triangle {
  char high[TriangleTile::kBytes];
  char low[TriangleTile::kBytes];
};

// The tiles of one chunk.
struct alignas(1024) Tiles {
  char keys_and_queries[KeyQueryTile::kBytes];
  char values[ValueTile::kBytes];  // and then the outputs in their place
  Triangle inverse;                // T
  Triangle scores;                 // P
};
struct alignas(1024) ChannelTiles : Tiles {
  char end_keys[KeyTile::kBytes];  // K, decayed from each token to the chunk's end
};

// A number for each token of a chunk, in the order in which lanes hold the columns of a product.
struct alignas(16) TokenFactors {
  float values[4][8];

  __device__ float& of_token(int token) { return values[token % 8 / 2][token / 8 * 2 + token % 2]; }
  __device__ float of_token(int token) const {
    return const_cast<TokenFactors&>(*this).of_token(token);
  }
};

// How the state warps take a stage.
enum Mode {
  kEnd,      // the work item has no more chunks
  kPadding,  // the sequence has no valid slot, and so no state
  kEmpty,    // it has no tokens
  kPlain,
  kRefined,  // the keys are so alike that sums cancel, so the operands' low parts count too
  kPrecise,  // so does the state's, because its rounding errors would build up
  kByToken,  // even that would not do, so there are no matrix products, and all is in fp32
};

// All that their main loop branches on, in one word.
struct Turn {
  int bits;

  __device__ static Turn of(const Chunk& chunk) {
    return {2 * chunk.ends_sequence() + chunk.ends_pass};
  }
  __device__ Turn with(Mode mode) const { return {bits + 4 * mode}; }
  __device__ Turn uniform() const { return {warp_uniform(bits)}; }
  __device__ int mode() const { return bits >> 2; }
  __device__ bool ends_sequence() const { return bits & 2; }
  __device__ bool is_last() const { return bits & 1; }  // of its sequence in this work item
};

constexpr int kDecays = kDecaysByChannel ? kKeyDim : 1;

// The rest of what a producer hands to the state warps. Any more would cost Hopper a stage.
struct ChunkInfo {
  TokenFactors recall;    // of S·k
  TokenFactors output;    // of S·q
  TokenFactors update;    // of what the token writes to the state
  float decays[kDecays];  // of the state's columns, over the whole chunk
  Turn turn;
  int sequence;
  int slot;
};

using StageTiles = conditional<kDecaysByChannel, ChannelTiles, Tiles>;

// Each stage has a producer warp. More of them hide more latency, and leave each fewer registers.
constexpr int kMostStages = kIsHopper && kKeyDim <= 128 && !kDecaysByChannel ? 8 : 4;
constexpr int kStageBytes = sizeof(StageTiles) + sizeof(ChunkInfo) + 24;  // with three barriers
constexpr int kStagesThatFit = (kSharedLimit - 96) / kStageBytes;         // beside the work item
constexpr int kStages = kStagesThatFit < kMostStages ? kStagesThatFit : kMostStages;
constexpr int kThreads = kStateThreads + ceil_div(kStages, 4) * 4 * kLanes;

__device__ __forceinline__ int next_stage(int stage) { return stage + 1 < kStages ? stage + 1 : 0; }

// What one block scans: some rows of one head's state.
struct alignas(16) Slice {
  int head;
  int first_row;
  int rows;  // a multiple of 64
  int key_head;
};

}  // namespace cubinet::gated_delta_scan
