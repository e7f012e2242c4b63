// A lane's eight columns of one row of the state, or of B or C.
#pragma once

#include <cubinet/convert.cuh>
#include <cubinet/types.cuh>

#include "config.cuh"

namespace cubinet::step {

struct Columns {
  float at[kLaneColumns];
};

// The columns in their stored type. They are cut into vectors, each as many columns as 16 bytes of
// the state, and neighbouring lanes' vectors lie side by side, so that every access of a warp is
// coalesced. `first` is the address of the lane's first column.
template <class Config, class T>
struct RowPart {
  static constexpr int kVectors = Config::kRowVectors;
  static constexpr int kVectorStride = Config::kRowLanes * Config::kVectorColumns;
  using Vector = conditional<Config::kVectorColumns * sizeof(T) == 16, uint4, uint2>;
  struct Words {
    uint32_t at[kLaneColumns * sizeof(T) / 4];
  };

  Vector vectors[kVectors];

  __device__ __forceinline__ static RowPart load(const T* first) {
    RowPart part;
#pragma unroll
    for (int i = 0; i < kVectors; ++i) {
      part.vectors[i] = *reinterpret_cast<const Vector*>(first + i * kVectorStride);
    }
    return part;
  }

  // With __stwb, because the compiler may split an assignment into words.
  __device__ __forceinline__ void store(T* first) const {
#pragma unroll
    for (int i = 0; i < kVectors; ++i)
      __stwb(reinterpret_cast<Vector*>(first + i * kVectorStride), vectors[i]);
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

}  // namespace cubinet::step
