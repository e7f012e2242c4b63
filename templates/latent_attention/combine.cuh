// Adds up the KV splits of a work item, in fp32 and in a fixed order. The blocks that computed the
// splits divide its vectors among them. Each thread has many cells in flight, and neighbouring
// lanes read whole cache lines, since L2 takes as long for a part of one.
#pragma once

#include "epilogue.cuh"

namespace cubinet::latent {

// first, first + step and so on, below end.
struct Strided {
  int first;
  int step;
  int end;
};

template <class C>
__device__ PartialResult decode(const Cell& cell) {
  const Vector vector = Vector::widen<typename C::Query>(cell.values);
  PartialResult result{.max = __uint_as_float(cell.log_sum), .sum = 1};
#pragma unroll
  for (int i = 0; i < kVectorDims; ++i) result.values[i] = vector.values[i];
  return result;
}

// Waits for these slots' cells of the first `Vectors` of these vectors, adds them to `totals` and
// clears them. It reads `Slots` slots at a time. The whole warp calls it.
template <class C, int Slots, int Vectors>
__device__ void add_cells(const Params& p, Strided slots, Strided vectors,
                          PartialResult (&totals)[Vectors]) {
#pragma unroll 1
  for (; __any_sync(kAllLanes, slots.first < slots.end); slots.first += Slots * slots.step) {
    Cell cells[Slots][Vectors] = {};
    auto for_each_cell = [&](auto visit) {
#pragma unroll
      for (int s = 0; s < Slots; ++s) {
        const int slot = slots.first + s * slots.step;
        if (slot >= slots.end) break;
        const Slot<C> place(p, opaque(slot));
#pragma unroll
        for (int v = 0; v < Vectors; ++v) {
          const int vector = vectors.first + v * vectors.step;
          if (vector < vectors.end) visit(cells[s][v], totals[v], place, vector);
        }
      }
    };
    bool is_complete;
    do {
      is_complete = true;
      for_each_cell([](Cell& cell, auto&, auto place, int vector) { cell = place.read(vector); });
      for_each_cell([&](Cell& cell, auto&, auto, int) { is_complete &= cell.has_arrived(); });
    } while (!__all_sync(kAllLanes, is_complete));

    for_each_cell([](Cell& cell, PartialResult& total, auto place, int vector) {
      place.clear(vector);
      const PartialResult part = decode<C>(cell);
      total.raise_max(fmaxf(total.max, part.max));
      total.add(part);
    });
  }
}

template <class C>
__device__ void write_vector(const Params& p, const Task& task, uint32_t vector, float scale,
                             const PartialResult& total) {
  constexpr int kRowVectors = Slot<C>::kRowVectors;
  const Row row = task.row(p, vector / kRowVectors);
  const FinalSoftmax closed(total.max, total.sum, -infinity());
  Vector values = bit_cast<Vector>(total.values);
  values.scale(total.sum == 0 ? 0 : closed.normalizer(scale));
  values.store(reinterpret_cast<typename C::Query*>(output_of(p, row) + vector % kRowVectors));
  if (vector % kRowVectors == 0) write_lse(p, row, closed.lse());
}

// For few splits of many vectors: each of the block's first `Threads` threads adds up all the
// splits of its own vectors.
template <class C, int Threads, int Slots, int Vectors>
__device__ void combine_few(const Params& p, const Task& task, Strided slots, int begin, int end) {
  const float scale = cache_scale(p);
#pragma unroll 1
  for (int first = begin + threadIdx.x; __any_sync(kAllLanes, first < end);
       first += Vectors * Threads) {
    PartialResult totals[Vectors];
    add_cells<C, Slots>(p, slots, {first, Threads, end}, totals);
#pragma unroll
    for (int v = 0; v < Vectors; ++v) {
      if (first + v * Threads < end)
        write_vector<C>(p, task, first + v * Threads, scale, totals[v]);
    }
  }
}

// For many splits of at most one vector a thread: groups of threads each take some of the splits.
// The groups of a warp add up by shuffles, and the warps through `room`, which has a place for each
// thread.
template <class C>
__device__ void combine_many(const Params& p, const Task& task, Strided slots, int begin, int end,
                             PartialResult* room) {
  constexpr int kSlots = 6;
  const int width_log2 = 32 - __clz(end - begin - 1), width = 1 << width_log2;  // of a group
  const int vector = begin + (threadIdx.x & width - 1), group = threadIdx.x >> width_log2;
  const int wanted = ceil_div(uint32_t(slots.end - slots.first), kSlots);
  const int groups = min(wanted, max(C::kThreads >> width_log2, 1));
  const float scale = cache_scale(p);

  PartialResult total[1];
  const Strided own{group < groups ? slots.first + group : slots.end, groups, slots.end};
  add_cells<C, kSlots>(p, own, {vector, 0, end}, total);
  if (width < kLanes) combine_lanes(total[0], width);
  room[threadIdx.x] = total[0];
  __syncthreads();
  __syncthreads();  // one is enough, but racecheck 2025.3 then reports the reads below
  if (group > 0 || vector >= end) return;

  const int step = max(width, kLanes);
#pragma unroll 2
  for (int other = threadIdx.x + step; other < groups << width_log2; other += step) {
    total[0].raise_max(fmaxf(total[0].max, room[other].max));
    total[0].add(room[other]);
  }
  write_vector<C>(p, task, vector, scale, total[0]);
}

// For the whole block. It waits for the other splits.
template <class C>
__device__ void combine(const Params& p, const CombineDuty& duty, PartialResult* room) {
  const KvSplits splits = duty.splits;
  const int vectors = duty.task.rows * Slot<C>::kRowVectors;
  const int share =
      ceil_div(uint32_t(vectors) / kLineVectors, uint32_t(splits.combining_splits())) *
      kLineVectors;
  const int begin = warp_uniform(splits.first * share);
  const int end = warp_uniform(min(splits.end * share, vectors));
  const Strided slots{splits.first_slot, 1, splits.first_slot + splits.count};
  // Invariant splits must add up in the same order as in combine_own_splits.
  if (end - begin > C::kThreads || p.invariant_splits) {
    combine_few<C, C::kThreads, 3, 3>(p, duty.task, slots, begin, end);
  } else if (end > begin) {
    combine_many<C>(p, duty.task, slots, begin, end, room);
  }
}

// With batch_invariant a work item has several splits even within one range. The next such item
// takes the same slots, so they are combined at once. `last` is the last of them.
template <class C, int Threads>
__device__ void combine_own_splits(const Params& p, const Split& last) {
  const Strided slots{last.slot + 1 - last.combines, 1, last.slot + 1};
  combine_few<C, Threads, 4, 1>(p, last, slots, 0, last.rows * Slot<C>::kRowVectors);
}

}  // namespace cubinet::latent
