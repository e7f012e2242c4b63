// A lane's part of its i-th row of a state, from and to a valid slot of the pool.
#pragma once

#include <cubinet/recurrent/state_pool.cuh>

#include "config.cuh"
#include "position.cuh"

namespace cubinet::step {

template <class Config>
using StatePart = RowPart<Config, typename Config::Stored>;

// Calls visit with a value of the pool's type, which only the general form learns at run time.
template <class Config, class Visit>
__device__ __forceinline__ void with_pool_type(const Params& p, Visit visit) {
  if constexpr (Config::kIsGeneral) {
    recurrent::StateRows{.type = p.states_type}.with_type(visit);
  } else {
    visit(typename Config::Stored{});
  }
}

template <class Config>
__device__ __forceinline__ StatePart<Config> load_row(const Params& p,
                                                      const LanePosition<Config>& at, uint32_t slot,
                                                      int i) {
  StatePart<Config> part;
  with_pool_type<Config>(p, [&]<class T>(T) {
    using Part = RowPart<Config, T>;
    const T* first = at.template state<T>(p, slot, i);
    const Part stored = Part::template load</*EvictFirst=*/Config::kWritesMost>(first);
    if constexpr (is_same<T, typename Config::Stored>) {
      part = stored;
    } else {
      part = part.narrow(stored.widen());
    }
  });
  return part;
}

template <class Config>
__device__ __forceinline__ void store_row(const Params& p, const LanePosition<Config>& at,
                                          uint32_t slot, int i, const Columns& columns) {
  with_pool_type<Config>(p, [&]<class T>(T) {
    RowPart<Config, T>::narrow(columns).store(at.template state<T>(p, slot, i));
  });
}

}  // namespace cubinet::step
