// Adds up the KV splits of a work item, in fp32 and in a fixed order. The blocks that computed the
// splits divide its vectors among them, and each thread has many cells in flight, so that one or
// two trips to L2 are enough.
#pragma once

#include "epilogue.cuh"

namespace cubinet::latent {

// A thread takes `Vectors` vectors at a time, and `Cells` splits of each. Enough lanes share a
// vector to cover all the splits.
template <class C, int Vectors, int Cells>
class Combiner {
 public:
  __device__ Combiner(const Params& p, const Task& task, const KvSplits& splits)
      : p(p),
        task(task),
        splits(splits),
        lanes_log2(warp_uniform(32 - __clz((splits.count - 1) / Cells))),
        warp_vectors(kLanes >> lanes_log2) {}

  // For the whole block. It waits for the other splits.
  __device__ void run() const {
    const uint32_t vectors = task.rows * kRowVectors;
    const int split_vectors = ceil_div(vectors, uint32_t(splits.combining_splits()));
    const int end = warp_uniform(min(splits.end * split_vectors, int(vectors)));
#pragma unroll 1
    for (int first = warp_uniform(splits.first * split_vectors + warp_index() * warp_vectors);
         first < end; first += Vectors * stride()) {
      combine(first, end);
    }
  }

 private:
  static constexpr int kRowVectors = Slot<C>::kRowVectors;

  const Params& p;
  const Task& task;
  const KvSplits splits;
  const int lanes_log2;  // of the lanes that share a vector
  const int warp_vectors;

  __device__ int stride() const { return warp_vectors * (C::kThreads / kLanes); }
  __device__ int rank() const { return lane() >> (5 - lanes_log2); }

  // `first` is the warp's first vector.
  __device__ void combine(int first, int end) const {
    const int own = first + (lane() & (warp_vectors - 1));
    Cell cells[Vectors][Cells];
    auto for_each_cell = [&](int v, auto visit) {
#pragma unroll
      for (int c = 0; c < Cells; ++c) {
        const int split = rank() + (c << lanes_log2), vector = opaque(own) + v * stride();
        if (split < splits.count && vector < end) {
          visit(cells[v][c], Slot<C>(p, splits.first_slot + split), vector);
        }
      }
    };
    bool is_complete;
    do {
      is_complete = true;
#pragma unroll
      for (int v = 0; v < Vectors; ++v) {
        for_each_cell(v, [](Cell& cell, auto slot, int vector) { cell = slot.read(vector); });
      }
#pragma unroll
      for (int v = 0; v < Vectors; ++v) {
        for_each_cell(v, [&](Cell& cell, auto, int) { is_complete &= cell.has_arrived(); });
      }
    } while (!__all_sync(kAllLanes, is_complete));

#pragma unroll
    for (int v = 0; v < Vectors; ++v) {
      if (first + v * stride() >= end) break;
      PartialResult total;
      for_each_cell(v, [&](Cell& cell, auto, int) {
        total.max = fmaxf(total.max, __uint_as_float(cell.log_sum));
      });
      for_each_cell(v, [&](Cell& cell, auto slot, int vector) {
        total.add(decode(cell));
        slot.clear(vector);
      });
      if (lanes_log2 > 0) combine_lanes(total, warp_vectors);
      if (rank() == 0 && own + v * stride() < end) write(own + v * stride(), total);
    }
  }

  __device__ static PartialResult decode(const Cell& cell) {
    const Vector vector = Vector::widen<typename C::Query>(cell.values);
    PartialResult result{.max = __uint_as_float(cell.log_sum), .sum = 1};
#pragma unroll
    for (int i = 0; i < kVectorDims; ++i) result.values[i] = vector.values[i];
    return result;
  }

  __device__ void write(uint32_t vector, const PartialResult& total) const {
    const Row row = task.row(p, vector / kRowVectors);
    const FinalSoftmax closed(total.max, total.sum, -infinity());
    Vector values = bit_cast<Vector>(total.values);
    values.scale(total.sum == 0 ? 0 : closed.normalizer(cache_scale(p)));
    values.store(reinterpret_cast<typename C::Query*>(output_of(p, row) + vector % kRowVectors));
    if (vector % kRowVectors == 0) write_lse(p, row, closed.lse());
  }
};

// The more splits there are, the fewer vectors a block has.
template <class C>
__device__ void combine(const Params& p, const CombineDuty& duty) {
  if (warp_uniform(duty.splits.count <= 2 * kLanes)) {
    Combiner<C, 4, 2>(p, duty.task, duty.splits).run();
  } else {
    Combiner<C, 2, kMaxBlocks / kLanes>(p, duty.task, duty.splits).run();
  }
}

// With batch_invariant a work item has several splits even within one range. The next such item
// takes the same slots, so they are combined at once. `last` is the last of them.
template <class C>
__device__ void combine_own_splits(const Params& p, const Split& last) {
  const uint8_t count = last.combines;
  const KvSplits splits{.first_slot = last.slot + 1 - count, .count = count, .end = count};
  Combiner<C, 1, kMaxBlocks / kLanes>(p, last, splits).run();
}

}  // namespace cubinet::latent
