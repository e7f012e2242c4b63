// Decode attention: one persistent block an SM, each with an equal share of the batch's tokens.
// docs/attention-design.md tells the story.
#pragma once

#include <cubinet/dependent_launch.cuh>

#include "append.cuh"
#include "finish.cuh"
#include "head_start.cuh"
#include "merge.cuh"

namespace cubinet::attention {

template <class C>
struct SharedMemory {
  WarpMemory<C> warps[C::kWarps];
  QueryBuffer<C> queries[C::kMaxUnits];
  Split pending[2 * kMaxBlocks];  // a share splits only its first and last jobs with others
  StepLine<C> line;
  int pending_count;
  int claimed_share;
};

// The algorithm itself, on the tile in the pipeline's current stage.
template <class C>
__device__ __forceinline__ void attend_tile(const Params& p, const Pipeline<C>& pipeline,
                                            const QueryBuffer<C>& queries, uint32_t visible,
                                            RunningSoftmax<C>& softmax) {
#pragma unroll 1
  for (int token = 0; token < C::kTokens; token += C::kPassTokens) {
    Scores<C> scores = multiply_keys(pipeline.k_smem(token), queries);
    to_logits(p, scores, queries);
    hide_unseen(scores, visible >> token);
    softmax.weigh(scores);
    add_values(softmax.output, pipeline.v_smem(token), scores);
  }
}

// Attends to one share, and claims the next for thread 0. Jobs that it splits with other shares
// are left in `pending`.
template <class C>
__device__ int attend_share(const Params& p, SharedMemory<C>& smem, int index) {
  const int warp = own_warp();
  QueryBuffer<C>& queries = smem.queries[WarpGrid<C>::unit(p, warp)];
  const Share& share = smem.warps[warp].share;
  Split& split = smem.warps[warp].split;
  Pipeline<C> pipeline(p, smem.warps[warp], warp);
  auto fetch_queries = [&](const auto&... whose) { queries.fetch(p, whose..., warp); };
  if (!pipeline.start(smem.line.share(p, index), fetch_queries)) {
    return threadIdx.x == 0 ? claim_share(p) : 0;
  }

  int next_share = 0;
  Ends ends;
  do {  // each stint
    const int nth_stint = pipeline.nth_stint_ahead();
    const Stint<C>& stint = pipeline.stint(nth_stint);
    auto rows = Rows<C>::of(p, stint);
    if (nth_stint > 0) fetch_queries(rows.queries, rows.unit);
    if (p.new_k) queries.fetch_new_tokens(p, rows, warp);
    commit_copies();
    // Alone with its unit, a warp has nothing to merge and waits for no other.
    const bool is_alone =
        !WarpGrid<C>::is_sliced(p) && !p.out_is_fp8 && agreed(stint.is_only_part());
    if (!is_alone && lane() == 0) split = stint.split(p, share);

    bool first_step = true;
    do {  // each of its parts
      RunningSoftmax<C> softmax;
      do {  // each step
        rows.keep_from_hoisting();
        ends = pipeline.advance();
        pipeline.wait();
        if (first_step) queries.prepare(p, rows, warp), first_step = false;
        if (p.new_k) append_new_tokens(p, pipeline, rows, queries.fresh);
        if (ends == Ends::kShare) {  // both take about as long as this last step
          allow_next_kernel();
          if (threadIdx.x == 0) next_share = claim_share(p);
        }
        attend_tile(p, pipeline, queries, rows.visible(p, pipeline.step()), softmax);
      } while (ends == Ends::kStep);
      if (is_alone) {
        write_unit(p, softmax, rows);
      } else {
        finish_part(p, pipeline, softmax, rows, split);
      }
    } while (ends == Ends::kPart);

    if (!is_alone && agreed(split.first_part < split.merging_parts())) {
      if (agreed(!split.is_shared_with_others())) {
        merge_parts<C>(p, Split(split));
      } else if (threadIdx.x == 0) {
        smem.pending[smem.pending_count++] = split;
      }
    }
    __syncwarp();
  } while (ends == Ends::kStint);
  return next_share;
}

template <class C>
__device__ void attend(const Params& p) {
  extern __shared__ __align__(128) char dynamic_smem[];
  auto& smem = *reinterpret_cast<SharedMemory<C>*>(dynamic_smem);
  static_assert(sizeof(smem) + sizeof(mirror_smem) <= C::kSharedLimit);

  HeadStart<C> head_start(p);
  wait_for_previous_kernel();
  // Three trips to memory at once. The claim, the slowest, is not needed until the line is
  // measured.
  fetch_mirrors<C>(p);
  head_start.look_up(p);
  int claimed = threadIdx.x == 0 ? claim_share(p) : 0;
  if (threadIdx.x == 0) smem.pending_count = 0;
  wait_copies<0>();
  __syncthreads();
  if constexpr (!C::kBeams) head_start.prefetch(p);  // beams would need a third trip
  smem.line.measure(p);

  while (agreed((claimed = broadcast(smem.claimed_share, claimed)) < gridDim.x)) {
    claimed = attend_share(p, smem, claimed);
    __syncthreads();  // a slow warp may still have to read the last claim
  }
  allow_next_kernel();
  if (C::kDrafts && p.cu_q_lens) clear_unused_queries<C>(p);
#pragma unroll 1
  for (int i = 0; agreed(i < smem.pending_count); ++i) merge_parts<C>(p, Split(smem.pending[i]));
}

}  // namespace cubinet::attention
