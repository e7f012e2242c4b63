// mma.sync: a warp computes acc[16 x 8] += a[16 x 16] * b[16 x 8] on the tensor cores.
//
// With g = lane / 4 and c = 2 * (lane % 4), each entry being that element and the next along c:
//   a    (g, c)  (g + 8, c)  (g, c + 8)  (g + 8, c + 8)
//   b    (c, g)  (c + 8, g)
//   acc  (g, c) in acc[0] and acc[1], (g + 8, c) in acc[2] and acc[3]
#pragma once

#include <cubinet/arch.cuh>
#include <cubinet/spelling.cuh>
#include <cubinet/types.cuh>

namespace cubinet {

template <class T>
__device__ __forceinline__ void mma(float (&acc)[4], const uint32_t (&a)[4],
                                    const uint32_t (&b)[2]) {
  static_assert(detail::is_16_bit_float<T>, "mma multiplies f16 or bf16");
  static_assert(detail::when_used<kArch >= 80, T>, "mma needs sm_80 or later");
  asm("mma.sync.aligned.m16n8k16.row.col.f32.%10.%10.f32 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(acc[0]), "+f"(acc[1]), "+f"(acc[2]), "+f"(acc[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]),
        "C"(detail::Spelling<T>::kType));
}

// The same for a[16 x 8] * b[8 x 8] in tf32, which is fp32 without its lowest 13 bits. Those are
// dropped, not rounded. With t = lane % 4, each entry being one element:
//   a    (g, t)  (g + 8, t)  (g, t + 4)  (g + 8, t + 4)
//   b    (t, g)  (t + 4, g)
// It is volatile, or nvcc may put off a chain of them and keep all their operands until then.
template <class T = float>
__device__ __forceinline__ void mma_tf32(float (&acc)[4], const float (&a)[4],
                                         const float (&b)[2]) {
  static_assert(detail::when_used<kArch >= 80, T>, "mma_tf32 needs sm_80 or later");
  auto bits = [](float value) { return __float_as_uint(value); };
  asm volatile(
      "mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(acc[0]), "+f"(acc[1]), "+f"(acc[2]), "+f"(acc[3])
      : "r"(bits(a[0])), "r"(bits(a[1])), "r"(bits(a[2])), "r"(bits(a[3])), "r"(bits(b[0])),
        "r"(bits(b[1])));
}

}  // namespace cubinet
