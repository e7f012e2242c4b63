// The pipeline without warp specialisation. Between two chunks, the state warps themselves copy the
// tiles, discretize and compute M. kernel.cuh describes the interface.
#pragma once

#include "../intra_chunk.cuh"
#include "../kernel.cuh"

namespace cubinet::chunk_scan {

constexpr int kThreads = kStateThreads;

struct SharedMemory : SharedBuffers {
  // Computed once for each chunk, because every thread needs them.
  ChunkPointers pointers[ChunkRings::kChunkSlots];
  // With kRescales, the largest magnitude in each tile's part of each row of M.
  float largest[kHeadGroupSize][kChunk][kTokenTiles];

  __device__ ChunkPointers& pointers_of(uint32_t step) {
    return pointers[step % ChunkRings::kChunkSlots];
  }
};

class Pipeline {
 public:
  uint32_t step = ~0u;  // just before the first

  __device__ Pipeline(const Params& p, SharedMemory& smem, int warp)
      : smem(smem),
        warp(warp),
        copier{p, smem.item.head_group},
        discretizer(p, smem.rings, smem.item, warp) {
    if (warp < kStages) compute_pointers(warp);
    __syncthreads();
#pragma unroll 1
    for (int ahead = 0; ahead < kStages - 1; ++ahead) load(ahead);
    discretizer.load_weights(warp);
  }

  __device__ void advance() {
    if (++step % kStages == 0 && warp < kStages) {
      discretizer.discretize(step + warp);
      compute_pointers(step + warp + kStages);
    }
    wait_copies<kStages - 2>();
    __syncthreads();
    if (step > 0) {
      copier.store(smem.stage(step - 1), smem.rings.chunk(step - 1), smem.pointers_of(step - 1));
    }
    if (smem.rings.chunk(step).kind == ChunkKind::kEnd) return;
    load(step + kStages - 1);
    if (smem.rings.chunk(step).has_outputs) {
      compute_m();
      __syncthreads();
    }
  }

  __device__ const Chunk& wait_for_chunk() const { return smem.rings.chunk(step); }
  __device__ void wait_for_b_and_c() const {}
  __device__ void wait_for_stage() const {}
  __device__ void release() const {}

 private:
  SharedMemory& smem;
  const int warp;
  const TileCopier<kThreads> copier;
  Discretizer discretizer;

  // Each of the first warps computes one tile of one head's M.
  __device__ void compute_m() const {
    static_assert(kTokenTiles == 2, "M has three tiles: two on the diagonal, and one below it");
    const int member = warp / kLowerTiles, nth = warp % kLowerTiles;
    const int down = nth > 0, across = nth > 1;
    const bool has_tile = member < kHeadGroupSize;
    Stage& stage = smem.stage(step);
    Decays* decays = smem.rings.decays_of(step);

    TileValues m{};
    if (has_tile) {
      float scores[8];
      start_scores(scores, stage, 16 * down, 16 * across);
      wait_products<0>(scores);
      const Decays& own = decays[member];
      m = down == across ? TileValues::mask<true>(own, down, across).times_plus(scores, own.skip)
                         : TileValues::mask<false>(own, down, across).times(scores);
    }
    MRowScales scales;
    if constexpr (kRescales) {
      auto largest = [&](int row) {
        return smem.largest[member][16 * down + lane() / 4 + 8 * row];
      };
      m.measure(scales);
      scales.reduce();
      if (has_tile && lane() % 4 == 0) {
        largest(0)[across] = scales.largest[0], largest(1)[across] = scales.largest[1];
      }
      __syncthreads();
      if (!has_tile) return;
      scales = {{fmaxf(largest(0)[0], largest(0)[down]), fmaxf(largest(1)[0], largest(1)[down])}};
      if (across == 0) scales.write(decays[member], 16 * down);
    }
    if (has_tile) m.write(stage.m[member], scales, down, across);
  }

  __device__ void compute_pointers(uint32_t ahead) const {
    if (lane() != 0) return;
    smem.pointers_of(ahead) =
        ChunkPointers::of(copier.p, smem.rings.chunk(ahead), copier.head_group);
  }

  __device__ void load(uint32_t ahead) const {
    const Chunk& chunk = smem.rings.chunk(ahead);
    if (chunk.kind != ChunkKind::kEnd) {
      copier.load(smem.stage(ahead), chunk, smem.pointers_of(ahead));
    }
    commit_copies();
    copier.prefetch_gates(chunk, smem.pointers_of(ahead));
  }
};

__device__ __forceinline__ void run_items(const Params& p, SharedMemory& smem) {
  const int warp = uniform_warp();
  // If this were not inlined, all the parameters would be copied to the stack.
  for_each_item(p, smem.item, 0, 1, [&](int kind) __attribute__((always_inline)) {
    if (kind == WorkItem::kPassStates) return pass_states(p, smem.item.index);
    Pipeline pipeline(p, smem, warp);
    scan_item(p, smem, pipeline);
  });
}

}  // namespace cubinet::chunk_scan
