// A mixer warp's 16 rows of M, in tiles of 16 tokens. Only the tile on the diagonal takes an
// exponential for each element. Before it, with e the tile's last token, the factor falls apart:
//
//   δ[k] exp(a[l] - a[k]) = exp(a[l] - a[e]) × δ[k] exp(a[e] - a[k])
//
// The planner has the second part. After the diagonal M is zero, and is left as it was cleared.
#pragma once

#include "../mix.cuh"

namespace cubinet::chunks {

struct RowFactors {
  MixFactors<16> diagonal;
  float from_tile_end[kTokenTiles - 1][2];  // for the lane's two rows

  __device__ void compute(const Decays& decays, int first_row) {
    diagonal = MixFactors<16>::at(decays, first_row, first_row);
#pragma unroll
    for (int i = 0; i < 2 * (kTokenTiles - 1); ++i) {
      const float own = decays.tokens[first_row + lane() / 4 + i % 2 * 8].log_decay;
      const float end = decays.tokens[i / 2 * 16 + 15].log_decay;
      from_tile_end[i / 2][i % 2] = exp2_approx(fminf(own - end, 0));
    }
  }

  __device__ MixFactors<16> before_diagonal(const Decays& decays, int tile) const {
    MixFactors<16> factors;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const float2 columns = pair_at(decays.to_tile_end, tile * 16 + i / 2 * 8 + lane() % 4 * 2);
      factors.values[2 * i] = from_tile_end[tile][i % 2] * columns.x;
      factors.values[2 * i + 1] = from_tile_end[tile][i % 2] * columns.y;
    }
    return factors;
  }
};

__device__ __forceinline__ void mix_chunk(Stage& stage, Decays* decays, int first_row) {
  auto for_each_head = [](auto visit) {
#pragma unroll
    for (int member = 0; member < kTeamHeads; ++member) visit(member);
  };
  float scores[kChunk / 2];
  start_scores(scores, stage, first_row, 0);
  RowFactors factors[kTeamHeads];
  for_each_head([&](int head) { factors[head].compute(decays[head], first_row % kChunk); });
  wait_products<0>(scores);
  if (first_row >= kChunk) return;  // a wgmma is 64 rows high, also where a chunk is not

#pragma unroll
  for (int tile = 0; tile < kTokenTiles; ++tile) {
    const int column = tile * 16;
    auto write = [&](int head, const MixFactors<16>& with) {
      with.write_mix(stage.mixes[head], scores + column / 2, first_row, column);
    };
    if (column == first_row) {
      for_each_head([&](int head) {
        factors[head].diagonal.take_diagonal(decays[head], scores + column / 2, column, column);
        write(head, factors[head].diagonal);
      });
    } else if (tile < kTokenTiles - 1 && column < first_row) {
      for_each_head(
          [&](int head) { write(head, factors[head].before_diagonal(decays[head], tile)); });
    }
  }
}

}  // namespace cubinet::chunks
