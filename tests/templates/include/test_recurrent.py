"""Each header of cubinet/recurrent and cubinet/convolution stands alone."""

import re
from string import Template

import pytest

from cubinet._format.manifest_file import read_manifest
from tests.support.paths import TEMPLATES

# A use of each shared recurrent header, so that its templates are instantiated too.
RECURRENT_USES = {
    "sequences": "*ints = Sequences{ints, 3, 0, 99}.first_from(ints[4]).sequence;"
    "ints[1] = Sequences{ints, 3, 0, 99}.span(blockIdx.x).length;",
    "slots": "*floats = Slots::fill_value(Slots{ints, 8}.of_bypassing_l1(blockIdx.x));",
    "drafts": """
        const DraftSlots drafts{Slots{ints, 8}, ints + 8, 4, 4, 3};
        ints[threadIdx.x] = drafts.after(blockIdx.x, 2, drafts.start(blockIdx.x));
    """,
    "ranges": "*ints = Ranges{4, 32, 32, 1}.at({ints, 3, 0, 99}, blockIdx.x).end;",
    "chunks": """
        const Range range{0, 0, 99, 0, true};
        const ChunkIterator<16> chunks{range, {ints, 3, 0, 99}, {ints + 4, 8}};
        *ints = chunks.after(chunks.first(), blockIdx.x).first_token;
    """,
    "state_pool": """
        const StateRows rows = StatePool{floats, 4096, 1024, 64, *ints}.rows(1, 2, 3);
        rows.with_type([&]<class T>(T) { rows.store<T>(1, 0, rows.load<T>(0, 0)); });
    """,
    "state_fragment": """
        StateFragment<32, true> state;
        state.load({reinterpret_cast<char*>(floats), 128, ints[0]});
        state.multiply_by(state.change_scale(4));
        state.store({reinterpret_cast<char*>(floats), 128, ints[1]});
    """,
    "multiply": """
        __shared__ __align__(1024) char tile[512];
        using Tile = cubinet::SwizzledTile<16, 32, 32>;
        const unsigned tile_smem = cubinet::shared_address(tile), a[4] = {1, 2, 3, threadIdx.x};
        float sums[8];
        store_transposed<Tile>(tile_smem, 0, 0, a);
        begin_products(sums);
        multiply<cubinet::bf16, Tile>(sums, a, tile_smem, 0, false);
        multiply_rows<cubinet::bf16, Tile>(sums, a, tile_smem, 0);
        commit_products();
        wait_products<0>(sums);
        floats[threadIdx.x] = sums[0] + sums[7];
    """,
    "work_queue": """
        const WorkQueue queue{floats};
        queue.wait_for(ints[0] = queue.claim(9, 4));
        queue.report();
    """,
    "delta_gates": """
        const DeltaGates gates{ints[0] != 0, ints[1] != 0, ints[2] != 0};
        const float log2_decay = gates.log2_decay(floats[0], gates.rate(floats[1]), floats[2]);
        floats[3] = log2_decay * gates.beta(floats[3]) * gates.norm_factor(floats[4]);
    """,
    "step_rows": """
        using Tiling = RowTiling<64, 128, cubinet::bf16, 4, 4>;
        const LanePosition<Tiling> at;
        const Columns columns = RowPart<Tiling, float>::load(floats + at.column()).widen();
        floats[at.first_row] = sum_over_lanes<Tiling::kRowLanes>(columns.at[7]);
    """,
    "chunk_decay": """
        ChunkDecay<16, 8> sums;
        for (int i = 0; i < 2; ++i) sums.append(i, floats[2 * threadIdx.x + i]);
        sums.sum_over_lanes();
        floats[threadIdx.x] = sums.through_end().decay_since(sums.through(0)) + sums.total_log2();
    """,
}
CONVOLUTION_USES = {
    "rows": """
        const Rows<f16, 4> halves(ints, 0, 0, 8, 1);
        Rows<float, 4, false>(floats, 0, 0, 1, 3).store(1, halves.load(2).widen());
    """,
    "filter": """
        const Rows<float, 2> rows(floats, 0, 0, 8, 1);
        const auto filter = Filters<bf16, 3>{ints, nullptr, 3, 1, false, false, true}.load<2>(4);
        rows.store(0, filter.apply(Window<3, 2>::load(rows, 1), rows.load(3).widen()));
    """,
}
USES = {"recurrent": RECURRENT_USES, "convolution": CONVOLUTION_USES}
HEADERS = [
    (folder, path.stem)
    for folder in USES
    for path in sorted((TEMPLATES / "include/cubinet" / folder).glob("*.cuh"))
]
RECURRENT_FAMILY = """
format = 1
description = "One shared header"
least_arch = "sm_80"

[[kernels]]
name = "use"
parameters = { ints = "i32*", floats = "f32*" }
"""
RECURRENT_KERNEL = Template("""
#include <cubinet/$folder/$header.cuh>
using namespace cubinet;
using namespace cubinet::$folder;
extern "C" __global__ void use({{ parameters("use") }}) { $use }

#include <cubinet/launch.cuh>
CUBINET_LAUNCH(use, .threads = 32);
""")


@pytest.mark.parametrize(("shared", "header"), HEADERS)
def test_a_recurrent_header_compiles_alone(build_variants, machine_code, tmp_path, shared, header):
    """Nothing comes before it: no other header, no `Params` and none of the scan's constants."""
    family = tmp_path / header
    family.mkdir()
    (family / "family.toml").write_text(RECURRENT_FAMILY)
    source = RECURRENT_KERNEL.substitute(folder=shared, header=header, use=USES[shared][header])
    (family / "kernel.cu.j2").write_text(source)

    folder = build_variants("sm_80", {header: [{}]}, templates=family)
    (variant,) = read_manifest(folder).variants
    assert re.search(r"\bSTG\b", machine_code(folder / variant.path))
