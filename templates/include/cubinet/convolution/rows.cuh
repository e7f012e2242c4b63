// A thread's N neighbouring channels of an array: in registers as they are stored, and as numbers.
#pragma once

#include <cubinet/convert.cuh>
#include <cubinet/types.cuh>

namespace cubinet::convolution {

inline constexpr int kFarthestRows = 1 << 29;  // elements: 2^31 bytes of fp32

template <int N>
struct Floats {
  float at[N];

  __device__ __forceinline__ static Floats all(float value) {
    Floats floats;
#pragma unroll
    for (float& each : floats.at) each = value;
    return floats;
  }
};

// Whether vectors may start at all of these addresses. The host sees only the strides.
template <class... T>
__device__ __forceinline__ bool are_aligned(const T*... addresses) {
  return (reinterpret_cast<uint64_t>(addresses) | ...) % 16 == 0;
}

// Dense values are neighbours in memory, and move in the widest words that divide them. The others
// lie `stride` apart, and move one by one.
template <class T, int N, bool IsDense = true>
struct Vector {
  static constexpr int kBytes = N * sizeof(T);
  static constexpr int kWordBytes = !IsDense ? sizeof(T) : kBytes % 16 ? kBytes & -kBytes : 16;
  static constexpr int kWordValues = kWordBytes / sizeof(T), kWords = N / kWordValues;
  using Word = conditional<
      kWordBytes == 16, uint4,
      conditional<kWordBytes == 8, uint2, conditional<kWordBytes == 4, uint32_t, uint16_t>>>;
  struct Pairs {
    uint32_t at[(N + 1) / 2];
  };

  Word words[kWords];

  __device__ __forceinline__ static Vector load(const T* first, int64_t stride = 1) {
    Vector vector;
#pragma unroll
    for (int i = 0; i < kWords; ++i) {
      vector.words[i] =
          *reinterpret_cast<const Word*>(first + i * (IsDense ? kWordValues : stride));
    }
    return vector;
  }

  __device__ __forceinline__ void store(T* first, int64_t stride = 1) const {
#pragma unroll
    for (int i = 0; i < kWords; ++i) {
      Word* word = reinterpret_cast<Word*>(first + i * (IsDense ? kWordValues : stride));
      if constexpr (kWordValues > 1) {
        __stwb(word, words[i]);  // the compiler may split an assignment
      } else {
        *word = words[i];
      }
    }
  }

  __device__ __forceinline__ Floats<N> widen() const {
    Floats<N> floats;
    if constexpr (is_same<T, float>) {
      floats = bit_cast<Floats<N>>(*this);
    } else if constexpr (kWordValues == 1) {
#pragma unroll
      for (int i = 0; i < N; ++i) floats.at[i] = to_float(T{words[i]});
    } else {
      const Pairs pairs = bit_cast<Pairs>(*this);
#pragma unroll
      for (int i = 0; i < N / 2; ++i) {
        const float2 pair = unpack<T>(pairs.at[i]);
        floats.at[2 * i] = pair.x, floats.at[2 * i + 1] = pair.y;
      }
    }
    return floats;
  }

  __device__ __forceinline__ static Vector narrow(const Floats<N>& floats) {
    Vector vector;
    if constexpr (is_same<T, float>) {
      vector = bit_cast<Vector>(floats);
    } else if constexpr (kWordValues == 1) {
#pragma unroll
      for (int i = 0; i < N; ++i) vector.words[i] = from_float<T>(floats.at[i]).bits;
    } else {
      Pairs pairs;
#pragma unroll
      for (int i = 0; i < N / 2; ++i) pairs.at[i] = pack<T>(floats.at[2 * i], floats.at[2 * i + 1]);
      vector = bit_cast<Vector>(pairs);
    }
    return vector;
  }
};

// The channels along time. A row is a token of x or of the result, or a column of a state.
template <class T, int N, bool IsDense = true>
struct Rows {
  using Row = Vector<T, N, IsDense>;
  static constexpr bool kHasVectors = IsDense && N > 1;

  char* first;
  // In bytes. Rows of vectors lie in global memory, less than kFarthestRows apart, so that one
  // instruction finds each: a step spends more on addresses than on arithmetic.
  conditional<kHasVectors, int, int64_t> row_stride;
  int64_t channel_stride;

  // From element `offset` of an array on, and from its channel `channel`. All count elements.
  __device__ __forceinline__ Rows(const void* array, int64_t offset, uint32_t channel,
                                  int64_t row_stride, int64_t channel_stride)
      : first(static_cast<char*>(const_cast<void*>(array)) +
              (offset + channel * (kHasVectors ? 1 : channel_stride)) * kItemBytes),
        row_stride(row_stride * kItemBytes),
        channel_stride(channel_stride) {}

  __device__ __forceinline__ T* at(int row) const {
    if constexpr (!kHasVectors) {
      return reinterpret_cast<T*>(first + row * row_stride);
    } else {
      T* address;  // left to itself, the compiler widens the factors and takes five instructions
      asm("mad.wide.s32 %0, %1, %2, %3;" : "=l"(address) : "r"(row), "r"(row_stride), "l"(first));
      __builtin_assume(__isGlobal(address));
      return address;
    }
  }

  __device__ __forceinline__ void next_channel() { first += channel_stride * kItemBytes; }

  __device__ __forceinline__ Row load(int row) const { return Row::load(at(row), channel_stride); }

  // `Count` rows from `row` on, all asked for at once. Those outside [begin, end) are zeros.
  template <int Count>
  __device__ __forceinline__ void load(Row (&rows)[Count], int row, int begin, int end) const {
#pragma unroll
    for (int i = 0; i < Count; ++i) {
      rows[i] = {};
      if (begin <= row + i && row + i < end) rows[i] = load(row + i);
    }
  }

  __device__ __forceinline__ void store(int row, const Floats<N>& floats) const {
    Row::narrow(floats).store(at(row), channel_stride);
  }

  // A row of another array, which is converted only if its type differs.
  template <class From, bool WasDense>
  __device__ __forceinline__ void store(int row, const Vector<From, N, WasDense>& vector) const {
    if constexpr (is_same<From, T>) {
      bit_cast<Row>(vector).store(at(row), channel_stride);
    } else {
      store(row, vector.widen());
    }
  }

 private:
  static constexpr int kItemBytes = sizeof(T);
};

// Calls visit with a value of an array's type, which is fp32 or T, so that one branch serves many
// accesses.
template <class T, class Visit>
__device__ __forceinline__ void with_type(bool is_fp32, Visit visit) {
  is_same<T, float> || is_fp32 ? visit(float{}) : visit(T{});
}

}  // namespace cubinet::convolution
