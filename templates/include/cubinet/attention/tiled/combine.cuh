// The combine of a work item's KV splits, warp by warp. Each warp counts itself in and stores its
// partial result in scratch memory. The last to arrive adds them all up, in the order of the
// splits, so the bits do not depend on who came last.
//
// Scratch memory is all zeros between launches and a zero is sent as -0, so a word that is not 0
// has arrived. That saves two fences, each of which takes microseconds while tiles are loading.
//
// Fixed splits may need more slots than the memory has, so they go round it in laps. A warp then
// waits until its slot has been read in the lap before. That was by an earlier sequence, since each
// takes less than a lap, so the earliest unfinished item never waits.
#pragma once

#include <cubinet/attention/tiled/fragments.cuh>
#include <cubinet/attention/tiled/scheduler.cuh>
#include <cubinet/relaxed.cuh>

namespace cubinet::tiled {

// One warp's partial result, in the order of its registers. Its reader clears it again.
//
// A split costs mostly these bytes. So for a bf16 result the values are packed as fp16, which has
// three more bits. Each lane divides its share of a row by a power of two to fit that range.
template <class C>
struct Slot {
  static constexpr bool kIsPacked = is_same<typename C::Query, bf16>;
  static constexpr int kVectorValues = kIsPacked ? 8 : 4;
  static constexpr int kVectors = Partial<C>::kUsed / kVectorValues;

  alignas(128) uint32_t arrivals;  // only that of split 0 is used
  uint32_t lap;                    // whose turn it is
  alignas(128) uint4 softmax[kLanes];
  uint2 divisors[kLanes];
  uint4 values[kVectors][kLanes];

  __device__ void write(const Partial<C>& partial) {
    auto send = [](uint4& to, auto word) {
      auto nonzero = [&](int nth) { return word(nth) ? word(nth) : 0x80000000; };
      store_relaxed(&to, uint4{nonzero(0), nonzero(1), nonzero(2), nonzero(3)});
    };
    const int own = lane();
    const auto& s = partial.softmax;
    send(softmax[own], [&](int n) { return __float_as_uint(n < 2 ? s.max[n] : s.sum[n % 2]); });
    const float2 divisor = kIsPacked ? divisors_of(partial) : float2{1, 1};
    if (kIsPacked) store_relaxed(&divisors[own], bit_cast<uint2>(divisor));
    const float factors[] = {reciprocal_approx(divisor.x), reciprocal_approx(divisor.y)};
#pragma unroll
    for (int i = 0; i < kVectors; ++i) {
      const float* v = partial.values + kVectorValues * i;
      send(values[i][own], [&](int n) {
        if (!kIsPacked) return __float_as_uint(v[n]);
        return pack<f16>(v[2 * n] * factors[n % 2], v[2 * n + 1] * factors[n % 2]);
      });
    }
  }

  __device__ static float value(const uint4& vector, int nth) {
    const uint32_t words[] = {vector.x, vector.y, vector.z, vector.w};
    if (!kIsPacked) return __uint_as_float(words[nth % 4]);
    const float2 two = unpack<f16>(words[nth / 2]);
    return nth % 2 ? two.y : two.x;
  }

 private:
  // They bring each row's largest finite magnitude to between 2^14 and 2^15.
  __device__ static float2 divisors_of(const Partial<C>& partial) {
    float tops[] = {0x1p-100f, 0x1p-100f};
#pragma unroll
    for (int i = 0; i < Partial<C>::kUsed; ++i) {
      const float value = partial.values[i];
      const float finite = __fmaf_rn(value, 0, value);  // or NaN, which fmaxf passes over
      tops[row_of_element(i)] = fmaxf(tops[row_of_element(i)], fabsf(finite));
    }
    auto divisor = [](float top) {
      return __uint_as_float((__float_as_uint(top) & 0x7f800000) - (14 << 23));
    };
    return {divisor(tops[0]), divisor(tops[1])};
  }
};

// Adds slots to a total and clears them. Each step is a trip to L2, so it has as many loads in
// flight as the registers allow: those of two slots, or of a part of one.
template <class C>
class SlotReader {
  static constexpr bool kIsPacked = Slot<C>::kIsPacked;
  static constexpr int kVectors = Slot<C>::kVectors;
  static constexpr int kMostLoads = Partial<C>::kUsed <= 64 && C::kWarps <= 8 ? 16 : 8;
  static constexpr int kStep = kVectors < kMostLoads ? kVectors : kMostLoads;

 public:
  static constexpr int kSlots = C::kWarps <= 8 && 2 * kVectors <= kMostLoads ? 2 : 1;

  // slot(n) is the nth. Those from `count` on repeat the last, and are not added.
  __device__ void add(auto slot, int count, Partial<C>& total) {
#pragma unroll
    for (int first = 0; first < kVectors; first += kStep) {
      while (!__all_sync(kAllLanes, read(slot, first))) continue;
      if (first == 0) raise_max(total);
#pragma unroll
      for (int n = 0; n < kSlots; ++n) {
        if (n == 0 || warp_uniform(n < count)) add_values(n, slot(n), first, total);
      }
    }
  }

 private:
  uint4 softmax[kSlots];
  uint2 divisors[kSlots];
  uint4 values[kSlots][kStep];
  float weights[kSlots][2];
  float factors[2];  // of the total so far

  // Returns whether all has arrived.
  __device__ __forceinline__ bool read(auto slot, int first) {
    const int own = lane();
    uint32_t least = 1;
    auto note = [&](const uint4& w) { least = min(min(least, min(w.x, w.y)), min(w.z, w.w)); };
#pragma unroll
    for (int n = 0; n < kSlots; ++n) {
      const Slot<C>& from = slot(n);
      if (first == 0) note(softmax[n] = load_relaxed(&from.softmax[own]));
      if (first == 0 && kIsPacked) {
        divisors[n] = load_relaxed(&from.divisors[own]);
        least = min(least, min(divisors[n].x, divisors[n].y));
      }
#pragma unroll
      for (int i = 0; i < kStep && first + i < kVectors; ++i)
        note(values[n][i] = load_relaxed(&from.values[first + i][own]));
    }
    return least;
  }

  __device__ __forceinline__ float max_of(int n, int row) const {
    return __uint_as_float(row ? softmax[n].y : softmax[n].x);
  }

  __device__ __forceinline__ void raise_max(Partial<C>& total) {
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      const float top = fmaxf(max_of(0, r), max_of(kSlots - 1, r));
      factors[r] = total.softmax.raise_max(r, fmaxf(top, total.softmax.max[r]));
    }
  }

  __device__ __forceinline__ void add_values(int n, Slot<C>& slot, int first, Partial<C>& total) {
    const int own = lane();
    if (first == 0) {
#pragma unroll
      for (int r = 0; r < 2; ++r) {
        const float weight = exp2_approx(max_of(n, r) - total.softmax.max[r]);
        const float sum = __uint_as_float(r ? softmax[n].w : softmax[n].z);
        total.softmax.sum[r] = fmaf(sum, weight, total.softmax.sum[r]);
        weights[n][r] = weight;
        if (kIsPacked) weights[n][r] *= __uint_as_float(r ? divisors[n].y : divisors[n].x);
      }
      store_relaxed(&slot.softmax[own], uint4{});
      if (kIsPacked) store_relaxed(&slot.divisors[own], uint2{});
    }
#pragma unroll
    for (int i = 0; i < kStep && first + i < kVectors; ++i) {
#pragma unroll
      for (int nth = 0; nth < Slot<C>::kVectorValues; ++nth) {
        float& sum = total.values[(first + i) * Slot<C>::kVectorValues + nth];
        if (n == 0) sum *= factors[row_of_element(nth)];
        sum = fmaf(Slot<C>::value(values[n][i], nth), weights[n][row_of_element(nth)], sum);
      }
      store_relaxed(&slot.values[first + i][own], uint4{});
    }
  }
};

// One warp's slots, one for each split of its work item.
template <class C>
class SplitSlots {
 public:
  __device__ SplitSlots(const auto& p, const WorkItem& item, int warp)
      : item(item), first(item.first_slot + warp), index(first) {
    if (has_laps(p)) index = uint32_t(first) % p.slots;
  }

  __device__ bool has_laps(const auto& p) const {
    return C::kForDrafts && warp_uniform(item.all_slots > p.slots);
  }

  __device__ Slot<C>& of(const auto& p, int split) const {
    int at = index + split * item.split_slots;
    if (C::kForDrafts && at >= p.slots) at -= p.slots;
    return reinterpret_cast<Slot<C>*>(static_cast<char*>(p.scratch) + kScratchHeaderBytes)[at];
  }

  // For the item's own slot, and for that of split 0, which has the count.
  __device__ void wait_for_lap(const auto& p) const {
    const int split = lane() % 2 * item.split;
    const uint32_t lap = number(split) / p.slots;
    if (warp_uniform(lap == 0)) return;
    while (!__all_sync(kAllLanes, load_relaxed(&of(p, split).lap) == lap)) __nanosleep(100);
    __threadfence();
  }

  // After a slot's last lap it is all zeros again.
  __device__ void end_lap(const auto& p) const {
    __threadfence();
    __syncwarp();
#pragma unroll 1
    for (int split = lane(); split < item.splits; split += kLanes) {
      const uint32_t next = number(split) + p.slots;
      store_relaxed(&of(p, split).lap, next < item.all_slots ? next / p.slots : 0);
    }
  }

 private:
  const WorkItem& item;
  const int first;  // the number of split 0's, counted over all laps
  int index;        // of that one in memory

  __device__ uint32_t number(int split) const { return first + split * item.split_slots; }
};

// Returns whether `partial` has become the result over all the splits, for this warp to write.
template <class C>
__device__ bool combine_splits(const auto& p, const WorkItem& item, int warp, Partial<C>& partial) {
  const SplitSlots<C> slots(p, item, warp);
  if (slots.has_laps(p)) slots.wait_for_lap(p);
  const int last = item.splits - 1;
  __builtin_assume(last > 0);
  // The count goes first, so that it does not queue behind the stores.
  const int arrivals = lane() == 0 ? atomicInc(&slots.of(p, 0).arrivals, last) : 0;
  slots.of(p, item.split).write(partial);
  if (!__any_sync(kAllLanes, arrivals == last)) return false;
  partial = {};
#pragma unroll 1
  for (int split = 0; split <= last; split += SlotReader<C>::kSlots) {
    auto slot = [&](int nth) -> Slot<C>& { return slots.of(p, min(split + nth, last)); };
    SlotReader<C>().add(slot, last + 1 - split, partial);
  }
  if (slots.has_laps(p)) slots.end_lap(p);
  return true;
}

}  // namespace cubinet::tiled
