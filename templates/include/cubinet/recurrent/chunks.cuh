// Cuts the sequences of a range into chunks, and visits them in order.
//
// A pass is the consecutive chunks of one sequence that either all have outputs or are all
// state-only. Only a pass's last chunk can be short. A range that starts inside a sequence either
// gets the state at that chunk boundary from another block, or makes a state-only pass from the
// sequence's first token.
#pragma once

#include <cubinet/recurrent/ranges.cuh>
#include <cubinet/recurrent/sequences.cuh>
#include <cubinet/recurrent/slots.cuh>
#include <cubinet/types.cuh>

namespace cubinet::recurrent {

enum class ChunkKind : uint8_t {
  kScanned,
  kZeros,  // padding: read nothing, and write zeros
  kNaN,    // its slot is beyond the pool: read nothing, and write NaN
  kEnd,    // not a chunk: the range has no more
};

// Where the state comes from at a sequence's first chunk in a range.
enum class StateSource : uint8_t {
  kZeros,
  kInitial,      // its initial state, if it has one; asking here would wait for one more load
  kInitialCopy,  // likewise, but from the copy that state passing has made
  kBoundary,     // the state that was passed to the range's start
};

struct alignas(16) Chunk {
  int first_token;
  int sequence;
  uint8_t tokens;  // 0 for an empty sequence
  ChunkKind kind = ChunkKind::kEnd;
  StateSource source;
  bool ends_pass;
  int scanned_tokens;  // whose inputs may be read: `tokens` if the kind is kScanned, else 0
  int slot;
  int sequence_end;
  int pass_end;
  int has_outputs;

  __device__ bool ends_sequence() const { return first_token + tokens == sequence_end; }

  // Of the first token in an array. `skip` is what the batch stride has beyond a sequence's tokens.
  __device__ int64_t offset(int64_t token_stride, int64_t skip) const {
    return first_token * token_stride + sequence * skip;
  }
};

template <int ChunkTokens>
struct ChunkIterator {
  static_assert(ChunkTokens < 256, "a chunk counts its tokens in one byte");

  const Range& range;
  Sequences sequences;
  Slots slots;
  bool visits_empty_sequences;  // so that their final states can be written
  bool passes_states;           // other blocks provide the state at the range's start
  bool in_place;                // final states overwrite initial ones
  uint32_t pause = 0;           // a pass ends at this token too, so that its state can be sent on

  // The range's first chunk. For a whole warp.
  __device__ __forceinline__ Chunk first() const {
    const SequenceStart next = sequences.first_from(range.begin);
    if (next.begin == range.begin) return start_sequence(next.sequence, range.begin);
    const StateSource source = passes_states ? StateSource::kBoundary : StateSource::kInitial;
    const Chunk chunk = enter_sequence(next.sequence - 1, range.begin, next.begin, source);
    // Without state passing, go back to the sequence's first token for a state-only pass.
    return chunk.source == StateSource::kInitial ? moved_to(chunk, next.previous_begin) : chunk;
  }

  // The chunk that comes `count` after this one.
  __device__ __forceinline__ Chunk after(Chunk chunk, int count) const {
#pragma unroll 1
    while (count > 0 && chunk.kind != ChunkKind::kEnd) {
      const int end = chunk.pass_end;
      const int left_in_pass = (max(end - chunk.first_token, 1) - 1u) / ChunkTokens;
      if (count <= left_in_pass) return moved_to(chunk, chunk.first_token + count * ChunkTokens);
      count -= left_in_pass + 1;
      chunk = end == chunk.sequence_end ? start_sequence(chunk.sequence + 1, end)
              : end < range.end         ? moved_to(chunk, end)
                                        : Chunk{};
    }
    return chunk;
  }

  // The chunk that starts at `token`, in a sequence that ends at `end`.
  __device__ __forceinline__ Chunk enter_sequence(int sequence, int token, int end,
                                                  StateSource source) const {
    Chunk chunk{.sequence = sequence, .kind = ChunkKind::kZeros, .sequence_end = end};
    if (sequence >= 0 && sequence < sequences.count) {
      chunk.slot = slots.of(sequence);
      if (!Slots::is_padding(chunk.slot)) {
        chunk.kind = slots.is_valid(chunk.slot) ? ChunkKind::kScanned : ChunkKind::kNaN;
      }
      // The block that has the sequence's end may write the slot before this one reads it. Range 0
      // and the tokens before a pause are safe, because they are scanned before a state is passed.
      const bool may_be_overwritten = passes_states && in_place && end > range.end &&
                                      range.index > 0 && uint32_t(token) >= pause;
      if (source == StateSource::kInitial && may_be_overwritten) source = StateSource::kInitialCopy;
    }
    chunk.source = chunk.kind == ChunkKind::kScanned ? source : StateSource::kZeros;
    return moved_to(chunk, token);
  }

 private:
  // The first chunk of the first sequence, from this one on, that has anything to do.
  __device__ __forceinline__ Chunk start_sequence(int sequence, int token) const {
    for (; sequence <= sequences.count && (token < range.end || range.is_last); ++sequence) {
      const int end = max(sequences.begin(sequence + 1), token);
      if (end > token || (visits_empty_sequences && sequence < sequences.count)) {
        return enter_sequence(sequence, token, end, StateSource::kInitial);
      }
    }
    return {};
  }

  // The chunk of the same sequence that starts at `token`.
  __device__ __forceinline__ Chunk moved_to(Chunk chunk, int token) const {
    const int outputs_end = uint32_t(token) < pause ? pause : range.end;
    chunk.first_token = token;
    chunk.has_outputs = token >= range.outputs_from;
    chunk.pass_end = chunk.has_outputs ? min(chunk.sequence_end, outputs_end) : range.outputs_from;
    chunk.tokens = min(chunk.pass_end - token, ChunkTokens);
    chunk.scanned_tokens = chunk.kind == ChunkKind::kScanned ? chunk.tokens : 0;
    chunk.ends_pass = chunk.pass_end - token <= ChunkTokens;
    return chunk;
  }
};

}  // namespace cubinet::recurrent
