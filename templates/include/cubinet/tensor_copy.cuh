// Tensor copies: one thread asks TMA to move a box of an array of rank 1 to 5.
//
// `corner` is the box's first element, in the array's own axis order (PTX lists the axes the other
// way round). Along the last axis it lies on a multiple of 16 bytes. A load fills what lies outside
// the array with zeros, and reports the whole box's bytes; its corner may be negative. A store
// leaves that part out. The shared address is aligned to 128 bytes and, with a swizzle, as
// SwizzledTile says.
#pragma once

#include <cubinet/bulk_copy.cuh>
#include <cubinet/cache_policy.cuh>
#include <cubinet/mbarrier.cuh>
#include <cubinet/tensor_map.cuh>
#include <cubinet/types.cuh>

// One statement for each rank: the text `before`, the map and its coordinates, the text `after`.
// Each passes five coordinates and names only its own, so further operands always count from %6.
#define CUBINET_TENSOR_ASM(rank, coordinates, before, after, ...)                              \
  if constexpr (Rank == rank) {                                                                \
    asm volatile("cp.async.bulk.tensor." #rank "d" before "[%0, {" coordinates "}]" after ";"  \
                 :                                                                             \
                 : "l"(&map), "r"(corner[Rank - 1]), "r"(corner[Rank > 1 ? Rank - 2 : 0]),     \
                   "r"(corner[Rank > 2 ? Rank - 3 : 0]), "r"(corner[Rank > 3 ? Rank - 4 : 0]), \
                   "r"(corner[0]), __VA_ARGS__                                                 \
                 : "memory");                                                                  \
  }
#define CUBINET_TENSOR_COPY(...)                                    \
  static_assert(Rank <= 5, "a tensor copy has 1 to 5 coordinates"); \
  CUBINET_TENSOR_ASM(1, "%1", __VA_ARGS__)                          \
  CUBINET_TENSOR_ASM(2, "%1, %2", __VA_ARGS__)                      \
  CUBINET_TENSOR_ASM(3, "%1, %2, %3", __VA_ARGS__)                  \
  CUBINET_TENSOR_ASM(4, "%1, %2, %3, %4", __VA_ARGS__)              \
  CUBINET_TENSOR_ASM(5, "%1, %2, %3, %4, %5", __VA_ARGS__)

namespace cubinet {

// load_tensor(tile, map, {row, column}, barrier);
template <int Rank>
__device__ __forceinline__ void load_tensor(uint32_t destination, const TensorMap& map,
                                            const int (&corner)[Rank], Barrier barrier) {
  CUBINET_TENSOR_COPY(CUBINET_BULK_LOAD ".tile.mbarrier::complete_tx::bytes [%6], ", ", [%7]",
                      "r"(destination), "r"(barrier.address));
}

template <int Rank>
__device__ __forceinline__ void load_tensor(uint32_t destination, const TensorMap& map,
                                            const int (&corner)[Rank], Barrier barrier,
                                            CachePolicy policy) {
  CUBINET_TENSOR_COPY(CUBINET_BULK_LOAD ".tile.mbarrier::complete_tx::bytes.L2::cache_hint [%6], ",
                      ", [%7], %8", "r"(destination), "r"(barrier.address), "l"(policy.bits));
}

// Fenced, committed and waited for as store_bulk is.
template <int Rank>
__device__ __forceinline__ void store_tensor(const TensorMap& map, const int (&corner)[Rank],
                                             uint32_t source) {
  CUBINET_TENSOR_COPY(".global.shared::cta.tile.bulk_group ", ", [%6]", "r"(source));
}

}  // namespace cubinet

#undef CUBINET_TENSOR_COPY
#undef CUBINET_TENSOR_ASM
