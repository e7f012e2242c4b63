// A launch's scratch memory, which is all zeros between launches: a header, and then a slot for the
// partial result of each KV split.
//
// As in attention/scratch.cuh, the data is its own ready flag, and its one reader clears it. But a
// row has up to 512 values here, so a partial result is normalised and kept in 16 bits.
#pragma once

#include <cubinet/attention/partial_result.cuh>
#include <cubinet/relaxed.cuh>

#include "planner.cuh"

namespace cubinet::latent {

constexpr int kMaxTeams = 32;
constexpr int kNoRange = -1;

// A combine that a block has put off, because it claimed one more range.
struct DeferredDuty {
  CombineDuty duty;
  int earlier;  // where the one before it lies, or kNoRange
};

struct alignas(128) ScratchHeader {
  uint32_t claims[kMaxTeams];
  DeferredDuty deferred[kMaxBlocks];  // at the number of the claim, among all teams'
};

__device__ __forceinline__ ScratchHeader& scratch_header(const Params& p) {
  return *static_cast<ScratchHeader*>(p.scratch);
}

// One vector of a row, and the base-2 logarithm of the row's sum of weights. No word is 0.
struct Cell {
  uint4 values;
  uint32_t log_sum;

  // A word of zeros is sent as -0.
  __device__ static uint32_t encode(uint32_t word) { return word ? word : 0x80000000; }

  __device__ bool has_arrived() const {
    return min(min(min(values.x, values.y), min(values.z, values.w)), log_sum) != 0;
  }
};

// Eight cells fill a cache line, and share one logarithm. Neighbouring lanes read them.
constexpr int kLineVectors = 8;

// The values of all its cells, [slot_rows][kRowVectors], and then their logarithms.
template <class C>
class Slot {
 public:
  static constexpr int kRowVectors = C::kLatentDim / kVectorDims;
  static constexpr int kRowLines = kRowVectors / kLineVectors;
  static constexpr int kRowBytes = kRowVectors * sizeof(uint4) + 32;  // a sector of logarithms

  // `slot` counts within the block's team.
  __device__ Slot(const Params& p, int slot) {
    const uint32_t bytes = p.slot_rows * kRowBytes;
    values = reinterpret_cast<uint4*>(reinterpret_cast<char*>(&scratch_header(p) + 1) +
                                      (slot * gridDim.y + blockIdx.y) * bytes);
    log_sums = reinterpret_cast<uint32_t*>(values + p.slot_rows * kRowVectors);
  }

  __device__ uint4* row_values(int row) const { return values + row * kRowVectors; }

  __device__ static void write(uint4* place, uint4 vector) {
    store_relaxed(place, uint4{Cell::encode(vector.x), Cell::encode(vector.y),
                               Cell::encode(vector.z), Cell::encode(vector.w)});
  }

  // For each of the row's `Lanes` neighbouring lanes.
  template <int Lanes>
  __device__ void write_log_sum(int row, float log_sum) const {
    const uint32_t word = Cell::encode(__float_as_uint(log_sum));
    auto* places = reinterpret_cast<uint4*>(log_sums + row * kRowLines);
    const int nth = lane() % Lanes;
    if (nth < kRowLines / 4) store_relaxed(places + nth, uint4{word, word, word, word});
  }

  // Read again until the cell `has_arrived`.
  __device__ Cell read(uint32_t vector) const {
    return {load_relaxed(values + vector), load_relaxed(log_sums + vector / kLineVectors)};
  }

  // Once all the lanes of its line have read it.
  __device__ void clear(uint32_t vector) const {
    store_relaxed(values + vector, uint4{});
    if (vector % kLineVectors == 0) store_relaxed(log_sums + vector / kLineVectors, 0u);
  }

 private:
  uint4* values;
  uint32_t* log_sums;
};

}  // namespace cubinet::latent
