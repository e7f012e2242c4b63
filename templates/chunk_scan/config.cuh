// The compile-time shape of the kernel, and which rows of the state each warp holds.
//
// A head's state is [kHeadDim rows, kStateSize columns]. kernel.cu.j2 defines those sizes, `Params`
// and `Value`, and includes the multiply.cuh that defines kChunk. docs/scan-design.md explains the
// terms.
#pragma once

#include <cubinet/mamba.cuh>
#include <cubinet/recurrent/state_fragment.cuh>
#include <cubinet/swizzle.cuh>
#include <cubinet/warp.cuh>

namespace cubinet::chunk_scan {

using namespace detail::warp;
using recurrent::begin_products;
using recurrent::commit_products;
using recurrent::wait_products;
using Scalars = mamba::Scalars<Value>;

// The eight state warps hold 128 rows of state, 16 each. These are the rows of one large head, or
// of two small ones, which then share the loads of B and C and the product C·Bᵀ.
constexpr int kStateWarps = 8;
constexpr int kStateThreads = kStateWarps * kLanes;
constexpr int kRows = 16 * kStateWarps;
constexpr int kTokenTiles = kChunk / 16;  // of 16 tokens, in a chunk
constexpr int kHeadGroupSize = kHeadDim <= 64 ? 2 : 1;
constexpr int kHeadRows = kRows / kHeadGroupSize;  // set aside for each head; at least kHeadDim

// The state and M can outgrow fp16, so what is rounded to it is first scaled by a power of two.
constexpr bool kRescales = is_same<Value, f16>;

using State = recurrent::StateFragment<kStateSize, kRescales>;

using XTile = SwizzledTile<kChunk, 2 * kRows, 128>;        // x or y: [kChunk, kRows]
using BcTile = SwizzledTile<kChunk, 2 * kStateSize, 128>;  // B or C: [kChunk, kStateSize]

// One head's M, [kChunk, kChunk], as tiles of 16 × 16 that lie side by side. Each on the diagonal
// has a second tile, its remainder: see intra_chunk.cuh. Both layouts give the first column of a
// tile, from its place in M.
//
// This one leaves out the tiles right of the diagonal, which are zero.
constexpr int kLowerTiles = kTokenTiles * (kTokenTiles + 1) / 2;
struct LowerTiles : SwizzledTile<16, 32 * (kLowerTiles + kTokenTiles), 32> {
  __device__ static int tile(int down, int across) { return 16 * (down * (down + 1) / 2 + across); }
  __device__ static int remainder(int down) { return 16 * (kLowerTiles + down); }
};

// This one has two whole matrices, M and the remainders, so that one product can take a whole strip
// of 16 columns. Products of single tiles would have ptxas copy the outputs to other registers.
struct Strips : SwizzledTile<16, 32 * 2 * kTokenTiles * kTokenTiles, 32> {
  __device__ static int strip(int across) { return kChunk * across; }
  __device__ static int tile(int down, int across) { return strip(across) + 16 * down; }
  __device__ static int remainder(int down) { return tile(down, kTokenTiles + down); }
};

using MTiles = conditional<kIsCrowded, Strips, LowerTiles>;

// The tiles of one chunk in shared memory.
struct alignas(1024) Stage {
  char x[XTile::kBytes];  // x, and then y in its place
  char c[BcTile::kBytes];
  char b[BcTile::kBytes];
  char m[kHeadGroupSize][MTiles::kBytes];
};

// Four stages cover the memory's latency, if they fit. Each also needs two sets of decays, which
// take at most 100 bytes a token.
constexpr int kStagesThatFit = (kSharedLimit - 2048) / (sizeof(Stage) + 100 * kChunk);
constexpr int kStages = kStagesThatFit < 4 ? kStagesThatFit : 4;

// One of a block's 128 rows of state. It does not exist if it only pads a head up to kHeadRows, or
// a head group up to kHeadGroupSize.
struct Row {
  int head;
  int dim;
  bool exists;
};

// The one or two heads that a block scans together. This is not the model's group, which is all the
// `group_heads` heads that share one B and C. That is called a B/C group here, and is cut into head
// groups; its last may be a head short.
struct HeadGroup {
  int bc_group;
  int first_head;
  int heads;

  __device__ static HeadGroup at(const Params& p, uint32_t index) {
    const uint32_t per_bc_group = ceil_div(p.group_heads, kHeadGroupSize);
    const int bc_group = index / per_bc_group;
    const int first = (index - bc_group * per_bc_group) * kHeadGroupSize;
    return {bc_group, bc_group * p.group_heads + first, min(p.group_heads - first, kHeadGroupSize)};
  }

  __device__ Row row(uint32_t index) const {
    const int member = index / kHeadRows, dim = index % kHeadRows;
    return {first_head + member, dim, member < heads && dim < kHeadDim};
  }
};

}  // namespace cubinet::chunk_scan
