// One warp copies a chunk's tiles between global and shared memory without TMA, in vectors of 16
// bytes. Tokens past the chunk's end are filled with zeros, because in memory they may be another
// sequence's NaNs.
#pragma once

#include <cubinet/async_copy.cuh>
#include <cubinet/shared.cuh>

#include "work_items.cuh"

namespace cubinet::gated_delta_scan {

struct TileCopier {
  const Params& p;
  const WorkItem& item;
  Tiles& tiles;

  __device__ void start_loads(const Chunk& chunk) const {
    start_key_and_query_loads(chunk);
    if (item.has_values()) start_load<ValueTile>(tiles.values, values(chunk), chunk);
    commit_copies();
  }

  // The caller commits these.
  __device__ void start_key_and_query_loads(const Chunk& chunk) const {
    const char* query_tile = tiles.keys_and_queries + KeyQueryTile::offset(kChunk, 0);
    start_load<KeyQueryTile>(tiles.keys_and_queries, keys(chunk), chunk);
    if (item.has_outputs()) start_load<KeyQueryTile>(query_tile, queries(chunk), chunk);
  }

  __device__ void finish_loads() const {
    wait_copies<0>();
    __syncwarp();
  }

  __device__ void store_outputs(const Chunk& chunk) const {
    const bool is_scanned = chunk.kind == ChunkKind::kScanned;
    const uint32_t filler = chunk.kind == ChunkKind::kNaN ? 0x7fff7fff : 0;
    for_each_vector<ValueTile>(tiles.values, outputs(chunk), chunk.tokens,
                               [&](uint32_t from_smem, const char* vector, bool exists) {
                                 uint4 value{filler, filler, filler, filler};
                                 if (is_scanned) value = *shared_pointer<uint4>(from_smem);
                                 __builtin_assume(__isGlobal(vector));
                                 if (exists) *(uint4*)vector = value;
                               });
    __syncwarp();
  }

 private:
  // A chunk's part of an array.
  struct Rows {
    const char* first;
    int64_t token_stride;
    int bytes;  // of each token
  };

  __device__ Rows keys(const Chunk& chunk) const {
    return key_rows(p.k, chunk, p.k_token_stride, p.k_skip, p.k_head_stride);
  }
  __device__ Rows queries(const Chunk& chunk) const {
    return key_rows(p.q, chunk, p.q_token_stride, p.q_skip, p.q_head_stride);
  }
  __device__ Rows values(const Chunk& chunk) const {
    return value_rows(p.v, chunk, p.v_token_stride, p.v_skip, p.v_head_stride);
  }
  __device__ Rows outputs(const Chunk& chunk) const {
    return value_rows(p.out, chunk, p.out_token_stride, p.out_skip, p.out_head_stride);
  }

  __device__ Rows key_rows(const void* array, const Chunk& chunk, int64_t token_stride,
                           int64_t skip, int64_t head_stride) const {
    const int64_t offset = chunk.offset(token_stride, skip) + item.slice.key_head * head_stride;
    return {static_cast<const char*>(array) + offset, token_stride, 2 * kKeyDim};
  }

  __device__ Rows value_rows(const void* array, const Chunk& chunk, int64_t token_stride,
                             int64_t skip, int64_t head_stride) const {
    const Slice& slice = item.slice;
    const int64_t offset = chunk.offset(token_stride, skip) + slice.head * head_stride;
    return {static_cast<const char*>(array) + offset + 2 * slice.first_row, token_stride,
            2 * slice.rows};
  }

  template <class Tile>
  __device__ static void start_load(const char* tile, const Rows& rows, const Chunk& chunk) {
    for_each_vector<Tile>(tile, rows, chunk.scanned_tokens,
                          [](uint32_t to_smem, const char* vector, bool exists) {
                            copy_async<16>(to_smem, vector, exists);
                          });
  }

  // Calls visit(shared address, global address, whether the token exists) on the lane's vectors.
  template <class Tile, class Visit>
  __device__ static void for_each_vector(const char* tile, const Rows& rows, int tokens,
                                         Visit visit) {
    const int byte = lane() % 8 * 16;
    const char* own = rows.first + lane() / 8 * rows.token_stride + byte;
#pragma unroll(kIsHopper ? 1 : 4)  // with TMA, only short chunks come here
    for (int step = 0; step < kChunk; step += 4, own += 4 * rows.token_stride) {
      const int token = step + lane() / 8;
#pragma unroll
      for (int panel = 0; panel < Tile::kPanels; ++panel) {
        if (128 * panel >= rows.bytes) break;
        visit(shared_address(tile) + Tile::offset(token, byte) + panel * Tile::kPanelBytes,
              own + 128 * panel, token < tokens);
      }
    }
  }
};

}  // namespace cubinet::gated_delta_scan
