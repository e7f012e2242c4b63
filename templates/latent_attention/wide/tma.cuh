// Loads a tile by TMA, which costs the value warps far fewer instructions than cp.async.
#pragma once

#include <cubinet/tensor_copy.cuh>

#include "config.cuh"

namespace cubinet::latent::wide {

// Returns false, and does nothing, unless the step is a tile whose tokens are all present. Each
// value warp calls it. It takes one panel of 64 dimensions, and the first also the rope parts.
template <class C>
__device__ bool load_by_tma(const Params& p, Shared<C>& smem, uint32_t nth, int warp) {
  const Step<C>& step = smem.pipeline.step(nth);
  if (!warp_uniform(step.kind == StepKind::kTile && step.are_own_tokens_present(p))) return false;

  constexpr int kLatentPanels = C::kLatentDim / 64;
  const int panel = warp_uniform(warp);
  const int panels = (panel < kLatentPanels) + (panel == 0);
  const Barrier loaded = smem.loaded(nth);
  if (!detail::is_elected()) return true;
  loaded.expect_bytes(panels * C::TokenTile::kPanelBytes);

#pragma unroll 1
  for (int row = 0; row < C::kTokens; row += p.box_tokens) {
    const int token = step.first_token + row, page = step.ids[row];
    const int slot = token - Divisor{p.page_size, p.page_reciprocal}.quotient(token) * p.page_size;
    auto load_box = [&](const TensorMap& map, int to_panel, int dim) {
      const uint32_t box_smem =
          smem.pipeline.stage(nth) + to_panel * C::TokenTile::kPanelBytes + row * 128;
      // With no policy at all, TMA is faster than with evict_normal.
      if (p.is_read_once) {
        load_tensor(box_smem, map, {page, slot, dim}, loaded, CachePolicy::evict_first());
      } else {
        load_tensor(box_smem, map, {page, slot, dim}, loaded);
      }
    };
    if (panel < kLatentPanels) load_box(p.latent_map, panel, 64 * panel);
    if (panel == 0) load_box(p.rope_map, kLatentPanels, 0);
  }
  loaded.arrive(1 + kLanes);
  return true;
}

}  // namespace cubinet::latent::wide
