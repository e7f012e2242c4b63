// Where a sequence's window lies in the pool, as the call's slots and counts say at the moment.
#pragma once

#include <cubinet/recurrent/drafts.cuh>

namespace cubinet::conv_step {

class Origin {
  recurrent::Slots slots;
  recurrent::Accepted accepted;
  uint32_t count;  // as it was loaded, so that nothing waits for it until it is used

 public:
  uint32_t slot;

  // Without `accepted` the window is the newest, as if the most tokens had been accepted.
  __device__ __forceinline__ Origin(const Params& p, uint32_t sequence, int reach)
      : slots{p.state_slots, p.slots},
        accepted{p.accepted, uint32_t(p.history - reach + 1)},
        count(p.accepted ? accepted.count(sequence) : accepted.most),
        slot(slots.of_bypassing_l1(sequence)) {}

  __device__ __forceinline__ uint32_t column() const { return count - 1; }

  __device__ __forceinline__ bool is_valid() const {
    return slots.is_valid(slot) && accepted.is_valid(column());
  }

  __device__ __forceinline__ bool differs_from(const Origin& other) const {
    return slot != other.slot || count != other.count;
  }
};

}  // namespace cubinet::conv_step
