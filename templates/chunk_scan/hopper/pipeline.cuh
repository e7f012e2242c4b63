// The warp-specialised pipeline on Hopper. Two more warpgroups work ahead of the state warps, and
// each chunk goes through one of a ring of stages:
//
//   producer: discretize, load ─► intra-chunk warps: G, M ─► state warps: S, Y ─► producer: store
#pragma once

#include <cubinet/roles.cuh>
#include <cubinet/stage_ring.cuh>

#include "../kernel.cuh"
#include "intra_chunk.cuh"
#include "producer.cuh"

namespace cubinet::chunk_scan {

constexpr int kWarpgroupWarps = 4;
constexpr int kThreads = kStateThreads + 2 * kWarpgroupWarps * kLanes;
static_assert(kStages <= kWarpgroupWarps, "each stage has a producer warp");

// Each thread starts with 128 registers. The state needs more, and the others can spare them. G's
// wgmma for 64 tokens needs at least 58.
constexpr int kLaunchRegisters = 65536 / kThreads;
constexpr int kStateRegisters = kStateSize <= 128 ? 176 : 208;
constexpr int kProducerRegisters = kStateSize <= 128 ? 64 : kIsCrowded ? 32 : 40;
constexpr int kIntraChunkRegisters =
    4 * kLaunchRegisters - 2 * kStateRegisters - kProducerRegisters;

struct SharedMemory : SharedBuffers {
  static constexpr int kBarriers = 3 * kStages;
  uint64_t barriers[kBarriers];

  // A stage is full once it has x and M, and empty once the outputs are in x's place.
  __device__ StageRing<kStages> ring() const { return {shared_address(barriers)}; }
  // Completes once the stage has B, C and the decays, which is all that M needs.
  __device__ Barrier has_b_and_c(uint32_t step) const {
    return barrier(2 * kStages + step % kStages);
  }
  __device__ Barrier barrier(int index) const { return {shared_address(barriers + index)}; }

  __device__ bool is_end(uint32_t step) { return rings.chunk(step).kind == ChunkKind::kEnd; }

  // Each work item starts at step 0, and so needs barriers in their first phase.
  __device__ void reset_barriers(bool were_used) {
    for (int i = 0; were_used && i < kBarriers; ++i) barrier(i).invalidate();
    for (int stage = 0; stage < kStages; ++stage) has_b_and_c(stage).init(kLanes);
    ring().init((1 + kWarpgroupWarps) * kLanes, kStateThreads);
  }
};

// A stage's barriers go through one phase each time that the stage is used.
__device__ __forceinline__ Parity phase_of(uint32_t step) { return {step / kStages % 2}; }

// The state warps' end of the ring. kernel.cuh describes the interface.
struct Pipeline {
  SharedMemory& smem;
  uint32_t step = ~0u;  // just before the first

  __device__ void advance() { ++step; }

  // The work item names its first chunk, so the state can be loaded while the pipeline starts.
  __device__ const Chunk& wait_for_chunk() const {
    if (step == 0) return smem.item.first;
    wait_for_b_and_c();
    return smem.rings.chunk(step);
  }

  __device__ void wait_for_b_and_c() const { smem.has_b_and_c(step).wait(phase_of(step)); }
  __device__ void wait_for_stage() const { smem.ring().wait_until_full(step); }

  // Every thread arrives: one arrival for a whole warp is no faster, and racecheck cannot follow
  // it. The producer has the fence that makes the outputs visible to TMA, where it delays no
  // product.
  __device__ void release() const { smem.ring().empty(step).arrive(); }
};

// Has the intra-chunk warps write the zeros of M's strips, which then stay.
__device__ __forceinline__ void clear_m(SharedMemory& smem) {
  constexpr int kStep = kWarpgroupWarps * kLanes;
  for (Stage& stage : smem.stages) {
    uint4* vectors = reinterpret_cast<uint4*>(stage.m);
    for (int i = threadIdx.x % kStep; i < sizeof(stage.m) / sizeof(uint4); i += kStep)
      vectors[i] = {};
  }
}

// The main loop of the four intra-chunk warps.
__device__ __forceinline__ void compute_m_of_item(SharedMemory& smem) {
  const int down = warp_uniform(int(opaque(threadIdx.x) / kLanes % kWarpgroupWarps));
  // Within a pass each chunk is like the one before, so its products need not wait to ask.
  bool starts_pass = true, has_outputs;
  for (uint32_t step = 0;; ++step) {
    const Chunk& chunk = smem.rings.chunk(step);
    smem.has_b_and_c(step).wait(phase_of(step));
    if (starts_pass) {
      if (warp_uniform(smem.is_end(step))) return;
      has_outputs = warp_uniform(chunk.has_outputs != 0);
    }
    const bool ends_pass = chunk.ends_pass;
    if (has_outputs) {
      compute_m(smem.stage(step), smem.rings.decays_of(step), down);
      fence_async_shared();
    }
    smem.ring().full(step).arrive();
    starts_pass = warp_uniform(ends_pass);
  }
}

// The main loop of a producer warp. Warp i has stage i, and so every kStages-th chunk.
__device__ __forceinline__ void produce(const Params& p, SharedMemory& smem) {
  ChunkRings& rings = smem.rings;
  uint32_t step = uniform_warp() % kWarpgroupWarps;
  if (step >= kStages) return;
  // Made anew for each chunk, so that the stage's addresses hold no registers in between.
  auto make_producer = [&] {
    return Producer(p, smem.item, smem.stage(step), smem.has_b_and_c(step), smem.ring().full(step));
  };
  Discretizer discretizer(p, rings, smem.item, step);
  // The first chunk's tiles get a head start, or they would arrive no sooner than the whole ring's.
  if (step == 0) {
    const Producer producer = make_producer();
    const TmaBoxes first = producer.boxes_of(rings.chunk(0));
    producer.load_b_and_c(first);
    producer.load_rest(first);
  }
  discretizer.load_weights(step);

  for (bool is_end = false; !is_end; step += kStages) {
    is_end = warp_uniform(smem.is_end(step));
    if (!is_end) discretizer.discretize(step);
    const Producer producer = make_producer();
    const bool was_used = step >= kStages;
    const TmaBoxes previous = producer.boxes_of(rings.chunk(was_used ? step - kStages : step));
    const TmaBoxes next = producer.boxes_of(rings.chunk(step));
    smem.ring().wait_until_empty(step);
    if (step > 0) producer.load_b_and_c(next);
    producer.publish_b_and_c(next);
    if (was_used) producer.store_outputs(previous);
    if (step > 0) producer.load_rest(next);
    producer.publish_rest(next);
  }
}

// Has the producers' warpgroup bring the first dt of the block's own range into L2, while the
// previous kernel ends and the first item is claimed. Some block will scan that range.
__device__ __forceinline__ void prefetch_first_dt(const Params& p) {
  constexpr int kTokens = 4 * kChunk;  // what the first phase needs; more would compete with it
  const uint32_t range = blockIdx.x / p.head_groups;
  if (range >= p.ranges) return;
  const int head = HeadGroup::at(p, blockIdx.x % p.head_groups).first_head;
  const int begin = range ? p.first_range_tokens + (range - 1) * p.range_tokens : 0;
  const int sequence = p.cu_seq_lens || !p.length ? 0 : uint32_t(begin) / p.length;
  const int tokens = min(kTokens, (p.cu_seq_lens ? p.tokens : (sequence + 1) * p.length) - begin);
  const int64_t first = begin * p.dt_token_stride + sequence * p.dt_skip + head * p.dt_head_stride;
  for (int token = threadIdx.x % (kWarpgroupWarps * kLanes); token < tokens;
       token += kWarpgroupWarps * kLanes) {
    const int64_t index = first + token * p.dt_token_stride;
    prefetch_l2(static_cast<const char*>(p.dt) + index * (p.dt_is_fp32 ? 4 : 2));
  }
}

// The warp that claims the items. The largest state leaves an intra-chunk warp too few registers.
constexpr int kLeader = kStateSize <= 128 ? kStateWarps : 1;
constexpr bool kStateWarpLeads = kLeader < kStateWarps;

__device__ __forceinline__ void run_items(const Params& p, SharedMemory& smem) {
  const int warp = uniform_warp();
  if (warp < kStateWarps) {
    detail::set_registers<kStateRegisters, kLaunchRegisters>();
    for_each_item(p, smem.item, kStateWarpLeads ? kLeader : kInAnotherRole, 0, [&](int kind) {
      if (kind == WorkItem::kPassStates) return pass_states(p, smem.item.index);
      Pipeline pipeline{smem};
      scan_item(p, smem, pipeline);
    });
  } else if (warp < kStateWarps + kWarpgroupWarps) {
    detail::set_registers<kIntraChunkRegisters, kLaunchRegisters>();
    const bool resets = threadIdx.x == kStateThreads + kLanes;
    if (resets) smem.reset_barriers(false);
    if constexpr (kIsCrowded) clear_m(smem);
    for_each_item(
        p, smem.item, kStateWarpLeads ? kInAnotherRole : kLeader, kInAnotherRole,
        [&](int kind) {
          if (kind == WorkItem::kScan) compute_m_of_item(smem);
        },
        [&] {
          if (resets) smem.reset_barriers(true);
        });
  } else {
    detail::set_registers<kProducerRegisters, kLaunchRegisters>();
    auto prefetch = [](const auto&... maps) { (prefetch_tensor_map(maps), ...); };
    if (threadIdx.x == kThreads - 1 && p.tokens) prefetch(p.x_map, p.B_map, p.C_map, p.out_map);
    prefetch_first_dt(p);
    for_each_item(p, smem.item, kInAnotherRole, kInAnotherRole, [&](int kind) {
      if (kind != WorkItem::kPassStates) produce(p, smem);
    });
  }
}

}  // namespace cubinet::chunk_scan
