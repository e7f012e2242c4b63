// DeepSeek's multi-head latent attention (arXiv:2405.04434) in its absorbed form: all heads share
// one latent for each token, which is both key and value. docs/latent-design.md tells the story.
//
// A config `C` brings the main loop: narrow/ has one for few rows, and wide/ one for many.
#pragma once

#include <cubinet/dependent_launch.cuh>

#include "combine.cuh"
#include "pipeline.cuh"

namespace cubinet::latent {

// The same parameters, for code that runs once a range.
__device__ __forceinline__ Params unhoisted(Params p) {
  unhoist(p.sequences, p.max_queries, p.heads, p.capacity, p.page_size, p.slot_rows);
  unhoist(p.is_sparse, p.is_read_once, p.invariant_splits, p.box_tokens);
  p.cu_q_lens = opaque_pointer(p.cu_q_lens);
  return p;
}

template <class C>
__device__ void attend(const Params& p) {
  extern __shared__ __align__(1024) char latent_smem[];
  auto& smem = *reinterpret_cast<typename C::SharedMemory*>(latent_smem);
  Pipeline<C>& pipeline = smem.pipeline;
  if (pipeline.is_claimer()) pipeline.duty = {}, pipeline.deferred = kNoRange;
  wait_for_previous_kernel();
  clear_unused_queries<C>(p);

  // A block usually gets one range, so only the first claim overlaps the reading of the lengths.
  for (bool is_first = true;; is_first = false) {
    if (pipeline.is_claimer() && blockIdx.y % C::kClusterBlocks == 0) {
      pipeline.claim = claim_range(&scratch_header(p).claims[blockIdx.y]);
    }
    if (!is_first && !C::share_claim(pipeline)) break;
    pipeline.scheduler.measure(Batch<C>{unhoisted(p)}, opaque(threadIdx.x));
    if (!C::share_claim(pipeline)) break;
    C::attend_range(unhoisted(p), smem);
  }
  allow_next_kernel();

  while (true) {
    if (warp_uniform(pipeline.duty.exists())) {
      combine<C>(p, pipeline.duty, reinterpret_cast<PartialResult*>(pipeline.combine_room));
    }
    if (warp_uniform(pipeline.deferred == kNoRange)) break;
    __syncthreads();
    if (pipeline.is_claimer()) pipeline.resume_deferred_duty(p);
    __syncthreads();
  }
}

}  // namespace cubinet::latent
