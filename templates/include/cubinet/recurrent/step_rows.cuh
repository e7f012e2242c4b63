// How a step cuts the states among its warps. A warp takes a few whole rows of one head's state and
// needs no other warp. A lane holds eight columns of some of those rows in registers.
#pragma once

#include <cubinet/convert.cuh>
#include <cubinet/types.cuh>

namespace cubinet::recurrent {

inline constexpr int kLaneColumns = 8;

// Of a state [Rows, Width] of type Pool, where a lane wants LoadsInFlight loads of 16 bytes.
template <int Rows, int Width, class Pool, int Warps, int LoadsInFlight>
struct RowTiling {
  using Stored = Pool;

  static constexpr int kWarps = Warps;
  static constexpr int kRowLanes = Width / kLaneColumns;
  static constexpr int kRowsPerLoad = 32 / kRowLanes;  // by a whole warp
  static constexpr int kVectorColumns = 16 / sizeof(Stored);
  static constexpr int kRowVectors = kLaneColumns / kVectorColumns;  // of a lane

  // A warp stays within one head, so its rows are a power of two that divides the head's.
  static constexpr int kWantedLaneRows = LoadsInFlight / kRowVectors;
  static constexpr int kWantedRows =
      (kWantedLaneRows < kRowLanes ? kWantedLaneRows : kRowLanes) * kRowsPerLoad;
  static constexpr int kMostRows = Rows & -Rows;
  static constexpr int kWarpRows = kWantedRows < kMostRows ? kWantedRows : kMostRows;
  static constexpr int kLaneRows = kWarpRows / kRowsPerLoad;
  static constexpr int kHeadWarps = Rows / kWarpRows;
  static constexpr int kBlockRows = Warps * kWarpRows;

  static_assert(kRowLanes * kRowsPerLoad == 32, "a warp holds whole rows");
  static_assert(kHeadWarps * kWarpRows == Rows, "warps divide a head evenly");
  static_assert(1 <= kLaneRows && kLaneRows <= kRowLanes, "each row has a lane to finish it");
};

// Which part of which state a lane has. The grid has the rows of all heads along x, and the
// sequences along y and z. The kRowLanes lanes of a row all have the same kLaneRows rows.
template <class Tiling>
struct LanePosition {
  uint32_t sequence, head, first_row, row_lane;

  __device__ __forceinline__ LanePosition() {
    const uint32_t warp = blockIdx.x * Tiling::kWarps + threadIdx.x / 32, lane = threadIdx.x % 32;
    sequence = blockIdx.z * gridDim.y + blockIdx.y;
    head = warp / Tiling::kHeadWarps;
    first_row = warp % Tiling::kHeadWarps * Tiling::kWarpRows + lane / Tiling::kRowLanes;
    row_lane = lane % Tiling::kRowLanes;
  }

  __device__ __forceinline__ uint32_t column() const { return row_lane * Tiling::kVectorColumns; }

  // The lane's first column of its i-th row. `p` has the pool, with strides in elements.
  template <class T = typename Tiling::Stored, class Params>
  __device__ __forceinline__ T* state(const Params& p, uint32_t slot, int i) const {
    T* in_slot_0 = static_cast<T*>(p.states) + head * p.states_head_stride +
                   first_row * p.states_row_stride + column();
    return in_slot_0 + slot * p.states_slot_stride +
           i * (Tiling::kRowsPerLoad * p.states_row_stride);
  }
};

// Gives every lane the sum of the values in its run of Width lanes.
template <int Width>
__device__ __forceinline__ float sum_over_lanes(float value) {
#pragma unroll
  for (int distance = Width / 2; distance > 0; distance /= 2) {
    value += __shfl_xor_sync(~0u, value, distance);
  }
  return value;
}

struct Columns {
  float at[kLaneColumns];
};

// A lane's columns of a row of the state, or of a vector as wide, in their stored type. They are
// cut into runs, each as many columns as 16 bytes of the state, and neighbouring lanes' runs lie
// side by side, so that every access of a warp is coalesced. `first` is the address of the lane's
// first column.
template <class Tiling, class T>
struct RowPart {
  using Vector = conditional<Tiling::kVectorColumns * sizeof(T) >= 16, uint4, uint2>;
  static constexpr int kVectorItems = sizeof(Vector) / sizeof(T);
  static constexpr int kVectors = kLaneColumns / kVectorItems;
  static constexpr int kVectorStride =
      Tiling::kRowVectors > 1 ? Tiling::kRowLanes * kVectorItems : kVectorItems;
  struct Words {
    uint32_t at[kLaneColumns * sizeof(T) / 4];
  };

  Vector vectors[kVectors];

  // With EvictFirst, what has been read leaves L2 to what is written.
  template <bool EvictFirst = false>
  __device__ __forceinline__ static RowPart load(const T* first) {
    RowPart part;
#pragma unroll
    for (int i = 0; i < kVectors; ++i) {
      const auto* vector = reinterpret_cast<const Vector*>(first + i * kVectorStride);
      if constexpr (EvictFirst) {
        part.vectors[i] = __ldcs(vector);
      } else {
        part.vectors[i] = *vector;
      }
    }
    return part;
  }

  // Evict-first, since a whole model's weights pass through L2 before a state is read again.
  __device__ __forceinline__ void store(T* first) const {
#pragma unroll
    for (int i = 0; i < kVectors; ++i)
      __stcs(reinterpret_cast<Vector*>(first + i * kVectorStride), vectors[i]);
  }

  __device__ __forceinline__ Columns widen() const {
    if constexpr (is_same<T, float>) {
      return bit_cast<Columns>(*this);
    } else {
      const Words words = bit_cast<Words>(*this);
      Columns columns;
#pragma unroll
      for (int i = 0; i < kLaneColumns / 2; ++i) {
        const float2 pair = unpack<T>(words.at[i]);
        columns.at[2 * i] = pair.x;
        columns.at[2 * i + 1] = pair.y;
      }
      return columns;
    }
  }

  __device__ __forceinline__ static RowPart narrow(const Columns& columns) {
    if constexpr (is_same<T, float>) {
      return bit_cast<RowPart>(columns);
    } else {
      Words words;
#pragma unroll
      for (int i = 0; i < kLaneColumns / 2; ++i) {
        words.at[i] = pack<T>(columns.at[2 * i], columns.at[2 * i + 1]);
      }
      return bit_cast<RowPart>(words);
    }
  }
};

}  // namespace cubinet::recurrent
