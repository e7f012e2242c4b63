// A lane's place in the grid.
#pragma once

#include "config.cuh"

namespace cubinet::step {

// Which part of which state a lane has. The kRowLanes lanes of a row all have the same kLaneRows
// rows, and divide their scalars: lane i reads x, z and D for the i-th row, and writes its result.
template <class Config>
struct LanePosition {
  uint32_t sequence, head, first_row, row_lane;

  __device__ __forceinline__ LanePosition() {
    const uint32_t warp = blockIdx.x * kWarps + threadIdx.x / 32, lane = threadIdx.x % 32;
    sequence = blockIdx.z * gridDim.y + blockIdx.y;
    head = warp / Config::kHeadWarps;
    first_row = warp % Config::kHeadWarps * Config::kWarpRows + lane / Config::kRowLanes;
    row_lane = lane % Config::kRowLanes;
  }

  __device__ __forceinline__ uint32_t column() const { return row_lane * Config::kVectorColumns; }
  // That of the lane's j-th value of a row.
  __device__ __forceinline__ uint32_t column(int j) const {
    constexpr int kVector = Config::kVectorColumns;
    return column() + j / kVector * Config::kRowLanes * kVector + j % kVector;
  }
  __device__ __forceinline__ uint32_t own_row() const {
    return first_row + row_lane % Config::kLaneRows * Config::kRowsPerLoad;
  }
  __device__ __forceinline__ bool writes_result() const { return row_lane < Config::kLaneRows; }

  template <class T>
  __device__ __forceinline__ T* state(const Params& p, uint32_t slot, int i) const {
    T* in_slot_0 = static_cast<T*>(p.states) +
                      head * p.states_head_stride + first_row * p.states_row_stride + column();
    return in_slot_0 + slot * p.states_slot_stride +
           i * (Config::kRowsPerLoad * p.states_row_stride);
  }
};

}  // namespace cubinet::step
