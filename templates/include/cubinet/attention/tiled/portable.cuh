// The tiled kernel on mma.sync, for every target but sm_90a. All warps load and multiply in turn,
// as in FlashAttention-2: V is on its way while they multiply K, and the next K while they
// multiply V. It fits 99 KiB of shared memory.
#pragma once

#include <cubinet/attention/tile_address.cuh>
#include <cubinet/attention/tiled/epilogue.cuh>
#include <cubinet/attention/tiled/launch.cuh>
#include <cubinet/attention/tiled/queries.cuh>
#include <cubinet/attention/tiled/weigh.cuh>
#include <cubinet/matrix_load.cuh>
#include <cubinet/mma.cuh>

namespace cubinet::tiled {

constexpr int kWarpTokens = 8;  // that each warp loads of a tile

template <class Variant, int Warps = Variant::kHeadDim <= 192 ? 8 : 4>
struct Config : Shape<Variant, Warps, Warps * kWarpTokens> {
  static constexpr int kThreads = Warps * kLanes;
  static constexpr int kOutputColumns = Variant::kValueDim;
  static constexpr bool kUsesTma = false;
};

template <class C>
struct alignas(128) SharedMemory {
  char queries[C::QueryTile::kBytes];
  char keys[C::KeyTile::kBytes];
  char values[C::ValueTile::kBytes];
  WorkItem item;
  uint32_t present[C::kMaskWords];  // a bit for each token of the keys
  Scheduler<C> scheduler;
};

// A warp's tokens of one side's tile.
template <class C, Side side>
struct TileLoad {
  using Cache = CacheSide<C, side>;

  SharedMemory<C>& smem;
  const int warp;

  __device__ void start(const auto& p, int tile) const {
    const int token = tile * C::kTokens + warp * kWarpTokens + lane() % kWarpTokens;
    const int page = Cache::page_of(p, smem.item.sequence, token);
    rows().template start<kWarpTokens>(warp * kWarpTokens,
                                       Cache::row_of(p, smem.item, token, page));
    commit_copies();
    if constexpr (Cache::kIsKeys) {
      const uint8_t present = __ballot_sync(kAllLanes, page >= 0);
      if (lane() == 0) reinterpret_cast<uint8_t*>(smem.present)[warp] = present;
      if (page == Cache::kOutOfRange) atomicOr(&smem.item.sequence.is_invalid, 1);
    }
  }

  // After this, the block has the tile, and has finished with the other side's.
  __device__ void finish() const {
    wait_copies<0>();
    rows().template widen<kWarpTokens>(warp * kWarpTokens);
    __syncthreads();
  }

  __device__ typename Cache::Rows rows() const {
    return {shared_address(Cache::kIsKeys ? smem.keys : smem.values)};
  }
};

// Adds a × b to 16 columns of `acc`, from `first` on.
template <class C, int Count>
__device__ __forceinline__ void add_columns(float (&acc)[Count], int first, const uint32_t (&a)[4],
                                            const uint32_t (&b)[4]) {
  auto* quads = reinterpret_cast<float (*)[4]>(acc + first / 2);
  mma<typename C::Operand>(quads[0], a, {b[0], b[1]});
  mma<typename C::Operand>(quads[1], a, {b[2], b[3]});
}

template <class C>
__device__ __forceinline__ Scores<C> multiply_keys(SharedMemory<C>& smem, int warp) {
  const int own = lane();
  Scores<C> scores{};
#pragma unroll 4
  for (int dim = 0; dim < C::kHeadDim; dim += 16) {
    uint32_t q_regs[4], k_regs[4];
    load_matrices(q_regs,
                  shared_address(smem.queries) +
                      C::QueryTile::offset(warp * kWarpRows + own % 16, 2 * dim + own / 16 * 16));
    const uint32_t k_smem = shared_address(smem.keys) +
                            C::KeyTile::offset(own / 16 * 8 + own % 8, 2 * dim + own / 8 % 2 * 16);
#pragma unroll
    for (int token = 0; token < C::kTokens; token += 16) {
      load_matrices(k_regs, k_smem + C::KeyTile::offset(token, 0));
      add_columns<C>(scores.values, token, q_regs, k_regs);
    }
  }
  return scores;
}

template <class C>
__device__ __forceinline__ void add_values(Partial<C>& partial, const Weights<C>& weights,
                                           SharedMemory<C>& smem) {
  const int own = lane();
#pragma unroll
  for (int dim = 0; dim < C::kValueDim; dim += 16) {
#pragma unroll
    for (int token = 0; token < C::kTokens; token += 16) {
      uint32_t v_regs[4];
      load_matrices_transposed(
          v_regs, tile_address<typename C::ValueTile>(shared_address(smem.values), own % 16,
                                                      own / 16 * 16, token, 2 * dim));
      add_columns<C>(partial.values, dim, weights.values[token / 16], v_regs);
    }
  }
}

template <class C>
__device__ void attend_item(const auto& p, SharedMemory<C>& smem, int warp) {
  const WorkItem& item = smem.item;
  const TileLoad<C, Side::kKeys> keys{smem, warp};
  const TileLoad<C, Side::kValues> values{smem, warp};
  const int first_tile = warp_uniform(item.first_tile), end_tile = warp_uniform(item.end_tile);
  if (first_tile < end_tile) {
    fetch_queries<C>(p, item, shared_address(smem.queries), warp);
    keys.start(p, first_tile);
  }
  const ScoreRules<C> rules(p, item,
                            prepare_queries<C>(p, item, shared_address(smem.queries), warp));
  Partial<C> partial;
#pragma unroll 1
  for (int tile = first_tile; tile < end_tile; ++tile) {
    keys.finish();
    values.start(p, tile);
    Scores<C> scores = multiply_keys(smem, warp);
    auto present = [&](int word) { return smem.present[word]; };
    const bool has_gaps = (present(0) & present(C::kMaskWords - 1)) != ~0u;
    if (rules.is_special(tile, has_gaps))
      rules.apply(p, item, warp, tile, has_gaps, present, scores);
    follow_max(scores, rules.scale, partial.softmax,
               [&](const float (&factors)[2]) { partial.rescale(factors); });
    to_exponents(scores, rules.scale, partial.softmax);
    exponentiate(scores, partial.softmax);
    Weights<C> weights;
    weights.round(scores);

    values.finish();
    if (tile + 1 < end_tile) keys.start(p, tile + 1);
    add_values(partial, weights, smem);
  }
  Epilogue<C>(p, item, warp).finish(p, partial);
}

template <class C>
__device__ void attend(const typename C::Params& p) {
  extern __shared__ __align__(1024) char tiled_smem[];
  auto& smem = *reinterpret_cast<SharedMemory<C>*>(tiled_smem);
  const int warp = uniform_warp();
  wait_for_previous_kernel();
  clear_unused_queries<C>(p);
  smem.scheduler.sort(p);

#pragma unroll 1
  for (bool is_first = true;; is_first = false) {
    if (warp == 0) {
      const WorkItem item = next_item(p, smem.scheduler, is_first, smem.item);
      __syncwarp();
      if (lane() == 0) smem.item = item;
      __syncwarp();
      if (warp_uniform(!item.is_end())) check_sequence<C>(p, smem.item);
    }
    __syncthreads();
    if (warp_uniform(smem.item.is_end())) break;
    attend_item(p, smem, warp);
    __syncthreads();
  }
  allow_next_kernel();
}

}  // namespace cubinet::tiled
