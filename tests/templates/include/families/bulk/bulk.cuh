#pragma once

#include <cubinet/bulk_copy.cuh>
#include <cubinet/fences.cuh>
#include <cubinet/shared.cuh>
#include <cubinet/swizzle.cuh>
#include <cubinet/tensor_copy.cuh>

using namespace cubinet;

constexpr int kThreads = 128, kBufferBytes = 16384;
constexpr int kSharedBytes = 2 * kBufferBytes + 2 * Barrier::kBytes;
extern __shared__ __align__(1024) uint8_t shared[];

// Thread 0 calls `issue(barrier)`, and all wait for its bytes. A kernel has barriers 0 and 1.
template <class Issue>
__device__ void load_and_wait(uint32_t bytes, Issue issue, int index = 0) {
  const Barrier barrier{shared_address(shared) + 2 * kBufferBytes + index * Barrier::kBytes};
  if (threadIdx.x == 0) {
    barrier.init(1);
    fence_barrier_init();
  }
  __syncthreads();
  if (threadIdx.x == 0) {
    barrier.arrive_and_expect_bytes(bytes);
    issue(barrier);
  }
  barrier.wait(Parity{0});
}

__device__ inline void write_buffer(uint8_t* out, uint32_t bytes) {
  for (uint32_t i = threadIdx.x; i < bytes; i += kThreads) out[i] = shared[i];
}

// The reversed bytes go by TMA to `out`, by threads to the first half of `echo`, and by TMA and
// then threads to its second half. So each proxy reads what the other wrote, in both state spaces.
template <class... Policy>
__device__ void reverse_and_echo(const uint8_t* source, uint8_t* out, uint8_t* echo, uint32_t bytes,
                                 Policy... policy) {
  const uint32_t first = shared_address(shared), second = first + kBufferBytes;
  load_and_wait(bytes, [&](Barrier barrier) {
    prefetch_bulk_l2(source, bytes);
    load_bulk(first, source, bytes, barrier, policy...);
  });
  for (uint32_t i = threadIdx.x; i < bytes; i += kThreads) {
    shared[kBufferBytes + i] = shared[bytes - 1 - i];
  }
  fence_async_shared();
  __syncthreads();
  if (threadIdx.x == 0) {
    store_bulk(out, second, bytes);
    commit_bulk_stores();
    wait_bulk_stores<0>();
  }
  __syncthreads();

  for (uint32_t i = threadIdx.x; i < bytes; i += kThreads) echo[i] = out[i];
  fence_async_global();
  load_and_wait(bytes, [&](Barrier barrier) { load_bulk(first, echo, bytes, barrier); }, 1);
  write_buffer(echo + bytes, bytes);
}

// Loads the box at corners[0], shows it in `box`, and stores it at corners[1].
template <int Rank, class... Policy>
__device__ void move_box(const TensorMap& source, const TensorMap& target, const int* corners,
                         uint8_t* box, uint32_t bytes, Policy... policy) {
  int from[Rank], to[Rank];
  for (int axis = 0; axis < Rank; ++axis)
    from[axis] = corners[axis], to[axis] = corners[Rank + axis];
  load_and_wait(bytes, [&](Barrier barrier) {
    load_tensor(shared_address(shared), source, from, barrier, policy...);
  });
  write_buffer(box, bytes);
  if (threadIdx.x == 0) {
    store_tensor(target, to, shared_address(shared));
    commit_bulk_stores();
    wait_bulk_sources<0>();
  }
}

// TMA writes a [24][96] array panel by panel, and threads read it through SwizzledTile.
template <int SwizzleBytes, class... Policy>
__device__ void unswizzle(const TensorMap& source, uint16_t* out, Policy... policy) {
  constexpr int kRows = 24, kColumns = 96;
  using Tile = SwizzledTile<kRows, 2 * kColumns, SwizzleBytes>;
  const uint32_t tile = shared_address(shared) + Tile::kAlignment;
  load_and_wait(Tile::kBytes, [&](Barrier barrier) {
    for (int panel = 0; panel < Tile::kPanels; ++panel) {
      load_tensor(tile + panel * Tile::kPanelBytes, source, {0, panel * SwizzleBytes / 2}, barrier,
                  policy...);
    }
  });
  for (int i = threadIdx.x; i < kRows * kColumns; i += kThreads) {
    out[i] = *shared_pointer<uint16_t>(tile + Tile::offset(i / kColumns, 2 * (i % kColumns)));
  }
}

__device__ inline void read_first_box(const TensorMap& map, uint8_t* box, uint32_t bytes) {
  load_and_wait(
      bytes, [&](Barrier barrier) { load_tensor(shared_address(shared), map, {0, 0}, barrier); });
  write_buffer(box, bytes);
}
