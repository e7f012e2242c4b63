// A whole chunk as TMA boxes. A box is kChunk tokens by one panel of a tile.
#pragma once

#include "../tiles.cuh"

namespace cubinet::gated_delta_scan {

class Boxes {
 public:
  using Corner = int[4];  // batch, token, head, value

  const Slice slice;
  const bool has_queries, has_values;

  __device__ Boxes(const TileCopier& copier, const Chunk& chunk)
      : slice(copier.item.slice),
        has_queries(copier.item.has_outputs()),
        has_values(copier.item.has_values()),
        p(copier.p),
        tiles(copier.tiles),
        batch(p.cu_seq_lens ? 0 : chunk.sequence),
        token(chunk.first_token - batch * p.length) {}

  // Both call visit(shared address, map, corner) on each box.
  template <class Visit>
  __device__ void for_each_of_keys_and_queries(Visit visit) const {
    auto visit_panels = [&](int row, const TensorMap& map) {
#pragma unroll
      for (int column = 0; column < kKeyDim; column += kPanelValues) {
        visit(shared_address(tiles.keys_and_queries) + KeyQueryTile::offset(row, 2 * column), map,
              {batch, token, slice.key_head, column});
      }
    };
    visit_panels(0, p.k_map);
    if (has_queries) visit_panels(kChunk, p.q_map);
  }

  template <class Visit>
  __device__ void for_each_of_values(const TensorMap& map, Visit visit) const {
#pragma unroll
    for (int row = 0; row < kRows; row += kPanelValues) {
      if (row > 0 && row >= slice.rows) break;
      visit(shared_address(tiles.values) + ValueTile::offset(0, 2 * row), map,
            {batch, token, slice.head, slice.first_row + row});
    }
  }

 private:
  static constexpr int kPanelValues = 64;

  const Params& p;
  const Tiles& tiles;
  const int batch, token;
};

}  // namespace cubinet::gated_delta_scan
