// cp.async: each thread copies 4, 8 or 16 bytes from global to shared memory without waiting.
// Below sm_80 the copy goes through registers, and committing and waiting do nothing.
#pragma once

#include <cubinet/arch.cuh>
#include <cubinet/cache_policy.cuh>
#include <cubinet/shared.cuh>
#include <cubinet/types.cuh>

namespace cubinet {

enum class CacheLevel { kL1AndL2, kL2Only };

namespace detail {

template <int Bytes>
inline constexpr CacheLevel kDefaultLevel =
    Bytes == 16 ? CacheLevel::kL2Only : CacheLevel::kL1AndL2;

template <int Bytes, CacheLevel Level, int PrefetchBytes>
struct AsyncCopy {
  static_assert(Bytes == 4 || Bytes == 8 || Bytes == 16, "copy_async copies 4, 8 or 16 bytes");
  static_assert(Level == CacheLevel::kL1AndL2 || Bytes == 16, "only a 16-byte copy can bypass L1");
  static_assert(PrefetchBytes == 0 || PrefetchBytes == 64 || PrefetchBytes == 128 ||
                    PrefetchBytes == 256,
                "an L2 prefetch is 0, 64, 128 or 256 bytes");

  static constexpr char kLevel[] = {'c', Level == CacheLevel::kL2Only ? 'g' : 'a', '\0'};
  static constexpr char kNone[] = "", k64[] = ".L2::64B", k128[] = ".L2::128B",
                        k256[] = ".L2::256B";
  static constexpr const char* kPrefetch = PrefetchBytes == 64    ? k64
                                           : PrefetchBytes == 128 ? k128
                                           : PrefetchBytes == 256 ? k256
                                                                  : kNone;
  using Word = conditional<Bytes == 4, uint32_t, conditional<Bytes == 8, uint2, uint4>>;
};

}  // namespace detail

// Both addresses are aligned to Bytes. Unless `valid`, it writes zeros and does not read `source`.
// PrefetchBytes asks L2 to fetch that much around `source`.
template <int Bytes, CacheLevel Level = detail::kDefaultLevel<Bytes>, int PrefetchBytes = 0>
__device__ __forceinline__ void copy_async(uint32_t destination, const void* source,
                                           bool valid = true) {
  using Copy = detail::AsyncCopy<Bytes, Level, PrefetchBytes>;
  if constexpr (detail::kSynchronousCopies) {
    using Word = typename Copy::Word;
    *shared_pointer<Word>(destination) = valid ? *static_cast<const Word*>(source) : Word{};
  } else {
    asm volatile(
        "{ .reg .pred skip; setp.eq.u32 skip, %2, 0;\n"
        "cp.async.%4.shared.global%5 [%0], [%1], %3, skip; }"
        :
        : "r"(destination), "l"(source), "r"(uint32_t{valid}), "n"(Bytes), "C"(Copy::kLevel),
          "C"(Copy::kPrefetch)
        : "memory");
  }
}

namespace detail {

// A constant `offset` costs no instruction.
template <int Bytes, CacheLevel Level = kDefaultLevel<Bytes>, int PrefetchBytes = 0>
__device__ __forceinline__ void copy_async_at(uint32_t base, uint32_t offset, const void* source,
                                              bool valid, CachePolicy policy) {
  using Copy = AsyncCopy<Bytes, Level, PrefetchBytes>;
  if constexpr (kSynchronousCopies) {
    copy_async<Bytes, Level, PrefetchBytes>(base + offset, source, valid);
  } else {
    // From sm_90 on, ptxas 12.9 and 13.0 fold a warp-uniform term of the address into the field
    // that holds the policy, and the result is an illegal instruction. This no-op hides the sum.
    if constexpr (kArch >= 90) asm("prmt.b32 %0, %0, 0, 0x3210;" : "+r"(base));
    asm volatile(
        "{ .reg .pred skip; setp.eq.u32 skip, %2, 0;\n"
        "cp.async.%4.shared.global.L2::cache_hint%5 [%0], [%1], %3, skip, %6; }"
        :
        : "r"(base + offset), "l"(source), "r"(uint32_t{valid}), "n"(Bytes), "C"(Copy::kLevel),
          "C"(Copy::kPrefetch), "l"(policy.bits)
        : "memory");
  }
}

}  // namespace detail

template <int Bytes, CacheLevel Level = detail::kDefaultLevel<Bytes>, int PrefetchBytes = 0>
__device__ __forceinline__ void copy_async(uint32_t destination, const void* source, bool valid,
                                           CachePolicy policy) {
  detail::copy_async_at<Bytes, Level, PrefetchBytes>(destination, 0, source, valid, policy);
}

// Closes a group of this thread's copies. An empty group counts too.
__device__ __forceinline__ void commit_copies() {
  if constexpr (!detail::kSynchronousCopies) asm volatile("cp.async.commit_group;" ::: "memory");
}

// Waits for all but this thread's newest Pending groups. Other threads see the data after a
// barrier.
template <int Pending>
__device__ __forceinline__ void wait_copies() {
  static_assert(Pending >= 0, "wait_copies takes a count of 0 or more");
  if constexpr (!detail::kSynchronousCopies) {
    asm volatile("cp.async.wait_group %0;" ::"n"(Pending) : "memory");
  }
}

}  // namespace cubinet
